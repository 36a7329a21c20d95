"""Infers the channel axis and the alpha channel of an array that does not name its axes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.errors import InputError
from mrfcli.model.arrays import Array

ChannelAxis = int | Literal["auto"] | None

MAX_COLOR_CHANNELS = 4
# A first axis this many times shorter than the others is as likely to be channels as slices.
_MIN_PLANAR_RATIO = 8
_MAX_PARTIAL_ALPHA_FRACTION = 0.1


class AmbiguousAxesError(InputError):
    """An array's shape does not determine its channel axis."""


def infer_channel_axis(shape: tuple[int, ...], spatial_rank: int | None = None) -> int | None:
    """Return the channel axis of an array of `shape`, or None if every axis is spatial.

    `spatial_rank` is the number of spatial axes, if a mask or a spacing gives it.
    Raises AmbiguousAxesError if two interpretations are plausible.
    """
    if len(shape) < 3 or len(shape) == spatial_rank:
        return None
    first, last = shape[0], shape[-1]
    if last <= MAX_COLOR_CHANNELS:
        return -1
    if len(shape) > 3:
        if last <= min(size for size in shape if size > 1):
            return -1
        raise AmbiguousAxesError(
            f"the channel axis of an array of shape {shape} is ambiguous; give --channel-axis "
            "(channel_axis in Python)"
        )
    if spatial_rank == 2 and first <= MAX_COLOR_CHANNELS:
        return 0
    if 1 < first <= MAX_COLOR_CHANNELS and min(shape[1:]) >= _MIN_PLANAR_RATIO * first:
        raise AmbiguousAxesError(
            f"an array of shape {shape} may be {first} channels or {first} slices; give --channel-axis 0 "
            "or --volume (channel_axis=0 or channel_axis=None in Python)"
        )
    return None


def get_spatial_rank(spacing: Sequence[float] | None, *grid_arrays: ArrayLike | None) -> int | None:
    """Return the number of spatial axes that `spacing`, or else the first of `grid_arrays`, implies."""
    if spacing is not None:
        return len(spacing)
    return next((np.ndim(array) for array in grid_arrays if array is not None), None)


def get_opaque_value(dtype: np.dtype) -> int:
    """Return the alpha value of a fully opaque pixel."""
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


def has_alpha_channel(samples: Array) -> bool:
    """Return whether the last channel of (*shape, C) `samples` is alpha and not a measurement.

    The alpha of RGBA is nearly all opaque or transparent. That of gray with alpha must be all opaque.
    """
    is_image_dtype = samples.dtype.kind == "f" or samples.dtype in (np.uint8, np.uint16)
    if samples.shape[-1] not in (2, 4) or not is_image_dtype:
        return False
    alpha = samples[..., -1]
    opaque_value = 255 if alpha.dtype.kind == "f" and alpha.max() == 255 else get_opaque_value(alpha.dtype)
    opaque_count, visible_count = np.count_nonzero(alpha == opaque_value), np.count_nonzero(alpha)
    if samples.shape[-1] == 2:
        return bool(opaque_count == alpha.size)
    partial_count = visible_count - opaque_count
    return bool(partial_count < opaque_count and partial_count < _MAX_PARTIAL_ALPHA_FRACTION * alpha.size)


def format_axes(spatial_rank: int, channel_axis: int | None, has_alpha: bool = False) -> str:
    """Return the axis names that a summary reports, such as `ZYX`, `CYX` or `YXC+alpha`."""
    names = list("ZYX"[-spatial_rank:])
    if channel_axis is not None:
        names.insert(channel_axis % (spatial_rank + 1), "C")
    return "".join(names) + ("+alpha" if has_alpha else "")
