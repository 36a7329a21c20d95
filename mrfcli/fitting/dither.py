"""Tells a dither pattern from noise, by its spectrum or its periodicity."""

import numpy as np

from mrfcli.fitting.mosaic import mosaic, patches
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.values import Values

_BLOCK_SIDE, _MIN_BLOCKS = 16, 12
_SAMPLE_PIXELS = 1 << 16
_MIN_POWER_RATIO = 2.5  # in the upper quartile of blocks, independent noise gives 1.5 and image content less
_PERIODS = range(3, 17)
_MAX_MISMATCH_RATIO = 0.8  # at a period against half of it; without a period, mismatch rises with distance
_MIN_REPEATED_FRACTION = 0.3


def has_dither_spectrum(values: Values, valid_mask: Mask | None) -> bool:
    """Return whether a quarter of the non-constant blocks have a spectrum that rises with frequency."""
    index = mosaic(values.index, patches(values.index.shape, valid_mask, _SAMPLE_PIXELS))
    index = index.reshape(-1, index.shape[-1])
    if min(index.shape) < _BLOCK_SIDE:
        return False
    blocks = np.lib.stride_tricks.sliding_window_view(index, (_BLOCK_SIDE, _BLOCK_SIDE))
    blocks = blocks[::_BLOCK_SIDE, ::_BLOCK_SIDE]
    blocks = blocks[np.ptp(blocks, axis=(2, 3)) > 0]
    if len(blocks) < _MIN_BLOCKS:
        return False
    pixels = values.table.astype(np.float64)[blocks]
    pixels -= pixels.mean(axis=(1, 2), keepdims=True)
    window = np.hanning(_BLOCK_SIDE + 2)[1:-1]
    spectrum = np.fft.fft2(pixels * np.outer(window, window)[..., None], axes=(1, 2))
    power = np.square(np.abs(spectrum)).sum(axis=-1)
    # Both bands avoid the axes, where horizontal and vertical edges have their power.
    frequencies = np.abs(np.fft.fftfreq(_BLOCK_SIDE))
    is_off_axis = np.minimum.outer(frequencies, frequencies) > 0.1
    radius = np.maximum.outer(frequencies, frequencies)
    high_power, low_power = (
        power[:, is_off_axis & band].mean(axis=1) for band in (radius > 0.3, radius < 0.2)
    )
    is_dither = high_power > _MIN_POWER_RATIO * np.maximum(low_power, 0.01 * power.mean(axis=(1, 2)))
    return bool(is_dither.mean() >= 0.25)


def are_halftone_dots(labels: Array, marks: Mask) -> bool:
    """Return whether `labels` has a period along both image axes, and the marked pixels repeat with it."""
    if min(labels.shape[-2:]) <= 2 * _PERIODS[-1]:
        return False
    transposed = labels.swapaxes(-1, -2), marks.swapaxes(-1, -2)
    return _repeat_along_rows(labels, marks) and _repeat_along_rows(*transposed)


def _repeat_along_rows(labels: Array, marks: Mask) -> bool:
    mismatches = {
        lag: np.count_nonzero(labels[..., lag:] != labels[..., :-lag]) + 1 for lag in range(1, _PERIODS.stop)
    }
    ratio, period = min((mismatches[period] / mismatches[period // 2], period) for period in _PERIODS)
    repeat_count = np.count_nonzero(marks[..., period:] & (labels[..., period:] == labels[..., :-period]))
    return bool(
        ratio < _MAX_MISMATCH_RATIO and repeat_count >= _MIN_REPEATED_FRACTION * np.count_nonzero(marks)
    )
