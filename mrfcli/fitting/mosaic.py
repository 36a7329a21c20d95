"""A bounded sample of a large image that keeps its neighbourhoods: evenly spread patches, stacked."""

import itertools
import math

import numpy as np

from mrfcli.model.arrays import Array, Mask, Window

_SIDES = {2: 128, 3: 32}


def patches(shape: tuple[int, ...], where: Mask | None, pixels: int) -> list[Window]:
    """Windows of one size that hold about `pixels` in all, and at least some of the marked ones each."""
    if math.prod(shape) <= pixels:
        return [(slice(None),) * len(shape)]
    sides = [min(size, _SIDES[len(shape)]) for size in shape]
    starts = [
        np.linspace(0, size - side, -(-size // side), dtype=int).tolist() for size, side in zip(shape, sides)
    ]
    windows = [tuple(slice(a, a + side) for a, side in zip(at, sides)) for at in itertools.product(*starts)]
    if where is not None:
        windows = [window for window in windows if where[window].any()] or windows
    # Steps of the golden ratio do not fall into line with the image's columns.
    places = np.arange(max(1, pixels // math.prod(sides))) * 0.6180339887 % 1 * len(windows)
    return [windows[place] for place in sorted(set(places.astype(int).tolist()))]


def mosaic(array: Array, windows: list[Window]) -> Array:
    return np.concatenate([array[window] for window in windows])
