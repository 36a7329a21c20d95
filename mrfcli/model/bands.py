"""The frequency bands in which a noise spectrum is given, and filters over them.

At each of four scales, fine to coarse, a [1, 2, 1] / 4 filter along both axes splits off three bands: detail
along rows, along columns and along both. The last three bands share what remains. The windows sum to 1.
"""

import numpy as np

from mrfcli.kernels.bands import apply_stencil
from mrfcli.model.arrays import Array

SCALE_COUNT = 4
BAND_COUNT = 3 * SCALE_COUNT

# Stencils as the weights of the center, the horizontal neighbors, the vertical neighbors and the corners.
_LOWPASS = np.array([4, 2, 2, 1]) / 16
_DETAILS = np.array([[4, -2, 2, -1], [4, 2, -2, -1], [4, -2, -2, 1]]) / 16


def make_dct_matrix(size: int) -> Array:
    """Return the orthonormal DCT-II. For three channels its rows are brightness and two color differences."""
    waves = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)


def make_band_windows(size: int) -> Array:
    """Return (BAND_COUNT, size, size): each band's response at the frequencies of a DCT."""
    windows, lowpass = [], np.ones((size, size))
    for scale in range(SCALE_COUNT):
        columns = np.cos(np.pi / size * np.arange(size) * 2**scale / 2) ** 2
        rows = columns[:, None]
        parts = (rows * (1 - columns), (1 - rows) * columns, (1 - rows) * (1 - columns))
        windows += [lowpass * part for part in parts]
        lowpass = lowpass * rows * columns
    return np.array(windows[:-3] + [window + lowpass / 3 for window in windows[-3:]])


# Each band's fraction of the variance of white noise.
BAND_FRACTIONS = np.array([(1 / 4) ** (scale + 1) for scale in range(SCALE_COUNT)]).repeat(3)
BAND_FRACTIONS[-3:] *= 4 / 3


def compute_neighbor_correlation(variances: Array) -> float:
    """Return the correlation between adjacent pixels of noise with this mean power in each band."""
    # The finest bands hold the power of the differences between adjacent pixels.
    return float(1 - (variances[:3] @ [1, 1, 2]) / 4 / (variances @ BAND_FRACTIONS))


def filter_bands(plane: Array, gains: Array) -> Array:
    """Return a float32 plane with each band multiplied by its gain. Borders are mirrored."""
    if (gains == gains[0]).all():
        return plane * np.float32(gains[0])
    filtered = np.zeros(plane.shape, np.float32)
    for scale, scale_gains in enumerate(gains.reshape(SCALE_COUNT, 3)):
        is_last = scale == SCALE_COUNT - 1
        stencil = scale_gains @ _DETAILS + is_last * scale_gains.mean() * _LOWPASS
        apply_stencil(plane, 2**scale, stencil.tolist(), filtered)
        if not is_last:
            plane = _apply_lowpass(plane, scale)
    return filtered


def compute_local_mean(plane: Array) -> Array:
    """Return the weighted mean of 7 x 7 pixels of a float32 plane: the brightness that sets the noise."""
    return _apply_lowpass(_apply_lowpass(plane, 0), 1)


def _apply_lowpass(plane: Array, scale: int) -> Array:
    lowpass = np.zeros(plane.shape, np.float32)
    apply_stencil(plane, 2**scale, _LOWPASS.tolist(), lowpass)
    return lowpass
