"""Correlated noise of unit variance for images (*shape, C), whose last two spatial axes form a slice."""

import math

import numpy as np

from mrfcli.model.arrays import Array
from mrfcli.model.pixels import nominal_range

_GAMMA = 2.2
_TOE = 0.1  # keeps the tone curve's slope finite at black
_READ_VARIANCE = 0.02  # as a fraction of the photon variance at white
_WHITE_BALANCE = (2.0, 1.0, 1.6)


def correlate_noise(white: Array, correlation: float) -> Array:
    """Return `white` filtered so that pixels k rows and l columns apart correlate by correlation^(k + l)."""
    if not correlation:
        return white
    noise = white.copy()
    for axis in (-3, -2):
        lines = np.moveaxis(noise, axis, 0)
        for index in range(1, len(lines)):
            lines[index] = correlation * lines[index - 1] + math.sqrt(1 - correlation**2) * lines[index]
    return noise


def draw_camera_noise(clean: Array, rng: np.random.Generator) -> Array:
    """Return the photon and read noise of a Bayer sensor, after demosaicing and the tone curve.

    Any number of channels other than three is taken for the brightness of such a camera, one by one.
    """
    if clean.shape[-1] != 3:
        planes = [draw_camera_noise(clean[..., [c, c, c]], rng).mean(axis=-1) for c in range(clean.shape[-1])]
        return _normalize_power(np.stack(planes, axis=-1))
    low, high = nominal_range(clean)
    tone = np.nan_to_num((clean.astype(np.float32) - low) / (high - low or 1)).clip(0, 1) + _TOE
    balance = np.array(_WHITE_BALANCE, np.float32)
    variance = tone**_GAMMA * balance + _READ_VARIANCE * balance**2
    rows, columns = np.arange(clean.shape[-3])[:, None], np.arange(clean.shape[-2])
    has_sample = (rows % 2 + columns % 2)[..., None] == np.arange(3)
    samples = rng.standard_normal(clean.shape, np.float32) * np.sqrt(variance) * has_sample
    interpolated = _blur_slices(samples) / np.maximum(_blur_slices(has_sample.astype(np.float32)), 1)
    return _normalize_power(np.where(has_sample, samples, interpolated) * tone ** (1 - _GAMMA))


def _blur_slices(values: Array) -> Array:
    """Apply the filter [1, 2, 1] along rows and columns, with zeros beyond the borders."""
    for axis in (-3, -2):
        lines = np.moveaxis(values, axis, 0)
        sums = 2 * lines
        sums[1:] += lines[:-1]
        sums[:-1] += lines[1:]
        values = np.moveaxis(sums, 0, axis)
    return values


def _normalize_power(noise: Array) -> Array:
    return noise / math.sqrt(np.square(noise).mean())
