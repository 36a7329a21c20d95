"""Finds and removes what a sensor adds besides noise: hot pixels, stripes and the pattern of a Bayer mosaic.

Planes are (H, W) in the image's type, and `valid` masks are (H, W) or None.
"""

import math

import numpy as np

from mrfcli.model.arrays import Array, Mask
from mrfcli.model.pixels import cast_like
from mrfcli.terms.noise import middle, sample_windows, scattered

_MAD_TO_SIGMA = 1.4826
# tests/test_sensor_defects.py pins these thresholds from both sides.
_HOT_PIXEL_SIGMAS = 8.0
_MAX_HOT_FRACTION = 0.01  # more spikes than this are single photons
_MAX_HOT_SPREAD = 0.05  # of a spike's height; optics spread a true point further into its neighbors
_MOSAIC_BLOCK = 16
_MIN_MOSAIC_SCORE = 3.5
_MIN_STRIPE_LENGTH = 48
_STRIPE_SAMPLES = 192  # of each row, to detect stripes
_MIN_STRIPE_SCORE = 2.0  # a stripe's size relative to the error in measuring it
_MAX_STRIPE_SIGMAS = 3.0  # larger offsets, relative to the noise, are content such as a bar code
_MAX_FLAT_ROW_RATIO = 2.5  # of the variance of all offsets to that in the few flattest rows
_SCENE_CURVATURE = 0.05  # relative to the stripes' size; offsets smoother than this are left in

_RING = np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)])


def is_mosaic(plane: Array, valid: Mask | None) -> bool:
    """Return whether the four phases of the 2 x 2 lattice differ in most blocks, as under color filters."""
    if min(plane.shape) < _MOSAIC_BLOCK:
        return False
    blocks = sample_windows(plane, (_MOSAIC_BLOCK, _MOSAIC_BLOCK), 200, valid).astype(np.float64)
    if not len(blocks):
        return False
    a, b, c, d = (blocks[:, row::2, column::2] for row, column in np.ndindex(2, 2))
    scores = []
    for contrast in (a - b + c - d, a + b - c - d, a - b - c + d):
        error = contrast.std(axis=(1, 2)) / (_MOSAIC_BLOCK / 2)
        scores.append(
            middle(np.abs(contrast.mean(axis=(1, 2)))[error > 0] / error[error > 0]) if error.any() else 0
        )
    # A smooth slope gives the first two contrasts as well, but gives them at a distance of two pixels too.
    slopes = [middle(np.abs(np.diff(a, axis=axis).mean(axis=(1, 2)))) for axis in (2, 1)]
    sizes = [middle(np.abs(contrast.mean(axis=(1, 2)))) for contrast in (a - b + c - d, a + b - c - d)]
    has_both = all(
        score > _MIN_MOSAIC_SCORE and size > 3 * slope for score, size, slope in zip(scores, sizes, slopes)
    )
    return has_both or scores[2] > _MIN_MOSAIC_SCORE


def find_hot_pixels(plane: Array, valid: Mask | None) -> tuple[tuple[Array, Array], Array]:
    """Return the indices of isolated bright outliers, and the median of the neighbors of each."""
    none = np.zeros(0, np.intp)
    blocks = sample_windows(plane, (8, 8), 400, valid) if min(plane.shape) >= 16 else np.zeros((0, 8, 8))
    steps = np.sort(np.abs(np.diff(blocks.astype(np.float64), axis=2)).reshape(len(blocks), 56), axis=1)
    # The noisiest blocks set the threshold, so that photons and fine texture stay below it.
    levels = np.sort(steps[:, 28]) * _MAD_TO_SIGMA / math.sqrt(2)
    sigma = float(levels[len(levels) * 97 // 100]) if len(levels) else 0.0
    if not sigma > 0:
        return (none, none), plane[none, none]
    with np.errstate(over="ignore", invalid="ignore"):
        padded = np.pad(plane, [(0, 0), (1, 1)], "reflect")
        sides = np.maximum(padded[:, :-2], padded[:, 2:])
        is_candidate = (plane > sides) & (plane - sides > _HOT_PIXEL_SIGMAS * sigma)
    rows, columns = np.divmod(
        np.flatnonzero(is_candidate if valid is None else is_candidate & valid), plane.shape[1]
    )

    def read_ring(distance: int) -> Array:
        index = [np.abs(center[:, None] + distance * step) for center, step in zip((rows, columns), _RING.T)]
        ring = tuple(size - 1 - np.abs(size - 1 - each) for size, each in zip(plane.shape, index))
        return np.where(True if valid is None else valid[ring], plane[ring].astype(np.float64), np.nan)

    near, far = read_ring(1), read_ring(2)
    height = plane[rows, columns] - near.max(axis=1)
    is_hot = height > np.maximum(_HOT_PIXEL_SIGMAS * sigma, np.ptp(near, axis=1))
    is_hot &= near[:, :4].mean(axis=1) - far[:, :4].mean(axis=1) < _MAX_HOT_SPREAD * height + 2 * sigma
    # The hole in a small letter is as bright as the paper around it.
    is_hot &= plane[rows, columns] - np.sort(far, axis=1)[:, -2] > np.maximum(
        _HOT_PIXEL_SIGMAS * sigma, height / 2
    )
    is_hot &= np.count_nonzero(is_hot) <= _MAX_HOT_FRACTION * plane.size
    medians = np.sort(near[is_hot], axis=1)[:, 3:5].mean(axis=1)
    return (rows[is_hot], columns[is_hot]), cast_like(medians, plane.dtype)


def estimate_row_sigma(plane: Array, valid: Mask | None) -> float:
    """Return the standard deviation of offsets that differ from row to row, or 0 if there is no evidence.

    Stripes touch every row and every frequency, and agree between the left and the right half. Edges touch
    few rows, and gratings few frequencies, so the smaller of two medians ignores both.
    """
    if min(plane.shape) < _MIN_STRIPE_LENGTH:
        return 0.0
    curvature = _compute_row_curvature(plane, valid, scattered(_STRIPE_SAMPLES, plane.shape[1]))
    left, right = map(_compute_row_centers, np.array_split(curvature, 2, axis=1))
    has_data = np.isfinite(left + right)
    if np.count_nonzero(has_data) < _MIN_STRIPE_LENGTH - 2:
        return 0.0
    common, error = ((left + right) / 2)[has_data], ((left - right) / 2)[has_data]
    error_sigma = _MAD_TO_SIGMA * middle(np.abs(error)) / math.sqrt(6)
    frequency = math.tau * np.fft.rfftfreq(len(common))
    upper = frequency > math.pi / 3
    power = np.abs(np.fft.rfft(common)[upper]) ** 2 / len(common) / (2 - 2 * np.cos(frequency[upper])) ** 2
    variance = min((_MAD_TO_SIGMA * middle(np.abs(common))) ** 2 / 6, middle(power) / math.log(2))
    # Lines of print pass both tests, but leave the flat rows between them without offsets.
    flat_rows = np.argsort(_compute_row_centers(np.abs(np.diff(curvature[has_data], axis=1))))[
        : len(common) // 6
    ]
    variance = min(
        variance, _MAX_FLAT_ROW_RATIO * (_MAD_TO_SIGMA * middle(np.abs(common[flat_rows]))) ** 2 / 6
    )
    sigma = math.sqrt(max(variance - error_sigma**2, 0))
    noise_sigma = error_sigma * math.sqrt(curvature.shape[1])
    return sigma if _MIN_STRIPE_SCORE * error_sigma < sigma < _MAX_STRIPE_SIGMAS * noise_sigma else 0.0


def estimate_row_offsets(plane: Array, valid: Mask | None, sigma: float) -> Array:
    """Return (H,): the Wiener estimate of each row's offset, for offsets of standard deviation `sigma`."""
    if len(plane) < 3 or plane.shape[1] < 2:
        return np.zeros(len(plane))
    columns = scattered(4 * _STRIPE_SAMPLES, plane.shape[1])
    mirrored = np.concatenate([[0], np.arange(len(plane)), [len(plane) - 1]])
    sample = plane[:, columns][mirrored]
    curvature = _compute_row_curvature(
        sample, None if valid is None else valid[:, columns][mirrored], slice(None)
    )
    left, right = (np.nan_to_num(_compute_row_centers(half)) for half in np.array_split(curvature, 2, axis=1))
    common = (left + right) / 2
    common[np.abs(common) > 4 * math.sqrt(6) * sigma] = 0  # an edge of the scene
    error_variance = (_MAD_TO_SIGMA * middle(np.abs(left - right) / 2)) ** 2 / 6
    response = 2 * np.cos(math.tau * np.fft.rfftfreq(2 * len(plane))) - 2
    gain = sigma**2 * response / ((sigma**2 + error_variance) * response**2 + (_SCENE_CURVATURE * sigma) ** 2)
    return np.fft.irfft(gain * np.fft.rfft(np.concatenate([common, common[::-1]])))[: len(plane)]


def _compute_row_curvature(plane: Array, valid: Mask | None, columns: Array | slice) -> Array:
    """Return the second difference across rows, with NaN where it has no data."""
    values = plane[:, columns].astype(np.float64)
    return np.diff(values if valid is None else np.where(valid[:, columns], values, np.nan), 2, axis=0)


def _compute_row_centers(values: Array) -> Array:
    """Return each row's interquartile mean, without NaN. Unlike a median, it resolves part of a level."""
    ordered, counts = np.sort(values, axis=1), np.count_nonzero(~np.isnan(values), axis=1)[:, None]
    ranks = np.arange(values.shape[1])
    is_central = (counts // 4 <= ranks) & (ranks < counts - counts // 4)
    sums = np.where(is_central, ordered, 0).sum(axis=1)
    return np.where(counts[:, 0] > 0, sums / np.maximum(is_central.sum(axis=1), 1), np.nan)
