"""Compares a result with the truth: error rate and Dice for labels, PSNR and SSIM for continuous tone."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.errors import InputError
from mrfcli.fitting.content import MAX_INSTANCE_IDS, has_flat_areas, is_label_map
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.pixels import box_sums, nominal_range
from mrfcli.model.scene import Scene
from mrfcli.model.values import Values, few_values, nearest_values
from mrfcli.tasks.label_scores import MIN_DISPLAY_WHITE, compute_label_scores, format_values
from mrfcli.threads import run_each

ScoreKind = Literal["auto", "labels", "instances", "tone"]
FEW_LABELS, _MAX_LABELS = 32, 4096
_MAX_EDGE_FRACTION = 0.2  # of a truth's pixels, for its rare values to count as soft edges
_BINARY_TABLE = np.array([[0], [1]], np.uint8)
_SSIM_SIDE = 7
_STRIP = 1 << 17  # values at a time, which stay in the cache


def score(
    result: ArrayLike,
    truth: ArrayLike,
    *,
    kind: ScoreKind = "auto",
    mask: ArrayLike | None = None,
    ignore: float | None = None,
    match: bool = False,
    data_range: float | None = None,
    channel_axis: int | None = None,
) -> dict[str, Any]:
    """Return the scores that apply, and their `kind`. Pixels that are NaN in either image are left out.

    Labels and instances get `error_rate`, `dice_by_class` and `dice`, the mean over all classes but the
    `background`, which is the truth's most frequent along its border. `pairing` names the rule that paired
    the result's values with the truth's, `pairs` lists the unequal ones, and `warnings` any doubts.
    Tone gets `psnr` in dB (infinite for equal images), `ssim` and the `data_range` that they are relative to.

    Args:
        kind: `auto` means labels if neither image has more than 32 values or colors, apart from soft edges
            in the truth, and instances if both are label maps and one has more.
        mask: nonzero where pixels count.
        ignore: a value of the truth that marks pixels which do not count.
        match: pair the result's classes with the truth's for the fewest errors, whatever their values.
        data_range: white minus black; by default from the truth's type or, failing that, its values.
        channel_axis: of the arrays that have channels; a gray image can be compared with a color one.
    """
    images = _prepare_images(result, truth, mask, ignore, channel_axis)
    is_masked = mask is not None or ignore is not None
    if kind != "tone" and (scores := _score_labels(*images, kind, match, is_masked)):
        return scores
    return {"kind": "tone"} | _tone_scores(*images, data_range)


def score_labels(
    result: Array, truth: Array, *, kind: ScoreKind, mask: Array | None, ignore: float | None, match: bool
) -> dict[str, Any] | None:
    """Return `score` for two (*shape, C) images, or None where it would score them as tone."""
    is_masked = mask is not None or ignore is not None
    return _score_labels(*_prepare_images(result, truth, mask, ignore, -1), kind, match, is_masked)


def _prepare_images(
    result: ArrayLike,
    truth: ArrayLike,
    mask: ArrayLike | None,
    ignore: float | None,
    channel_axis: int | None,
) -> tuple[Array, Array, Mask | None]:
    """Return both images as (*shape, C), and the pixels to score."""
    arrays = [np.asarray(result), np.asarray(truth)]
    max_rank = max(array.ndim for array in arrays)
    result_scene, truth_scene = (
        Scene.of(array, mask=mask, channel_axis=channel_axis if array.ndim == max_rank else None)
        for array in arrays
    )
    if result_scene.shape != truth_scene.shape:
        raise InputError(
            f"the result has shape {result_scene.shape}, but the truth has shape {truth_scene.shape}"
        )
    masks = [result_scene.informative, truth_scene.informative]
    masks.append(None if ignore is None else (truth_scene.image != ignore).any(axis=-1))
    given_masks = [each for each in masks if each is not None]
    valid_mask = np.logical_and.reduce(given_masks) if given_masks else None
    if valid_mask is not None and not valid_mask.any():
        raise InputError("no pixel is left to score")
    return result_scene.image, truth_scene.image, valid_mask


def _score_labels(
    result_image: Array, truth_image: Array, valid_mask: Mask | None, kind: str, match: bool, is_masked: bool
) -> dict[str, Any] | None:
    """Return the scores of labels or instances; None if `kind` is auto and an image is continuous tone."""
    result = _find_values(result_image, valid_mask, kind)
    truth = result and _find_values(truth_image, valid_mask, kind)
    warnings, soft_edge_pixels = [], 0
    if result and truth and (hard_truth := _remove_soft_edges(result, truth, truth_image, valid_mask, kind)):
        truth, valid_mask, soft_edge_pixels = hard_truth
        treatment = "count as the nearer one" if len(truth.table) == 2 else "are not scored"
        warnings.append(f"{soft_edge_pixels} pixels of the truth lie between its classes, and {treatment}")
    if result is None or truth is None:
        if kind == "auto":
            return None
        raise InputError(f"more than {MAX_INSTANCE_IDS} different values are too many for {kind}")

    fewer, more = sorted((result, truth), key=lambda values: len(values.table))
    if kind == "auto":
        if not all(len(each.table) <= FEW_LABELS or is_label_map(each, valid_mask) for each in (fewer, more)):
            return None
        kind = "labels" if len(more.table) <= FEW_LABELS else "instances"
    pairing = "instances" if kind == "instances" else "overlap" if match else "value"
    is_foreground = (
        kind == "instances" and len(fewer.table) == 2 < len(more.table) and not more.table[0].any()
    )
    if is_foreground:  # a mask has no ids, so it is compared with the union of the objects
        result, truth = (Values(_BINARY_TABLE, (each.index > 0).view(np.uint8)) for each in (result, truth))
        pairing = "overlap" if match else "value"
    elif kind == "labels" and len(more.table) > _MAX_LABELS:
        raise InputError(f"more than {_MAX_LABELS} values are too many for labels; try --kind instances")
    scores: dict[str, Any] = {"kind": kind} | compute_label_scores(
        result, truth, valid_mask, pairing=pairing, is_masked=is_masked
    )
    scores["warnings"] += warnings
    scores["soft_edge_pixels"] = soft_edge_pixels
    return scores | {"pairing": "foreground"} if is_foreground else scores


def _find_values(image: Array, valid_mask: Mask | None, kind: str) -> Values | None:
    if values := few_values(image, FEW_LABELS, valid_mask):
        return values
    return (
        few_values(image, MAX_INSTANCE_IDS, valid_mask) if kind != "auto" or has_flat_areas(image) else None
    )


def _remove_soft_edges(
    result: Values, truth: Values, truth_image: Array, valid_mask: Mask | None, kind: str
) -> tuple[Values, Mask | None, int] | None:
    """Return the truth without the shades of its soft edges, the pixels to score, and the count of shades.

    Between two classes a shade goes to the nearer one. Among more it says nothing, so it is not scored.
    """
    table = truth.table
    has_shades = table.max() >= MIN_DISPLAY_WHITE or (table.dtype.kind == "f" and (table % 1).any())
    if len(result.table) > FEW_LABELS or len(table) <= 2 or not has_shades:
        return None
    index, is_valid = truth.index, np.ones(truth.index.shape, bool) if valid_mask is None else valid_mask
    corner = index[..., :-1, :-1]
    is_flat = (corner == index[..., 1:, :-1]) & (corner == index[..., :-1, 1:]) & is_valid[..., :-1, :-1]
    counts = np.bincount(index[is_valid], minlength=len(table))
    is_class = np.bincount(corner[is_flat], minlength=len(table)) >= 0.25 * counts
    is_class |= np.isin(format_values(table), format_values(result.table))
    is_class[[0, -1]] = True
    shade_count, shade_pixels = np.count_nonzero(~is_class), int(counts[~is_class].sum())
    is_soft = shade_count >= 3 or 0 < shade_pixels < 0.01 * counts[is_class].min()
    is_soft &= shade_pixels <= _MAX_EDGE_FRACTION * counts.sum() and np.count_nonzero(is_class) <= FEW_LABELS
    if not is_soft:
        is_gray_mask = (
            len(result.table) <= 2 and len(table) > FEW_LABELS and not is_label_map(truth, valid_mask)
        )
        if kind == "auto" or not is_gray_mask:
            return None
        is_bright = nearest_values(truth_image, table[[0, -1]]).index
        return Values(_BINARY_TABLE, is_bright), valid_mask, int(counts[1:-1].sum())
    hard_truth = nearest_values(truth_image, table[is_class])
    scored_mask = valid_mask if len(hard_truth.table) == 2 else is_valid & is_class[index]
    return hard_truth, scored_mask, int(counts[~is_class].sum())


def _tone_scores(found: Array, right: Array, counted: Mask | None, span: float | None) -> dict[str, Any]:
    if found.shape[-1] != right.shape[-1] and min(found.shape[-1], right.shape[-1]) > 1:
        raise InputError(f"the result has {found.shape[-1]} channels, but the truth has {right.shape[-1]}")
    found, right = _one_bit_like(found, right), _one_bit_like(right, found)
    for one, other in ((found, right), (right, found)):
        if (
            one.dtype.kind == "f"
            and other.dtype.kind == "u"
            and np.nanmax(one) < 2
            and other.max() > FEW_LABELS
        ):
            raise InputError(
                f"one image runs to about 1 and the other to {other.max()}; put them on one scale"
            )
    depths = {image.itemsize for image in (found, right) if image.dtype.kind == "u"}
    if depths == {1, 2} and max(found.max(), right.max()) > 255:
        raise InputError("one image has 8 bits and the other 16, so their values cannot be compared")
    low, high = nominal_range(right)
    span = span or high - low or 1.0
    found, right = np.broadcast_arrays(found, right)
    sides = [min(_SSIM_SIDE, side) for side in right.shape[:-1]]
    rows = max(4 * sides[0], _STRIP // right[0].size)

    def measure(first: int) -> tuple[float, float, float, float]:
        strip = slice(first, first + rows + sides[0] - 1)
        real = np.result_type(found.dtype, right.dtype, np.float32)
        a, b = found[strip].astype(real), right[strip].astype(real)
        inside = None if counted is None else counted[strip]
        if inside is not None:
            a[~inside] = b[~inside] = low
        errors = np.square(a[:rows] - b[:rows], dtype=np.float64).sum()
        pixels = math.prod(a[:rows].shape[:-1]) if inside is None else int(np.count_nonzero(inside[:rows]))
        if len(a) < sides[0]:
            return errors, pixels, 0, 0
        similarity = _similarity(a / span, b / span, sides)
        if inside is not None:
            similarity = similarity[box_sums(inside.astype(np.int16), sides) == math.prod(sides)]
        return errors, pixels, similarity.sum(dtype=np.float64), similarity.size

    strips = run_each(measure, range(0, len(right), rows), work=20 * right.size)
    errors, pixels, similarity, windows = np.sum(strips, axis=0).tolist()
    return {
        "psnr": 10 * math.log10(span**2 * pixels * right.shape[-1] / errors) if errors else math.inf,
        "ssim": similarity / windows if windows else None,
        "data_range": span,
    }


def _one_bit_like(image: Array, other: Array) -> Array:
    """A 1-bit image in the black and white of one with more."""
    if image.dtype == bool and other.dtype.kind == "u":
        return image * other.dtype.type(nominal_range(other)[1])
    return image


def _similarity(a: Array, b: Array, sides: list[int]) -> Array:
    """SSIM in each uniform window, for a range of 1 (Wang et al. 2004), with the sample covariance.

    The sum and the difference of the images need four window means, where the images themselves need five.
    """
    size = math.prod(sides)
    squares, variances = [], []
    for values in (a + b, a - b):
        centre = values.mean()
        values -= centre
        mean = box_sums(values, sides) / size
        variances.append((box_sums(values * values, sides) - size * mean * mean) / max(size - 1, 1))
        squares.append((mean + centre) ** 2)
    luminance = (squares[0] - squares[1] + 2 * 0.01**2) / (squares[0] + squares[1] + 2 * 0.01**2)
    return (
        luminance * (variances[0] - variances[1] + 2 * 0.03**2) / (variances[0] + variances[1] + 2 * 0.03**2)
    )
