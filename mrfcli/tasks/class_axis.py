"""Finds the classes in an array of scores, and never guesses between two axes that both fit."""

from typing import Literal, NamedTuple

import numpy as np

from mrfcli.errors import InputError
from mrfcli.model.arrays import Array
from mrfcli.model.axes import MAX_COLOR_CHANNELS, format_axes
from mrfcli.terms.scores import sums_to_one

ClassAxis = int | Literal["auto", "none"]

_MAX_SAMPLES = 1 << 20
_MIN_COVARIANCE_RATIO = 0.5  # halfway between unrelated planes (0) and an isotropic volume (1)


class ArrangedScores(NamedTuple):
    """A (*shape, K) view of scores, and the names of their axes as they were stored."""

    array: Array
    axes: str


def arrange_scores(
    scores: Array, axis: ClassAxis, values: str, like: tuple[int, ...] | None = None
) -> ArrangedScores:
    """Move the classes last, with K = 1 for a single channel, and drop a network's batch of one.

    Args:
        values: `probabilities`, `logits` or `costs`.
        like: the shape of a guide or a mask, which may end in channels.
    """
    if scores.dtype.kind not in "biuf":
        raise InputError(f"scores must be real numbers, not {scores.dtype}")
    if not 2 <= scores.ndim <= 5 or not scores.size:
        raise InputError(f"scores of shape {scores.shape} are neither an image nor a volume")
    if axis == "auto":
        axis = _only_fitting_axis(scores, values, like)
    if axis != "none" and not (isinstance(axis, int | np.integer) and -scores.ndim <= axis < scores.ndim):
        raise InputError(f"--class-axis {axis} is not an axis of scores of shape {scores.shape}")
    arranged = _arranged(scores, axis)
    if arranged.ndim not in (3, 4):
        raise InputError(
            f"scores of shape {scores.shape} with --class-axis {axis} leave neither an image nor a volume"
        )
    spatial_rank, class_position = arranged.ndim - 1, None
    if not isinstance(axis, str) and arranged.shape[-1] > 1:
        batch_rank = scores.ndim - arranged.ndim
        class_position = max(axis % scores.ndim - batch_rank, 0)
    return ArrangedScores(arranged, format_axes(spatial_rank, class_position))


def _arranged(scores: Array, axis: ClassAxis) -> Array:
    scores = scores[..., None] if isinstance(axis, str) else np.moveaxis(scores, axis, -1)
    while scores.ndim > 3 and len(scores) == 1:
        scores = scores[0]
    return scores


def _only_fitting_axis(scores: Array, values: str, like: tuple[int, ...] | None) -> ClassAxis:
    shape = scores.shape
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    ends = [axes[0], axes[-1]] if len(axes) > 2 else []
    lone: ClassAxis = scores.ndim - 1 if shape[-1] == 1 and scores.ndim > 2 else "none"
    if scores.ndim == 2:
        return "none"
    fitting: list[ClassAxis] = []
    if values == "probabilities":
        fitting = [axis for axis in ends or axes[-1:] if sums_to_one(scores, axis)]
    if not fitting and len(axes) <= 2:
        return lone
    if len(fitting) != 1 and like is not None:
        options = fitting or [*ends, lone]
        shapes = {axis: _arranged(scores, axis).shape[:-1] for axis in options}
        fitting = [axis for axis in options if shapes[axis] == like]
        fitting = fitting or [axis for axis in options if shapes[axis] in (like[:-1], like[1:])]
    if not fitting and values != "probabilities":
        short_axes = [axis for axis in ends if _is_short(axis, ends, axes, shape)]
        fitting = [*short_axes]
        if len(short_axes) == 1 and len(axes) == 3 and _is_spatially_continuous(scores, short_axes[0]):
            raise InputError(
                f"scores of shape {shape} may be {shape[short_axes[0]]} classes or one channel of a volume; "
                f"give --class-axis {short_axes[0]} or --class-axis none"
            )
    if len(fitting) == 1:
        return fitting[0]
    if values == "probabilities" and not fitting:
        if len(axes) == 3 and scores.ndim > 3:
            return lone
        raise InputError(
            f"scores of shape {shape} sum to 1 along neither end; if they are logits or costs, say so with "
            "--values; if they are one channel of a volume, give --class-axis none"
        )
    raise InputError(f"the classes of scores of shape {shape} could be on either end; give --class-axis")


def _is_spatially_continuous(scores: Array, axis: int) -> bool:
    """Return whether adjacent planes along `axis` covary like adjacent pixels, as a volume's slices do.

    The planes of different classes are uncorrelated or anticorrelated. Independent noise adds to neither
    covariance. Up to `MAX_COLOR_CHANNELS` planes are always classes.
    """
    planes = np.moveaxis(scores, axis, 0).squeeze()
    if len(planes) <= MAX_COLOR_CHANNELS:
        return False
    row_step = planes.size // _MAX_SAMPLES + 1
    sample = np.nan_to_num(planes[:, ::row_step].astype(np.float64), posinf=0, neginf=0).clip(-1e6, 1e6)
    sample -= sample.mean(axis=(1, 2), keepdims=True)
    across_planes, within_planes = (
        np.mean(sample[1:] * sample[:-1]),
        np.mean(sample[..., 1:] * sample[..., :-1]),
    )
    standard_error = np.mean(sample**2) / np.sqrt(sample.size)
    return bool(across_planes > max(_MIN_COVARIANCE_RATIO * within_planes, 5 * standard_error))


def _is_short(axis: int, ends: list[int], axes: list[int], shape: tuple[int, ...]) -> bool:
    """Whether an end is too short to be space. A volume's depth may be short too, so then both ends count."""
    rivals = [other for other in axes if other != axis and (len(axes) == 3 or other not in ends)]
    return all(2 * shape[axis] <= shape[other] for other in rivals)
