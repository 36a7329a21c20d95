"""Small pieces of arithmetic on whole images."""

from collections.abc import Sequence

import numpy as np

from mrfcli.model.arrays import Array, Mask
from mrfcli.model.axes import get_opaque_value

_BAND_ROWS = 256  # bounds the size of float temporaries


def box_sums(values: Array, sides: Sequence[int]) -> Array:
    """The sum, in the array's own type, over every box with these leading sides that fits inside it."""
    for axis, side in enumerate(sides):
        along = np.moveaxis(values, axis, 0)
        count = len(along) - side + 1
        sums = along[:count].copy("K")
        for step in range(1, side):
            sums += along[step : step + count]
        values = np.moveaxis(sums, 0, axis)
    return values


def centred_sums(values: Array, sides: Sequence[int]) -> Array:
    """The sum over a box with these odd sides around each element; zeros lie beyond the edges."""
    margins = [(side // 2, side // 2) for side in sides]
    return box_sums(np.pad(values, margins + [(0, 0)] * (values.ndim - len(sides))), sides)


def boundaries(labels: Array, among: Mask | None = None) -> Mask:
    """The pixels that share a face with another label. Given `among`, both of a pair must be in it."""
    found = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        along, marks = labels.swapaxes(0, axis), found.swapaxes(0, axis)
        differs = along[1:] != along[:-1]
        if among is not None:
            inside = among.swapaxes(0, axis)
            differs &= inside[1:] & inside[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
    return found


def rim(shape: Sequence[int], flat: int = 1) -> Mask:
    """The outermost pixels of an image. An axis no longer than `flat` has no ends."""
    outermost = np.ones(shape, bool)
    outermost[tuple(slice(1, -1) if size > flat else slice(None) for size in shape)] = False
    return outermost


def cast_like(values: Array, dtype: np.dtype) -> Array:
    """Real numbers in an image's type: rounded and clipped, where that holds whole numbers."""
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # The top of a wide integer type is no float, and would wrap round.
    top = high if int(values.dtype.type(high)) <= high else np.nextafter(values.dtype.type(high), 0)
    return np.clip(np.rint(values), low, top).astype(dtype)


def composite_on_white(samples: Array, alpha: Array, is_premultiplied: bool = False) -> Array:
    """Return (*shape, C) `samples` composited on white by (*shape) `alpha`, in their own dtype."""
    is_float = alpha.dtype.kind == "f"
    opaque_value = 255 if is_float and alpha.max() > 1 else get_opaque_value(alpha.dtype)
    if alpha.min() == opaque_value:
        return samples
    white = opaque_value if is_float else get_opaque_value(samples.dtype)
    composited = np.empty_like(samples)
    for start in range(0, len(samples), _BAND_ROWS):
        band = slice(start, start + _BAND_ROWS)
        opacity = alpha[band, ..., None].astype(np.float32) / opaque_value
        foreground = samples[band] if is_premultiplied else samples[band] * opacity
        composited[band] = cast_like(foreground + white * (1 - opacity), samples.dtype)
    return composited


def nominal_range(image: Array) -> tuple[float, float]:
    """Black and white: an unsigned type's limits, 0 and 1 if they fit, or else the image's extremes."""
    if image.dtype.kind == "u" and image.itemsize <= 2:
        return 0.0, float(np.iinfo(image.dtype).max)
    finite = image[np.isfinite(image)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    return (0.0, 1.0) if 0 <= low <= high <= 1 else (low, high)


def spread(sums: Array, counts: Array) -> Array:
    """sums / counts, with the empty cells interpolated from a grid of half the size, and so on."""
    means = sums / np.maximum(counts, 1)
    if counts.all() or counts.size == 1:
        return means
    coarse = spread(_halved(sums), _halved(counts))
    for axis, size in enumerate(sums.shape):
        places = np.arange(size)
        further = np.clip(places // 2 + 2 * (places % 2) - 1, 0, coarse.shape[axis] - 1)
        coarse = 0.75 * coarse.take(places // 2, axis) + 0.25 * coarse.take(further, axis)
    return np.where(counts > 0, means, coarse)


def _halved(values: Array) -> Array:
    for axis in range(values.ndim):
        along = np.moveaxis(values, axis, 0)
        pairs = along[::2].copy("K")
        pairs[: len(along) // 2] += along[1::2]
        values = np.moveaxis(pairs, 0, axis)
    return values
