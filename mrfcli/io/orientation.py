"""Converts arrays between the stored order and the displayed order of the EXIF orientations 1 to 8."""

import numpy as np
from msgspec.structs import replace

from mrfcli.io.document import Array, Frame, map_arrays

_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
_INVERSES = {6: 8, 8: 6}


def apply_orientation(array: Array, orientation: int, row_axis: int = 0) -> Array:
    """Return the stored `array` in displayed order. Its columns are the axis after `row_axis`."""
    if orientation > 4:
        array = array.swapaxes(row_axis, row_axis + 1)
    flipped_axes = tuple(row_axis + axis for axis in _FLIPPED_AXES.get(orientation, ()))
    return np.ascontiguousarray(np.flip(array, flipped_axes))


def reorient_frame(frame: Frame, orientation: int) -> Frame:
    """Return the frame that is stored under `orientation` and is displayed like `frame`."""
    if frame.orientation == orientation:
        return frame
    row_axis, inverse = len(frame.shape) - 2, _INVERSES.get(orientation, orientation)

    def convert_array(array: Array) -> Array:
        return apply_orientation(apply_orientation(array, frame.orientation, row_axis), inverse, row_axis)

    converted = replace(map_arrays(frame, convert_array), orientation=orientation)
    if (frame.orientation > 4) == (orientation > 4):
        return converted
    spacing = frame.spacing and (*frame.spacing[:-2], frame.spacing[-1], frame.spacing[-2])
    return replace(converted, dpi=frame.dpi and frame.dpi[::-1], spacing=spacing)
