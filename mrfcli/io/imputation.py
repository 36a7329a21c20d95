"""Fills the no-data bands of partly valid pixels, so that a classifier sees only the valid bands."""

import numpy as np

from mrfcli.io.document import Array, Frame
from mrfcli.io.validity import get_valid_samples

_MAX_DONORS = 1024
_CHUNK_PIXELS = 1 << 12


def impute_missing_bands(frame: Frame) -> Array:
    """Return `frame.pixels` without the bands that have no data at all, and with the other gaps filled.

    A pixel takes its missing bands from the complete pixel that is nearest in its valid bands. Unlike a
    mean or a regression, this keeps the distribution of every class.
    """
    valid = get_valid_samples(frame)
    if valid is None or frame.channel_axis is None:
        return frame.pixels
    pixels, is_band_used = frame.pixels, valid.any(axis=tuple(range(len(frame.shape))))
    if is_band_used.any() and not is_band_used.all():
        pixels, valid = pixels[..., is_band_used], valid[..., is_band_used]
    is_complete = valid.all(axis=-1)
    is_partial = valid.any(axis=-1) & ~is_complete
    if not is_partial.any():
        return pixels
    rows, row_valid = pixels[is_partial], valid[is_partial]
    if is_complete.any():
        positions = np.flatnonzero(is_complete)
        positions = np.random.default_rng(0).choice(positions, min(len(positions), _MAX_DONORS), False)
        donors = pixels[np.unravel_index(positions, frame.shape)]
    else:
        donors = np.array([[np.median(band[mask]) for band, mask in zip(rows.T, row_valid.T)]], rows.dtype)
    mean, scale = donors.mean(axis=0, dtype=np.float64), donors.std(axis=0, dtype=np.float64) + 1e-30
    standardized = np.nan_to_num((donors - mean) / scale)
    for start in range(0, len(rows), _CHUNK_PIXELS):
        chunk, mask = rows[start : start + _CHUNK_PIXELS], row_valid[start : start + _CHUNK_PIXELS]
        values = (np.where(mask, chunk, mean) - mean) / scale
        distances = mask @ (standardized**2).T - 2 * values @ standardized.T
        np.copyto(chunk, donors[distances.argmin(axis=1)], where=~mask)
    pixels = pixels.copy()
    pixels[is_partial] = rows
    return pixels
