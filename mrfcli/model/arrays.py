"""Names for the kinds of array that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]
Window = tuple[slice, ...]


def label_dtype(count: int) -> np.dtype[Any]:
    """The type of a label image with `count` labels."""
    return np.dtype(np.uint8 if count <= 256 else np.uint16)


def value_counts(values: Array, count: int) -> Array:
    """How often each whole number below `count` occurs. NumPy widens what it counts, so it gets pieces."""
    pieces = np.array_split(values.ravel(), values.size // (1 << 20) + 1)
    return np.sum([np.bincount(piece, minlength=count) for piece in pieces], axis=0)


def cropped(array: Array | None, window: Window) -> Array | None:
    """A contiguous window of an optional array."""
    return None if array is None else np.ascontiguousarray(array[window])
