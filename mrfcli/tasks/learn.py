"""From labelled examples to a spec."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, Unpack

import numpy as np
from msgspec import Struct, structs
from numpy.typing import ArrayLike

import mrfcli
from mrfcli.errors import InputError, UsageError
from mrfcli.fitting.examples import MOST_ALPHA, fitted_prior
from mrfcli.fitting.ladder import least_on_ladder
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.grid import Grid
from mrfcli.model.pixels import boundaries
from mrfcli.model.scene import Scene
from mrfcli.model.values import few_values
from mrfcli.solvers.driver import observing
from mrfcli.spec.request import Request, SpecOptions
from mrfcli.spec.schema import Spec
from mrfcli.tasks.api import WarningsMixin, wrap_task
from mrfcli.tasks.result import Result
from mrfcli.terms.categorical import CategoricalTerm, Flip
from mrfcli.terms.gaussian import Gaussian
from mrfcli.terms.mixture import Mixture
from mrfcli.terms.noise import scattered
from mrfcli.terms.numeric import NumericTerm, rounded
from mrfcli.terms.poisson import Poisson
from mrfcli.terms.profile import Profile
lazy from mrfcli.estimation.noise_model import learn_profile, resolve_noise

MOST_LABELS = 64
_TONE_PRESETS = ("grey", "photo", "photo-fast")
_POINTS = 200_000  # that a data term is fitted to


class Example(NamedTuple):
    """A truth and, if there is one, the image that it is the truth of.

    Attributes:
        truth, image: (*shape, C) each, with their own numbers of channels.
        mask: (*shape), nonzero where the truth is known.
    """

    truth: ArrayLike
    image: ArrayLike | None = None
    mask: ArrayLike | None = None
    spacing: Sequence[float] | None = None


class Learned(Struct, WarningsMixin):
    """A spec, with what it is for (`prior`, `denoise` or `segment`) and how it does on its own examples."""

    spec: dict[str, Any]
    purpose: str
    alpha: float | None  # the photo prior has none
    details: dict[str, Any]


class _Pair(NamedTuple):
    truth: Scene
    seen: Scene
    known: Mask | None


@wrap_task
def learn(
    examples: Sequence[Example],
    *,
    table: bool = False,
    tune: bool | None = None,
    **options: Unpack[SpecOptions],
) -> Learned:
    """Fit whatever the spec leaves to `auto`.

    Labels alone give a prior. With images of the same values they give a flip rate too, and with other
    images a mixture for each class. A truth of continuous tone gives a noise model and a tuned prior.

    Args:
        table: learn a cost for each pair of labels, rather than one alpha.
        tune: choose alpha for the least error on the examples, rather than by pseudo-likelihood.
            By default that is done if there are images and the spec has no alpha of its own.
    """
    request, pairs = Request.of(**options), [_checked(example) for example in examples]
    with_images = {example.image is not None for example in examples}
    if len(with_images) != 1:
        raise UsageError("give at least one example, and an image with every truth or with none")
    has_images = with_images.pop()
    if not has_images and (tune or request.given("unary")):
        raise UsageError(f"{'--tune' if tune else 'a data term'} needs images as well as their truth")
    if len({(pair.truth.image.shape[-1], pair.seen.image.shape[-1]) for pair in pairs}) > 1:
        raise InputError("the examples differ in their number of channels")
    labelled = None if request.preset in _TONE_PRESETS else _labels([pair.truth for pair in pairs], pairs)
    if labelled is None:
        if not has_images or table or request.preset not in (None, *_TONE_PRESETS):
            raise InputError(f"the truth has over {MOST_LABELS} values, too many for labels")
        return _learn_tone(pairs, request, tune)
    values, labels = labelled
    if len(values) < 2:
        raise InputError("the truth has only one label, so there is nothing to learn")
    spec, purpose = _base_spec(request, pairs, values) if has_images else (request.resolve("labels"), "prior")
    if isinstance(spec.unary, Mixture) and spec.unary.zero_is_outside:
        pairs = [_without_zeros(pair) for pair in pairs]
        values, labels = _labels([pair.truth for pair in pairs], pairs) or labelled
    if isinstance(spec.labels, int) and request.given("labels") and spec.labels != len(values):
        raise InputError(f"the spec has {spec.labels} labels, but the truth has {len(values)}")
    assert spec.pairwise
    is_free = spec.pairwise.alpha == "auto"
    spec = spec.replace(labels=len(values))
    if purpose == "prior":
        return _finished(_with_prior(spec, pairs, labels, table), purpose, request, {})

    task: Callable[..., Any]
    if isinstance(spec.unary, Mixture):
        written = _written_labels(values, spec.unary)
        spec = spec.replace(unary=_mixture(spec.unary, pairs, labels, len(values)), labels=written)
        numbers = np.array(written) if isinstance(written, list) else np.arange(written)
        numbers = numbers.astype(np.min_scalar_type(numbers.max()))
        targets, task = [numbers[each[..., None]] for each in labels], mrfcli.segment
    else:
        targets, task = [pair.truth.image for pair in pairs], mrfcli.denoise
        if isinstance(spec.unary, Flip) and spec.unary.rate == "auto":
            rate = _mean_loss(pairs, [pair.seen.image for pair in pairs], targets, _differs)
            spec = spec.replace(unary=Flip(rate=rounded(max(rate, 0.01))))
    if is_free and not (table or any(map(_shows_a_boundary, pairs, labels))):
        # Strokes inside regions reward any amount of smoothing, so the images have to say how much.
        alphas = [result.alpha or 0.0 for result in _results(task, spec, pairs)]
        spec, is_free = _with_strength(spec, rounded(float(np.median(alphas)))), False
    spec = _with_prior(spec, pairs, labels, table)
    error = _error_of(task, spec, pairs, targets, _differs)
    if is_free if tune is None else tune:
        spec = _with_strength(spec, _tuned(error, _strength(spec)))
    details: dict[str, Any] = {"error_rate": error(_strength(spec))}
    learned = _finished(spec, purpose, request, details)
    if isinstance(spec.unary, Mixture) and not spec.unary.texture and details["error_rate"] > 0.3:
        learned.add_warning("values alone tell these classes apart badly; try --texture 15 or --components 3")
    return learned


def _checked(example: Example) -> _Pair:
    truth = Scene.of(example.truth, mask=example.mask, spacing=example.spacing, channel_axis=-1)
    seen = (
        truth if example.image is None else Scene.of(example.image, spacing=example.spacing, channel_axis=-1)
    )
    if seen.shape != truth.shape:
        raise InputError(f"an image has shape {seen.shape}, but its truth has shape {truth.shape}")
    known = truth.informative
    if seen.observed is not None:
        known = seen.observed if known is None else known & seen.observed
    if known is not None and not known.any():
        raise InputError("an example has no labelled pixel")
    return _Pair(truth, seen, known)


def _without_zeros(pair: _Pair) -> _Pair:
    """A 0 in the image or in the truth is then outside, and no class."""
    inside = np.asarray(pair.seen.image.any(axis=-1) & pair.truth.image.any(axis=-1))
    known = inside if pair.known is None else inside & pair.known
    if not known.any():
        raise InputError("under unary.zero_is_outside, an example has no labelled pixel")
    return pair._replace(known=known)


def _shows_a_boundary(pair: _Pair, labels: Array) -> bool:
    return bool(boundaries(labels, pair.known).any())


def _written_labels(values: Array, term: Mixture) -> int | list[float]:
    """The truth's own values, if they are whole numbers from 0 up and not just the usual ones."""
    own = values[:, 0].astype(np.float64)
    is_usual = own.tolist() == list(range(len(own))) and not term.zero_is_outside
    is_label = (values == values[:, :1]).all() and (own % 1 == 0).all() and own.min() >= 0
    return own.astype(int).tolist() if is_label and not is_usual else len(own)


def _labels(scenes: list[Scene], pairs: list[_Pair]) -> tuple[Array, list[Array]] | None:
    """The (K, C) values of all the images together, and each image as their indices; None if too many."""
    found = [few_values(scene.image, MOST_LABELS, pair.known) for scene, pair in zip(scenes, pairs)]
    each = [values for values in found if values is not None]
    if len(each) < len(found):
        return None
    table, places = np.unique(np.concatenate([values.table for values in each]), axis=0, return_inverse=True)
    starts = np.cumsum([0] + [len(values.table) for values in each])
    indices = [places.ravel()[start:].astype(np.uint8)[values.index] for start, values in zip(starts, each)]
    return (table, indices) if len(table) <= MOST_LABELS else None


def _base_spec(request: Request, pairs: list[_Pair], values: Array) -> tuple[Spec, str]:
    """Images in the truth's own values are for denoising, and any others for segmenting."""
    seen = _labels([pair.seen for pair in pairs], pairs)
    alike = seen is not None and set(map(tuple, seen[0].tolist())) <= set(map(tuple, values.tolist()))
    wants_mixture = any(request.given(f"unary.{key}") for key in ("texture", "components"))
    wants_mixture |= request.given("unary.kind") == "mixture"
    spec = request.resolve(
        "segment" if wants_mixture or not alike else "binary" if len(values) == 2 else "labels"
    )
    if isinstance(spec.unary, Mixture):
        return spec, "segment"
    if not (alike and isinstance(spec.unary, CategoricalTerm)):
        raise UsageError("from labels, learn fits a mixture or, to images in the same values, a flip rate")
    return spec, "denoise"


def _with_prior(spec: Spec, pairs: list[_Pair], labels: list[Array], table: bool) -> Spec:
    pairwise = spec.pairwise
    assert pairwise and spec.labels != "auto"
    if pairwise.alpha != "auto" and not table:
        return spec
    if pairwise.edge_aware and pairs[0].seen is pairs[0].truth:
        raise UsageError("pairwise.edge_aware needs images as well as their truth")
    grids: list[Grid] = [pairwise.grid(structs.replace(pair.seen, mask=pair.known)) for pair in pairs]
    levels = np.arange(spec.labels if isinstance(spec.labels, int) else len(spec.labels))
    fitted = spec.replace(pairwise=fitted_prior(pairwise, list(zip(grids, labels)), levels, table))
    return fitted if pairwise.alpha == "auto" else _with_strength(fitted, pairwise.alpha)


def _mixture(term: Mixture, pairs: list[_Pair], labels: list[Array], count: int) -> Mixture:
    from mrfcli.fitting.hidden import fit_labelled
    from mrfcli.fitting.texture import texture_features

    if term.given():
        return term
    points, classes = [], []
    for pair, truth in zip(pairs, labels):
        image = pair.seen.image
        features = texture_features(image, term.texture, pair.seen.observed) if term.texture else image
        for label in range(count):  # the same share for each, so that a rare class is still seen
            places = np.flatnonzero(truth == label if pair.known is None else (truth == label) & pair.known)
            places = places[scattered(_POINTS // count // len(pairs) + 1, len(places))]
            points.append(features[np.unravel_index(places, truth.shape)])
            classes.append(np.full(len(places), label))
    term = structs.replace(term, pooling=0.0) if term.pooling == "auto" else term
    return fit_labelled(np.concatenate(points), np.concatenate(classes), count, term)


def _learn_tone(pairs: list[_Pair], request: Request, tune: bool | None) -> Learned:
    from mrfcli.fitting.tone import Tone

    is_photo = request.preset in ("photo", "photo-fast") or request.given("photo")
    spec, first = request.resolve("photo" if is_photo else "grey"), pairs[0]
    if first.seen.image.shape != first.truth.image.shape:
        raise InputError("an image and its clean version must have the same channels")
    if not isinstance(spec.unary, NumericTerm):
        raise UsageError("a truth of continuous tone needs a numeric data term, such as gaussian")
    term = _learn_noise(pairs, spec.unary, may_change_kind=not request.given("unary"))
    spec, cleans = spec.replace(unary=term), [pair.truth.image for pair in pairs]

    def assessed(spec: Spec, is_free: bool) -> tuple[float, Spec]:
        error, strength = _error_of(mrfcli.denoise, spec, pairs, cleans, _squared_error), _strength(spec)
        if is_free if tune is None else tune:
            found = rounded(least_on_ladder(error, strength or 1.0, 1.25, range(-8, 9)), 3)
            strength = min(strength, found, key=error)
        return error(strength), _with_strength(spec, strength)

    if is_photo or spec.pairwise is None:
        rivals = [assessed(spec, request.given("photo.strength") is None)]
    else:
        fitted = resolve_noise(first.seen, term, False)
        pairwise = Tone(fitted.clip_scene(first.seen), fitted).fitted(
            spec.pairwise, spec.inference.method == "auto"
        )
        rivals = [assessed(spec.replace(pairwise=pairwise), spec.pairwise.alpha == "auto")]
        is_open = not (request.preset or any(map(request.given, ("labels", "pairwise", "inference.method"))))
        if is_open and isinstance(term, Gaussian | Poisson):
            rivals.append(assessed(Request().resolve("photo").replace(unary=term), True))
    least, spec = min(rivals, key=lambda rival: rival[0])
    return _finished(spec, "denoise", request, {"rms_error": math.sqrt(least)})


def _learn_noise(pairs: list[_Pair], term: NumericTerm, may_change_kind: bool) -> NumericTerm:
    """Measure the noise against the truth. Correlated noise, or that which looks so, gets a profile."""
    if may_change_kind or isinstance(term, Profile):
        scenes = [(structs.replace(pair.seen, mask=pair.known), pair.truth.image) for pair in pairs]
        profile = learn_profile(scenes, term if isinstance(term, Profile) else Profile())
        if may_change_kind:
            term = type(resolve_noise(pairs[0].seen, term, True))()
        if profile and (
            isinstance(term, Profile) or not (profile.get_shape(0).is_white or term.kind == "impulse")
        ):
            return profile
    seen, clean = [], []
    for pair in pairs:
        indices = np.arange(math.prod(pair.seen.shape)) if pair.known is None else np.flatnonzero(pair.known)
        at = np.unravel_index(indices[scattered(_POINTS // len(pairs) + 1, len(indices))], pair.seen.shape)
        seen.append(pair.seen.image[at])
        clean.append(pair.truth.image[at])
    return term.learned(*(np.concatenate(part).astype(np.float64) for part in (seen, clean)))


def _tuned(error: Callable[[float], float], alpha: float) -> float:
    near = least_on_ladder(error, alpha if 0.1 < alpha < 2 else 1.0, 1.4, range(-10, 12))
    # Counts of errors move in steps, which a parabola can miss.
    candidates = sorted({alpha, *(rounded(near * 1.15**rung, 3) for rung in range(-2, 2))})
    least = min(map(error, candidates))
    tied = [candidate for candidate in candidates if error(candidate) == least]
    return tied[len(tied) // 2]  # the middle of a level stretch is the safest on other images


def _results(task: Callable[..., Any], spec: Spec, pairs: list[_Pair]) -> list[Result]:
    config = spec.as_dict()
    with observing(None):
        return [task(p.seen.image, channel_axis=-1, spacing=p.seen.spacing, config=config) for p in pairs]


def _error_of(
    task: Callable[..., Any],
    spec: Spec,
    pairs: list[_Pair],
    targets: list[Array],
    loss: Callable[[Array, Array], Array],
) -> Callable[[float], float]:
    @cache
    def error(alpha: float) -> float:
        found = [result.image for result in _results(task, _with_strength(spec, alpha), pairs)]
        return _mean_loss(pairs, found, targets, loss)

    return error


def _mean_loss(
    pairs: list[_Pair], found: list[Array], targets: list[Array], loss: Callable[[Array, Array], Array]
) -> float:
    total = pixels = 0.0
    for pair, image, target in zip(pairs, found, targets):
        losses = loss(image.reshape(target.shape), target)
        losses = losses if pair.known is None else losses[pair.known]
        total, pixels = total + float(losses.sum()), pixels + losses.size
    return total / pixels


def _differs(found: Array, truth: Array) -> Array:
    return (found != truth).any(axis=-1)


def _squared_error(found: Array, truth: Array) -> Array:
    return ((found.astype(np.float64) - truth) ** 2).mean(axis=-1)


def _strength(spec: Spec) -> float:
    """Alpha, or what stands for it in the photo prior."""
    if spec.photo:
        return spec.photo.strength
    assert spec.pairwise and spec.pairwise.alpha != "auto"
    return spec.pairwise.alpha


def _with_strength(spec: Spec, strength: float) -> Spec:
    if spec.photo:
        return spec.replace(photo=structs.replace(spec.photo, strength=strength))
    assert spec.pairwise
    return spec.replace(pairwise=structs.replace(spec.pairwise, alpha=strength))


def _finished(spec: Spec, purpose: str, request: Request, details: dict[str, Any]) -> Learned:
    """Only what was learned or asked for is written, so that a bare prior suits every command."""
    wanted = {"labels", "pairwise"} | (set() if purpose == "prior" else {"preset", "unary", "photo"})
    data = {name: part for name, part in spec.as_dict().items() if name in wanted or request.given(name)}
    learned = Learned(data, purpose, None if spec.photo else _strength(spec), details)
    if (
        purpose == "prior"
        and spec.pairwise
        and spec.pairwise.kind == "potts"
        and _strength(spec) > 0.99 * MOST_ALPHA
    ):
        learned.add_warning("no pixel of the truth goes against its neighbours, so alpha is at its cap")
    return learned
