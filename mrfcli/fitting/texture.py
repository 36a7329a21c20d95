"""Texture as channels: local averages, and how much the image varies over each distance and direction."""

import numpy as np

from mrfcli.model.arrays import Array, Mask
from mrfcli.model.grid import Grid
from mrfcli.threads import run_each

_LAGS = (1, 2, 4)
# In units of the image's own mean variation. It keeps flat regions from dominating the logarithm.
_QUIET = 0.02


def texture_features(image: Array, window: int, usable: Mask | None = None) -> Array:
    """(*shape, F) float32 features of an image (*shape, C), over a window about `window` pixels wide.

    The first C are the channels' local means. The rest are the logs of the local mean absolute difference in
    brightness, for each lag and direction. Only the `usable` pixels contribute.
    """
    shape, channels = image.shape[:-1], image.shape[-1]
    valid = np.ones(shape, bool) if usable is None else usable
    planes = np.where(valid, np.moveaxis(image, -1, 0), 0).astype(np.float32)
    brightness = planes.mean(axis=0)
    offsets = texture_steps(shape)
    pairs = Grid(shape, offsets, np.ones(len(offsets)))
    features = np.zeros((channels + len(offsets), *shape), np.float32)
    coverage = local_sums(valid, window)

    def fill(place: int) -> None:
        if place < channels:
            np.divide(local_sums(planes[place], window), coverage, out=features[place], where=coverage > 0)
            return
        changes, counts = np.zeros((2, *shape), np.float32)
        if (np.abs(offsets[place - channels, -len(shape) :]) < shape).all():
            here, there = pairs.ends(place - channels)
            both = valid[here] & valid[there]
            change = np.abs(brightness[here] - brightness[there]) * both
            for end in (here, there):
                changes[end] += change
                counts[end] += both
        features[place] = local_sums(changes, window) / np.maximum(local_sums(counts, window), 1)

    run_each(fill, range(len(features)), work=20.0 * features.size)
    variation = features[channels:]
    variation += np.float32(_QUIET * variation.sum(dtype=np.float64) / max(variation.size, 1) or 1)
    np.log(variation, out=variation)
    return np.moveaxis(features, 0, -1)


def texture_steps(shape: tuple[int, ...]) -> Array:
    """(F - C, 3): the step in (z, y, x) across which each feature of variation is measured."""
    directions = Grid.regular(shape, 8 if len(shape) == 2 else 6).offsets
    return np.concatenate([directions * lag for lag in _LAGS])


def local_means(values: Array, window: int) -> Array:
    return local_sums(values, window) / local_sums(np.ones(values.shape, np.float32), window)


def local_sums(values: Array, window: int) -> Array:
    """Float32 sums of `values` under a tent about `window` pixels wide, with zeros beyond the edges."""
    sums = values.astype(np.float32)
    width = window // 2 + 1
    for axis in range(sums.ndim):
        # Two boxes that lean opposite ways make a centred tent.
        for direction in (1, -1):
            sums = _trailing_sums(sums.swapaxes(0, axis)[::direction], width)[::direction].swapaxes(0, axis)
    return sums


def _trailing_sums(values: Array, width: int) -> Array:
    """Along the first axis, the sum of each entry and the `width` - 1 before it, by doubling."""
    sums, run, covered, length = np.zeros_like(values), values.copy("K"), 0, 1
    while length <= width and covered < len(values):
        if width & length:
            sums[covered:] += run[: len(values) - covered]
            covered += length
        if 2 * length <= width:
            run[length:] += run[:-length].copy("K")
        length *= 2
    return sums
