"""Tells whether an image is two-valued, a map of labels, or continuous tone."""

from functools import reduce

import numpy as np

from mrfcli.fitting.flips import consensus, estimate_flip_rate, rings
from mrfcli.fitting.mosaic import mosaic, patches
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.pixels import centred_sums, nominal_range
from mrfcli.model.values import Values, nearest_values
lazy from mrfcli.fitting.dither import has_dither_spectrum

MAX_INSTANCE_IDS = 1 << 16
_BLOCK = 8  # JPEG's
_FORWARD_NEIGHBORS = {8: (4, 6), 4: (2,)}  # by ring size: the indices of the right and the lower neighbor
_MAX_DITHER_LEVELS, _MAX_DITHER_COLORS = 32, 256
_MANY_REGIONS = 16
_MIN_FLAT_FRACTION = 0.3


def is_label_map(values: Values, valid_mask: Mask | None) -> bool:
    """Return whether the values are labels, which form flat regions and have no order.

    The levels of a dim picture form no regions. Those of a posterized picture border on the next level,
    and the colors of a palette photograph change often and by little.
    """
    value_count = len(values.table)
    if value_count <= 2 or (value_count <= 8 and values.index.size <= 1024):
        return True
    center, ring = rings(values.index, valid_mask)
    if value_count <= 4:
        return not _is_photon_count(values, center, ring, valid_mask)
    if not _has_regions(center, ring, value_count):
        return False
    pairs = np.concatenate(
        [np.stack([center, ring[index]]) for index in _FORWARD_NEIGHBORS[len(ring)]], axis=1
    )
    first, second = pairs[:, pairs[0] != pairs[1]].astype(np.int32)
    if value_count <= 8 or not len(first):
        return True
    if np.count_nonzero(np.abs(first - second) == 1) > 0.6 * len(first):
        return False
    # A boundary, unlike a speck, has several pixels of each value around it.
    support = [(ring == side.reshape(-1, 1, len(center))).sum(axis=1).ravel() for side in pairs]
    if np.mean((pairs[0] != pairs[1]) & ((np.minimum(*support) >= 2) | (values.table.shape[1] > 1))) < 0.15:
        return True
    colors = values.table.astype(np.float64)
    shuffled = np.random.default_rng(0).permutation(center)
    chance_distance = np.abs(colors[center] - colors[shuffled]).sum(axis=-1).mean()
    return bool(np.abs(colors[first] - colors[second]).sum(axis=-1).mean() > 0.5 * chance_distance)


def is_dithered(values: Values, valid_mask: Mask | None) -> bool:
    """Return whether the image is a picture dithered to a palette that spans most of its type's range.

    A raw color mosaic has a similar spectrum, but has many gray levels or is dim.
    """
    table = values.table
    if len(table) > (_MAX_DITHER_LEVELS if np.all(table == table[:, :1]) else _MAX_DITHER_COLORS):
        return False
    low, high = nominal_range(table)
    return float(table.max()) - float(table.min()) > (high - low) / 2 and has_dither_spectrum(
        values, valid_mask
    )


def has_flat_areas(image: Array) -> bool:
    """Return whether many pixels equal their neighbor: a quick test that photographs fail."""
    rows = image.reshape(-1, *image.shape[-2:])[:: image[..., 0].size >> 15 | 1]
    return rows.shape[1] > 1 and bool((rows[:, 1:] == rows[:, :-1]).all(axis=-1).mean() > _MIN_FLAT_FRACTION)


def _has_regions(center: Array, ring: Array, value_count: int) -> bool:
    """Return whether most values fill flat regions, unlike the shades of noise or of antialiased edges."""
    majority, votes = consensus(ring)
    is_flat = votes >= 0.75 * len(ring)
    occurrences = np.bincount(center, minlength=value_count)
    has_region = np.bincount(majority[is_flat], minlength=value_count) > 0.05 * occurrences
    is_counted = occurrences > 0
    if np.count_nonzero(has_region) >= _MANY_REGIONS:
        # Labels whose regions lie outside the sample occur in it only as specks within other regions.
        is_counted &= has_region | (np.bincount(center[is_flat], minlength=value_count) < 0.3 * occurrences)
    return bool(is_counted.any() and has_region[is_counted].mean() >= 0.6)


def _is_photon_count(values: Values, center: Array, ring: Array, valid_mask: Mask | None) -> bool:
    """Return whether the top value is the tail of a distribution: scattered, and too rare for flip noise."""
    top = len(values.table) - 1
    steps = np.diff(values.table.astype(np.float64), axis=0)
    if not (len(center) and np.allclose(steps, steps[0]) and np.ptp(steps) < 1e-6):
        return False
    is_top, is_next = center == top, center == top - 1
    is_scattered = np.count_nonzero((ring[:, is_top] == top).any(axis=0)) <= 0.3 * np.count_nonzero(is_top)
    flips_per_label = estimate_flip_rate(values.index, valid_mask) * len(center) / top
    is_next_scattered = (ring[:, is_next] == top - 1).sum() < 0.4 * len(ring) * np.count_nonzero(is_next)
    return bool(is_scattered and is_next_scattered and np.count_nonzero(is_top) < 0.25 * flips_per_label)


def two_values_under_ringing(image: Array, where: Mask | None) -> Values | None:
    """A two-valued picture as it was before lossy compression; None if it has true intermediate tones."""
    windows = patches(image.shape[:-1], where, 1 << 18)
    pixels = mosaic(image, windows).reshape(-1, image.shape[-1])
    if where is not None:
        pixels = pixels[mosaic(where, windows).ravel()]
    brightness = pixels.mean(axis=1, dtype=np.float32)
    if not len(pixels) or np.ptp(brightness) < 64:
        return None
    bright = brightness > (brightness.min() + brightness.max()) / 2
    table = np.array([[_commonest(channel) for channel in pixels[side].T] for side in (~bright, bright)])
    misfit = np.abs(pixels - table[bright.astype(np.intp)]).max(axis=1) / np.ptp(table, axis=0).max()
    rarer = min(np.count_nonzero(bright), np.count_nonzero(~bright))
    if np.count_nonzero(misfit > 1 / 3) > 0.02 * rarer:
        return None
    values = nearest_values(image, table.astype(image.dtype))
    return None if _has_pale_marks(image, values, where) else values


def is_mostly_extreme(image: Array) -> bool:
    """A quick sign that 8-bit pixels may have been black and white before some earlier compression."""
    sample = image[(slice(None, None, 7),) * (image.ndim - 1)]
    return image.dtype == np.uint8 and bool(np.mean((sample == 0) | (sample == 255)) > 0.3)


def _has_pale_marks(image: Array, values: Values, where: Mask | None) -> bool:
    """Whether shading, pencil or a stamp would be lost. Ringing stays near edges, and nearly averages out."""
    nearest = values.image(values.index)
    misfit = np.maximum(image, nearest) - np.minimum(image, nearest)
    misfit = reduce(np.maximum, np.moveaxis(misfit, -1, 0)) * (True if where is None else where)
    sums, areas, bright = misfit, np.ones((1,) * misfit.ndim), values.index
    for axis, size in enumerate(misfit.shape):
        starts = np.arange(0, size, _BLOCK)
        sums, bright = (np.add.reduceat(each, starts, axis, np.float32) for each in (sums, bright))
        areas = areas * np.expand_dims(np.diff(starts, append=size), tuple(range(1, misfit.ndim - axis)))
    shades, around = sums / areas / float(np.ptp(values.table, axis=0).max()), (3,) * misfit.ndim
    is_quiet = ~(centred_sums(bright > 0, around) & centred_sums(bright < areas, around))
    return bool(np.count_nonzero(shades > np.where(is_quiet, 0.025, 0.14)) > 2)


def _commonest(channel: Array) -> float:
    levels, counts = np.unique(channel, return_counts=True)
    return float(levels[counts.argmax()])
