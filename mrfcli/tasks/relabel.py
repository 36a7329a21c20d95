"""Denoising of images made of a few values, whose noise swaps one value for another."""

from functools import cache, partial

import numpy as np
from msgspec import structs

from mrfcli.errors import InputError, UsageError
from mrfcli.fitting.flips import MIN_RATE, clip_flip_rate, estimate_flip_rate
from mrfcli.fitting.mosaic import mosaic, patches
from mrfcli.model.arrays import Array
from mrfcli.model.field import MAX_LABELS, Field
from mrfcli.model.grid import Grid
from mrfcli.model.scene import Scene
from mrfcli.model.unary import Unary
from mrfcli.model.values import Values, few_values, nearest_values
from mrfcli.solvers.driver import observing
from mrfcli.solvers.solve import solve
from mrfcli.spec.schema import Spec
from mrfcli.tasks.result import Result
from mrfcli.terms.categorical import CategoricalTerm, Flip
from mrfcli.terms.pairwise import Distance, Pairwise
lazy from mrfcli.fitting.dither import has_dither_spectrum
lazy from mrfcli.fitting.dots import has_dotted_line

_MAX_PLAUSIBLE_RATE_RATIO = 0.8  # of the flip rate to that of pure noise


def denoise_labels(
    scene: Scene, spec: Spec, found: Values | None, probabilities: bool, started: float
) -> Result:
    """`found` is the image's own values, if they are known already."""
    values = label_values(scene, spec, found)
    spec = fitted_spec(scene, spec, values)
    solution = solve(label_field(scene, spec, values), spec.inference, probabilities=probabilities)
    informative = scene.informative
    if _terms(spec)[1].alpha == 0 or (informative is not None and not informative.any()):
        pixels = scene.image.copy()
    else:
        pixels = values.image(solution.labels)
        if scene.mask is not None:
            np.copyto(pixels, scene.image, where=~scene.mask[..., None])
        if scene.keep is not None:
            np.copyto(pixels, scene.image, where=scene.keep[..., None])
    result = Result.of(scene.as_given(pixels), spec, solution, started, scene)
    if result.alpha != 0 and (warning := _find_rate_warning(spec, len(values.table))):
        result.add_warning(warning)
    return result


def _find_rate_warning(spec: Spec, label_count: int) -> str | None:
    noise_rate = 1 - 1 / max(label_count, 2)
    if not isinstance(spec.unary, Flip) or float(spec.unary.rate) < _MAX_PLAUSIBLE_RATE_RATIO * noise_rate:
        return None
    return (
        f"the flip rate {spec.unary.rate:.3g} is near {noise_rate:.3g}, that of pure noise; "
        "the result is unreliable, and the image may be a halftone or a texture"
    )


def label_values(scene: Scene, spec: Spec, found: Values | None) -> Values:
    """The values that the spec's labels stand for, and the nearest of them to each pixel."""
    image = scene.image
    if isinstance(spec.labels, list):
        with np.errstate(invalid="ignore"):
            table = np.array(spec.labels, float).astype(image.dtype)
        if image.dtype.kind != "f" and table.tolist() != spec.labels and image.dtype != bool:
            raise InputError(f"labels holds values that a {image.dtype} image cannot: {spec.labels[:8]}")
        return nearest_values(image, np.repeat(table[:, None], image.shape[-1], axis=1))
    found = found or few_values(image, MAX_LABELS, scene.informative)
    if found is not None and (spec.labels == "auto" or len(found.table) <= spec.labels):
        # With no data at all there is nothing to choose from, so any one value will do.
        return found if len(found.table) else Values(image.reshape(-1, image.shape[-1])[:1], found.index)
    if spec.labels == "auto":
        raise InputError(
            f"a label map can have at most {MAX_LABELS} different values, and this image has more; "
            "denoise it in parts, set labels to a count, or use --config photo if it is continuous tone"
        )
    from mrfcli.fitting.kmeans import kmeans
    from mrfcli.model.pixels import cast_like

    pixels = image.reshape(-1, image.shape[-1]) if scene.informative is None else image[scene.informative]
    centres = kmeans(pixels[:: len(pixels) >> 15 | 1].T, spec.labels, spec.inference.seed)[0]
    return nearest_values(image, np.unique(cast_like(centres, image.dtype), axis=0))


def label_field(scene: Scene, spec: Spec, values: Values) -> Field:
    data_term, pairwise = _terms(spec)
    unary = Unary(data_term.costs(len(values.table)), values.index)
    if scene.observed is not None:
        unary = unary.without_data(~scene.observed)
    if scene.keep is not None:
        unary = unary.fixing(
            scene.keep if scene.observed is None else scene.keep & scene.observed, values.index
        )
    return Field(pairwise.grid(scene), unary, pairwise.penalty(_levels(values)))


def fitted_spec(scene: Scene, spec: Spec, values: Values) -> Spec:
    """The spec with nothing left to estimate."""
    data_term, pairwise = _terms(spec)
    count = len(values.table)
    estimate_rate = cache(partial(_estimate_rate, scene, values, detect_dither=pairwise.alpha == "auto"))
    if isinstance(data_term, Flip) and data_term.rate == "auto":
        data_term = Flip(rate=clip_flip_rate(estimate_rate(), count))
    if count > 1 and data_term.mismatch_cost(count) <= 0:
        raise UsageError(f"unary.rate must be below {1 - 1 / count:.3g}, where {count} labels are pure noise")
    if isinstance(pairwise, Distance) and pairwise.scale == "auto":
        gaps = np.diff(np.sort(_levels(values)))
        pairwise = structs.replace(pairwise, scale=float(min(gaps[gaps > 0], default=1)))
    spec = spec.replace(
        labels=count if spec.labels == "auto" else spec.labels, unary=data_term, pairwise=pairwise
    )
    if pairwise.alpha != "auto":
        return spec
    # The lower limit on an estimated rate must not hide that an image is clean.
    rate = data_term.rate if isinstance(data_term, Flip) else clip_flip_rate(estimate_rate(), count)
    rate = min(float(rate), estimate_rate()) if float(rate) <= MIN_RATE else float(rate)
    return _with_alpha(spec, _estimate_alpha(scene, spec, values, rate))


def _estimate_rate(scene: Scene, values: Values, detect_dither: bool) -> float:
    if detect_dither and len(values.table) > 2 and has_dither_spectrum(values, scene.informative):
        return 0.0
    return estimate_flip_rate(values.index, scene.informative, detect_dither=detect_dither)


def _estimate_alpha(scene: Scene, spec: Spec, values: Values, rate: float) -> float:
    from mrfcli.fitting.rehearsal import AlphaSearch

    data_term, pairwise = _terms(spec)
    count = len(values.table)
    potential = pairwise.potential(_levels(values))
    typical_cost = potential.sum() / max(1, count * (count - 1)) - potential.trace() / max(1, count - 1)
    pull = Grid.regular(scene.shape, pairwise.neighbors, scene.spacing).strengths.sum()
    if typical_cost <= 0 or not pull:
        return 1.0
    # Each label adds to the cost of a trial solve, so there are fewer pixels for more labels.
    windows = patches(scene.shape, scene.informative, (1 << 18) // count)
    image, mask, observed = (
        a if a is None else mosaic(a, windows) for a in (scene.image, scene.mask, scene.observed)
    )
    assert image is not None
    sample = Scene(image, mask, observed, None, scene.spacing)
    settings = structs.replace(spec.inference, iterations=30, burn_in="auto", chains=1, tolerance=1e-3)

    unit = data_term.mismatch_cost(count) * 2 / (pull * typical_cost)

    def restore(observations: Array, relative_alpha: float) -> Array:
        trial_spec = _with_alpha(spec, relative_alpha * unit)
        return solve(label_field(sample, trial_spec, Values(values.table, observations)), settings).labels

    search = AlphaSearch(restore, mosaic(values.index, windows), sample.informative, count, rate)
    with observing(None):
        relative_alpha = search.find_alpha(lambda: has_dotted_line(values.index, scene.informative))
    return float(f"{relative_alpha * unit:.3g}")


def _with_alpha(spec: Spec, alpha: float) -> Spec:
    return spec.replace(pairwise=structs.replace(_terms(spec)[1], alpha=alpha))


def _terms(spec: Spec) -> tuple[CategoricalTerm, Pairwise]:
    assert isinstance(spec.unary, CategoricalTerm)
    if spec.pairwise is None:
        raise UsageError(f"the {spec.unary.kind} data term needs a pairwise section; try --config labels")
    return spec.unary, spec.pairwise


def _levels(values: Values) -> Array:
    """What `linear` and `quadratic` measure between: grey values, or else the labels' order."""
    table = values.table
    return table[:, 0].astype(float) if table.shape[1] == 1 else np.arange(len(table), dtype=float)
