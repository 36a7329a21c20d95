"""Clean labels from any classifier's scores."""

import time
from collections.abc import Sequence
from typing import Unpack

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from mrfcli.errors import InputError, UsageError
from mrfcli.model.arrays import Array, label_dtype
from mrfcli.model.field import MAX_LABELS, Field
from mrfcli.model.scene import Scene
from mrfcli.model.unary import Unary
from mrfcli.solvers.solve import solve
from mrfcli.spec.request import Request, SpecOptions
from mrfcli.spec.schema import Spec
from mrfcli.tasks.class_axis import ClassAxis, arrange_scores
from mrfcli.tasks.result import Result

_MAX_CONTRAST_RATIO = 10  # between the channels of a guide that share one unit


def refine(
    scores: ArrayLike,
    *,
    values: str | None = None,
    class_axis: ClassAxis = "auto",
    guide: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    keep: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    probabilities: bool = False,
    **options: Unpack[SpecOptions],
) -> Result:
    """Label an image or a volume from per-pixel scores, so that neighbours tend to agree.

    Args:
        scores: (*shape, K), (K, *shape), or (*shape) for the score of class 1 of two. NaN is no data.
        values: `probabilities` (the default), `logits` or `costs`.
        class_axis: where the classes are; `none` for one channel; `auto` if only one axis fits.
        guide: (*shape), (*shape, C) or (C, *shape): an image whose edges the boundaries should follow.
        mask: pixels to label. With a mask, 0 is outside and classes run 1..K.
        observed: pixels whose scores count; the others are filled in.
        keep: pixels that keep their best-scoring class.
        spacing: the physical step along each spatial axis.
        probabilities: also return (*shape, K) marginals, which are all 0 outside the mask.
    """
    started = time.perf_counter()
    request = Request.of(**options).setting({} if values is None else {"scores.values": values}, "values")
    spec = refine_spec(request)
    assert spec.scores and spec.pairwise
    like = next((np.shape(each) for each in (mask, observed, keep, guide) if each is not None), None)
    arranged, axes = arrange_scores(np.asarray(scores), class_axis, spec.scores.values, like)
    levels = _levels(spec, max(arranged.shape[-1], 2))
    values_warning = spec.scores.check_values(arranged)
    costs, unusable = spec.scores.costs(arranged)
    scene = Scene.of(costs, mask=mask, observed=observed, keep=keep, spacing=spacing, channel_axis=-1)

    # The scores' own edges are mostly noise, so they are followed only on request.
    follows_edges = spec.pairwise.edge_aware and bool(
        guide is not None or request.given("pairwise.edge_aware")
    )
    pairwise = structs.replace(spec.pairwise, edge_aware=follows_edges)
    grid = pairwise.grid(
        scene, None if guide is None else _equalize_channels(_channels_last(np.asarray(guide), scene.shape))
    )
    unary = Unary.per_pixel(costs)
    if scene.observed is not None:
        unary = unary.without_data(~scene.observed)
    if pairwise.alpha == "auto":
        from mrfcli.fitting.reliability import fitted_alpha

        shape_of_penalty = structs.replace(pairwise, alpha=1.0).penalty(levels)
        pairwise = structs.replace(pairwise, alpha=fitted_alpha(Field(grid, unary, shape_of_penalty)))
    if scene.keep is not None:
        unary = unary.fixing(
            scene.keep if unusable is None else scene.keep & ~unusable, costs.argmin(axis=-1)
        )

    field, settings = Field(grid, unary, pairwise.penalty(levels)), spec.inference
    if settings.method == "auto" and field.penalty.is_potts:
        # Most classes are absent from most images, which costs expansions little and messages much.
        settings = structs.replace(settings, method="graphcut")
    solution = solve(field, settings, probabilities=probabilities)
    labels = solution.labels
    if mask is not None:
        labels = labels.astype(label_dtype(len(levels) + 1)) + 1
    if scene.mask is not None:
        labels *= scene.mask
        if solution.probabilities is not None:
            solution.probabilities[~scene.mask] = 0
    scene = structs.replace(scene, non_finite=0 if unusable is None else int(unusable.sum()))
    result = Result.of(labels, spec.replace(pairwise=pairwise), solution, started, scene)
    result.details |= {"classes": len(levels), "axes": axes}
    for warning in (values_warning, *_list_warnings(arranged, spec, guide is not None and not follows_edges)):
        if warning:
            result.add_warning(warning)
    return result


def refine_spec(request: Request) -> Spec:
    spec = request.resolve("refine")
    if spec.preset != "refine":
        raise UsageError(f"the preset '{spec.preset}' is not for refine; leave it out or use 'refine'")
    if spec.unary is not None:
        raise UsageError("refine takes its data term from the scores; remove the unary section")
    return spec


def _levels(spec: Spec, count: int) -> Array:
    """(K,): the values that the classes stand for, which matter to a penalty on distance."""
    if count > MAX_LABELS:
        raise InputError(f"{count} classes are more than the limit of {MAX_LABELS}; check --class-axis")
    levels = (
        spec.labels
        if isinstance(spec.labels, list)
        else range(count if spec.labels == "auto" else spec.labels)
    )
    if len(levels) != count:
        raise InputError(f"the spec has {len(levels)} labels, but the scores have {count} classes")
    return np.array(levels, np.float64)


def _channels_last(guide: Array, shape: tuple[int, ...]) -> Array:
    if guide.dtype.kind not in "biuf":
        raise InputError(f"the guide must be real numbers, not {guide.dtype}")
    if guide.shape == shape:
        return guide[..., None]
    if guide.shape[:-1] == shape:
        return guide
    if guide.shape[1:] == shape:
        return np.moveaxis(guide, 0, -1)
    raise InputError(f"the guide has shape {guide.shape}, but the scores cover {shape}")


def _equalize_channels(guide: Array) -> Array:
    """Give each channel of a (*shape, C) guide the same contrast, if their units evidently differ."""
    if guide.shape[-1] == 1 or guide.shape[-2] == 1:
        return guide
    rows = guide.reshape(-1, *guide.shape[-2:])[:: guide[..., 0].size >> 16 | 1].astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        squares = np.square(np.diff(rows, axis=1))
    contrasts = np.sqrt(np.mean(np.where(np.isfinite(squares), squares, 0), axis=(0, 1)))
    if contrasts.max() <= _MAX_CONTRAST_RATIO * contrasts.min(where=contrasts > 0, initial=np.inf):
        return guide
    return np.multiply(guide, 1 / np.where(contrasts > 0, contrasts, contrasts.max()), dtype=np.float32)


def _list_warnings(scores: Array, spec: Spec, guide_is_unused: bool) -> list[str]:
    warnings = ["the guide is unused, as pairwise.edge_aware is false"] if guide_is_unused else []
    is_grey_image = scores.shape[-1] == 1 and scores.dtype.kind == "u"
    if is_grey_image and spec.scores and spec.scores.values == "probabilities":
        peak, full = scores.max(), np.iinfo(scores.dtype).max
        if 1 < peak <= full // 2:
            warnings.append(f"no score is above {peak} of {full}; to clean a label image, use denoise")
    return warnings
