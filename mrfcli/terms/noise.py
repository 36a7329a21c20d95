"""Measures white noise from a sample of small blocks.

White noise spreads evenly over a block's DCT coefficients, while a scene gathers in the low ones. So blocks
are chosen for having little at low frequencies, and the noise is read from their high ones, which the choice
leaves unbiased (Ponomarenko et al. 2007).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrfcli.model.arrays import Array, Mask
from mrfcli.model.scene import Scene

_BLOCKS = 12_000
_FEWEST_BLOCKS = 150
_SIDES = (8, 5, 4, 3, 2)  # smaller blocks fit between missing pixels

# The share of a normal distribution that is clipped at one end, and the variance that it has left.
_CUTS = np.linspace(-4, 1, 41)
_CLIPPED = np.array([math.erfc(-cut / math.sqrt(2)) / 2 for cut in _CUTS])
_DENSITY = np.exp(-(_CUTS**2) / 2) / math.sqrt(2 * math.pi)
_VARIANCE_LEFT = 1 + (_CUTS**2 - 1) * _CLIPPED + _CUTS * _DENSITY - (_CUTS * _CLIPPED + _DENSITY) ** 2


class _Blocks(NamedTuple):
    """For each sampled block, (N,): its mean square at low and at high frequencies, corrected for clipping.

    Attributes:
        runs: how much more often values equal their neighbour than a distant one; about 0 in any noise.
        silent: whether the block is mostly constant.
    """

    low: Array
    high: Array
    runs: Array
    silent: Mask

    def taking(self, which: Array) -> _Blocks:
        return _Blocks(*(column[which] for column in self))


def estimate_sigma(image: Array, usable: Mask | None = None) -> Array:
    """(C,): the standard deviation of white noise in each channel, before any clipping; 0 if there is none.

    Args:
        image: (*shape, C).
        usable: (*shape) or (*shape, C), the values to go by. The others may be NaN.
    """
    return np.sqrt([_variance(blocks) for blocks in _survey(image, usable)])


def extremes(scene: Scene, also: Mask | None = None) -> tuple[float, float]:
    """The lowest and highest value among the scene's data and the pixels `also`; zeros if none."""
    where = scene.informative
    values = scene.image if where is None else scene.image[where if also is None else where | also]
    return (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)


def sample_values(scene: Scene) -> Array:
    """(N, C) float64: a few thousand of the scene's informative pixels, or one of zeros if it has none."""
    where, count = scene.informative, 4096
    if where is None:
        places = scattered(count, math.prod(scene.shape))
    else:
        places = np.flatnonzero(where)
        places = places[scattered(count, len(places))]
    values = scene.image[np.unravel_index(places, scene.shape)].astype(np.float64)
    return values if len(values) else np.zeros((1, scene.image.shape[-1]))


def faintest_noise(scene: Scene) -> Array:
    """(C,): the noise to assume of a clean image: too faint to see, yet within single precision's reach."""
    ordered = np.sort(sample_values(scene), axis=0)
    trim = len(ordered) // 100
    spread = ordered[-1 - trim] - ordered[trim]
    if not spread.all():
        spread[spread == 0] = spread.max() or float(np.subtract(*extremes(scene)[::-1])) or 1.0
    return np.maximum(2e-4 * spread, 0.0 if scene.image.dtype.kind == "f" else 0.1)


def scattered(count: int, total: int) -> Array:
    """Up to `count` indices below `total`, spread evenly but in step with no period of an image."""
    if total <= count:
        return np.arange(total)
    jitter = np.arange(count) * (math.sqrt(5) - 1) / 2 % 1
    return ((np.arange(count) + jitter) * (total / count)).astype(np.intp)


def middle(values: Array) -> float:
    """The median, without the slow import that `np.median` makes."""
    ordered = np.sort(values, axis=None)
    return (float(ordered[(ordered.size - 1) // 2]) + float(ordered[ordered.size // 2])) / 2


def sample_windows(
    plane: Array, sides: Sequence[int], count: int, usable: Mask | None = None, whole: bool = True
) -> Array:
    """(N, *sides): up to `count` windows on a (*shape) array that are usable all over, or at their centre."""
    windows = sliding_window_view(plane, tuple(sides))
    corners = windows.shape[: plane.ndim]
    if usable is None:
        return windows[np.unravel_index(scattered(count, math.prod(corners)), corners)]
    fits = usable
    for axis, side in enumerate(sides):
        along = np.moveaxis(fits, axis, 0)
        kept = along[side // 2 :][: corners[axis]].copy("K")
        for step in range(side if whole else 0):
            kept &= along[step:][: corners[axis]]
        fits = np.moveaxis(kept, 0, axis)
    places = np.flatnonzero(fits)
    return windows[np.unravel_index(places[scattered(count, len(places))], corners)]


def plane_sides(shape: Sequence[int], side: int) -> list[int]:
    """A block of about side x side pixels, lying along the two longest axes."""
    *_, shorter, longer = sorted(range(len(shape)), key=shape.__getitem__)
    sides = [1] * len(shape)
    sides[shorter] = min(side, shape[shorter])
    sides[longer] = min(side * side // sides[shorter], shape[longer])
    return sides


def _survey(image: Array, usable: Mask | None) -> list[_Blocks]:
    surveys, count = [], min(max(image[..., 0].size // 40, 2000), _BLOCKS)
    for channel in range(image.shape[-1]):
        where = usable if usable is None or usable.ndim < image.ndim else usable[..., channel]
        blocks = None
        for side in _SIDES:
            found = sample_windows(image[..., channel], plane_sides(image.shape[:-1], side), count, where)
            if blocks is None or len(found) > 2 * len(blocks):
                blocks = found
            if len(blocks) >= (_FEWEST_BLOCKS if where is None else count // 4):
                break
        assert blocks is not None
        surveys.append(_measure(blocks))
    return surveys


def _measure(blocks: Array) -> _Blocks:
    basis, frequency = np.ones((1, 1)), np.zeros(1)
    for side in blocks.shape[1:]:
        waves = np.cos(np.pi / side * np.outer(np.arange(side), np.arange(side) + 0.5))
        basis = np.kron(basis, waves / np.sqrt((waves**2).sum(axis=1, keepdims=True)))
        frequency = np.add.outer(frequency, np.arange(side) / side).ravel()
    size = len(basis)
    if size < 4 or not len(blocks):
        nothing = np.zeros(0)
        return _Blocks(nothing, nothing, nothing, nothing > 0)
    values = blocks.reshape(-1, size)
    clipped = np.count_nonzero((values == values.min()) | (values == values.max()), axis=1) / size
    repeats, by_chance = (
        np.count_nonzero(values[:, step:] == values[:, :-step], axis=1) / (size - step)
        for step in (1, size * 7 // 16)
    )
    real = np.float32 if values.dtype.kind != "f" and values.itemsize <= 2 else np.float64
    spectrum: Array = values.astype(real) @ basis[np.argsort(frequency, kind="stable")].T.astype(real)
    split, left = (2 * size + 1) // 3, np.interp(clipped, _CLIPPED, _VARIANCE_LEFT)
    low, high = (
        np.einsum("ij,ij->i", band, band) / band.shape[1] / left
        for band in (spectrum[:, 1:split], spectrum[:, split:])
    )
    return _Blocks(low, high, repeats - by_chance, (repeats > 0.7) | (clipped > 0.7))


def _variance(blocks: _Blocks) -> float:
    """Constant areas are a background if the rest holds white noise; if not, they show a clean image."""
    if blocks.silent.all():
        return 0.0
    calm = _calmest(blocks.taking(~blocks.silent), share=0.02)
    low, high = float(calm.low.mean()), float(calm.high.mean())
    # Small print and line drawings are nearly as white as noise, but they are made of runs of one value.
    if blocks.silent.mean() <= 0.02 or low <= (1.1 if calm.runs.mean() > 0.03 else 2.5) * high:
        return high
    background = np.sort(blocks.high[blocks.silent])
    faint = float(background[len(background) // 20])
    return faint if faint < high / 25 else 0.0


def _calmest(blocks: _Blocks, share: float) -> _Blocks:
    """The calmest `share` of blocks, and any others as calm as noise."""
    order = np.argsort(blocks.low, kind="stable")
    low, high = blocks.low[order], blocks.high[order]
    count = fewest = min(len(low), max(30, int(share * len(low))))
    for _ in range(3):
        count = max(fewest, int(np.searchsorted(low, 0.9 * high[:count].mean())))
    return blocks.taking(order[:count])
