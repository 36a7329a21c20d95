"""Labels for the classes in an image, or for the objects that a user has marked."""

import time
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from mrfcli.errors import UsageError
from mrfcli.fitting.segmentation import Fitted
from mrfcli.model.arrays import Array, label_dtype
from mrfcli.model.axes import ChannelAxis
from mrfcli.model.deferred import DeferredField
from mrfcli.model.scene import Scene
from mrfcli.solvers.base import Solution
from mrfcli.solvers.driver import LogRow
from mrfcli.solvers.solve import solve
from mrfcli.spec.request import Request, SpecOptions
from mrfcli.spec.schema import Spec
from mrfcli.tasks.measures import class_table, uncertainty
from mrfcli.tasks.result import NO_DATA, Result
from mrfcli.tasks.segment_memory import estimate_resident_bytes
from mrfcli.tasks.segment_model import SegmentModel
from mrfcli.terms.mixture import Mixture
lazy from mrfcli.tasks.segment_objects import solve_objects


def segment(
    image: ArrayLike,
    k: int | str | None = None,
    *,
    others: Sequence[ArrayLike] = (),
    seeds: ArrayLike | None = None,
    box: Sequence[float] | None = None,
    priors: Sequence[ArrayLike] | Array | None = None,
    structures: Sequence[ArrayLike] | Array | None = None,
    mask: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: ChannelAxis = "auto",
    has_alpha: bool | None = None,
    probabilities: bool = False,
    **options: Unpack[SpecOptions],
) -> Result:
    """Segment an image or a volume with a hidden Markov random field.

    Classes run 0..K-1 from dark to bright, or in the order of `priors` or of the spec's own classes.

    Args:
        image: (H, W) or (Z, H, W), with channels along `channel_axis` if it has any. NaN is no data.
        k: the number of classes, or `auto`.
        others: further images on the same grid, each (*shape) or (*shape, C), to use as channels.
        seeds: (*shape) whole numbers, 0 where unmarked. The classes are their values, and they always hold.
        box: (x1, y1, x2, y2) around an object, x2 and y2 just past it; in a volume (x1, y1, z1, x2, y2, z2).
            x runs along the last axis.
        priors: a probability map for each class, as a list or as (*shape, K).
        structures: a probability map for each structure. The setting `atlas.tissues` names their tissues.
        mask: pixels to label. With a mask, 0 is outside and classes run 1..K.
        observed: pixels that carry data; the others are labelled from their neighbours.
        spacing: the physical step along each spatial axis.
        channel_axis: the axis of the channels, None if there is none, or `auto` to infer it from the shape.
        has_alpha: whether the last channel is alpha; None infers it. Transparent pixels are outside the mask.
        probabilities: also return (*shape, K) marginals, which are all 0 outside the mask.

    Returns:
        The labels as `image`, and a row for each class in `details["classes"]`. `maps` holds `uncertainty`
        and `fractions` with `probabilities`, `bias` and `corrected` with a bias field, and `structures`.
    """
    started = time.perf_counter()
    request = Request.of(**options).setting({} if k is None else {"labels": k}, "k")
    spec = segment_spec(request, marked=seeds is not None or box is not None)
    scene = Scene.from_image(
        image,
        mask=mask,
        observed=observed,
        seeds=seeds,
        spacing=spacing,
        channel_axis=channel_axis,
        has_alpha=has_alpha,
    )
    model = SegmentModel(scene, spec, others, has_mask=mask is not None or scene.mask is not None)
    model.guide(seeds, box, priors, structures, request.given("labels"))
    fitted, field = model.build()

    assert spec.pairwise
    labels = model.values if model.keeps_values else len(model.values)
    spec = spec.replace(
        labels=labels, unary=fitted.term, pairwise=structs.replace(spec.pairwise, alpha=fitted.alpha)
    )
    solving = time.perf_counter()
    pixels = model.scene.image
    resident_bytes = estimate_resident_bytes(pixels.itemsize * pixels.shape[-1], pixels.shape[-1])
    if isinstance(field, DeferredField):
        solution = solve_objects(field, spec.inference, probabilities, resident_bytes)
    else:
        solution = solve(field, spec.inference, probabilities=probabilities, resident_bytes=resident_bytes)
    del field
    image, odds, maps, details = _read_out(model, fitted, solution)
    result = Result.of(image, spec, solution, started, model.scene)
    result.probabilities, result.maps = odds, maps
    result.details |= details | {"axes": scene.axes}
    if fitted.term.zero_is_outside and mask is None and model.fills_the_image:
        note = "no background was found, so all is taken for tissue; if the skull is there, give --mask"
        result.add_warning(note)
    if empty_labels := [row["label"] for row in details["classes"] if not row["pixels"]]:
        result.add_warning(f"no pixel has the label {' or '.join(map(str, empty_labels))}")
    if fitted.history and fitted.history.log:
        result.log = _joined_log(fitted.history.log, result.log, solving - fitted.started)
        result.iterations = len(result.log)
        result.details["fit"] = {
            "iterations": len(fitted.history.log),
            "stop": fitted.history.stop,
            "restarts": fitted.restarts,
        }
        if fitted.history.stop != "converged" and not model.finds_objects:
            result.stop += f"; the fit reached its {fitted.history.stop}"
    return result


def make_empty_result(shape: tuple[int, ...], spec: Spec) -> Result:
    """Return label 0 everywhere, for a frame that has no valid pixel."""
    result = Result(
        image=np.zeros(shape, np.uint8),
        spec=spec.as_dict(),
        method="none",
        alpha=None,
        energy=0.0,
        lower_bound=0.0,
        iterations=0,
        stop=NO_DATA,
        log=[],
        seconds={"fit": 0.0, "solve": 0.0},
        details={"classes": []},
    )
    result.add_warning("a frame has no valid pixel, so all its labels are 0")
    return result


def segment_spec(request: Request, marked: bool) -> Spec:
    spec = request.resolve("objects" if marked else "segment")
    if not isinstance(spec.unary, Mixture) or spec.pairwise is None:
        raise UsageError(
            f"segment needs unary.kind: mixture, which this spec (preset '{spec.preset}') does not have; "
            "use the preset segment, brain or objects"
        )
    return spec


def _read_out(
    model: SegmentModel, fitted: Fitted, solution: Solution
) -> tuple[Array, Array | None, dict[str, Array], dict[str, Any]]:
    """The labels, the probabilities, further maps and the summary's details, all on the image's own grid."""
    count, inside = len(model.values), model.scene.mask
    tissue_of = np.array([*range(count), *model.homes], label_dtype(count + 1))

    def looked_up(table: Array, beyond: int) -> Array:
        same = len(table) <= 256 and table.tolist() == list(range(len(table)))
        found = solution.labels.astype(table.dtype) if same else table[solution.labels]
        return found if inside is None else np.where(inside, found, table.dtype.type(beyond))

    values = np.array(model.values, np.min_scalar_type(max(model.values)))
    table = class_table(model.scene, model.measured, looked_up(tissue_of, count), model.values)
    maps, details = model.bias_maps(), dict[str, Any](classes=table)
    if model.homes:
        numbers = list(range(1, len(model.homes) + 1))
        found = looked_up(np.array([0] * count + numbers, label_dtype(len(numbers) + 1)), 0)
        maps["structures"] = model.uncropped(found)
        details["structures"] = class_table(model.scene, model.measured, found, [0, *numbers])[1:]

    odds = solution.probabilities
    if odds is not None:
        if inside is not None:
            odds[..., 0] *= inside

        def by_tissue(shares: Array) -> Array:
            for place, home in enumerate(model.homes, count):
                shares[..., home] += shares[..., place]
            return model.uncropped(shares[..., :count].clip(0, 1) if model.homes else shares)

        if fitted.term.partial_volume:
            from mrfcli.fitting.fractions import expected_fractions

            maps["fractions"] = by_tissue(expected_fractions(model.classes, model.evidence, odds))
        odds = by_tissue(odds)
        maps["uncertainty"] = uncertainty(odds)
    return model.uncropped(looked_up(values[tissue_of], 0)), odds, maps, details


def _joined_log(fit: list[LogRow], solving: list[LogRow], delay: float) -> list[LogRow]:
    """The fit's iterations, then the solver's, which began `delay` seconds after the fit did."""
    later = [
        row | {"iteration": row["iteration"] + len(fit), "seconds": row["seconds"] + delay, "stage": "solve"}
        for row in solving
    ]
    return [row | {"stage": "fit"} for row in fit] + later
