"""Estimates, from a noisy label image alone, the fraction of pixels that were flipped."""

import numpy as np

from mrfcli.fitting.mosaic import patches
from mrfcli.model.arrays import Array, Mask

MIN_RATE = 0.01  # any lower, and an ordinary alpha could not remove a lone speck
_SAMPLE = 1 << 18
_MIN_FLAT_PIXELS = 50
_MAX_CONTEXT_LABELS = 8
_MAX_DITHER_RATIO = 0.5  # of the flip rate's bound from contexts to its estimate from flat regions


def rings(labels: Array, where: Mask | None) -> tuple[Array, Array]:
    """For a sample of pixels, their (M,) labels and the (R, M) labels of those around them in a plane."""
    windows = patches(labels.shape, where, _SAMPLE)
    stack = np.stack([labels[window] for window in windows])
    usable = None if where is None else np.stack([where[window] for window in windows])
    plane = sorted(
        range(1, stack.ndim), key=lambda axis: (stack.shape[axis] >= 3, labels.shape[axis - 1], axis)
    )[-2:]
    is_line = stack.shape[plane[0]] < 3
    steps = [(0, x) for x in range(5)] if is_line else [(y, x) for y in range(3) for x in range(3)]

    def shifted(array: Array) -> Array:
        array = np.moveaxis(array, plane, (-2, -1))
        height, width = (max(0, size - reach) for size, reach in zip(array.shape[-2:], steps[-1]))
        return np.stack([array[..., y : y + height, x : x + width] for y, x in steps]).reshape(len(steps), -1)

    around = shifted(stack)
    if usable is not None:
        around = around[:, shifted(usable).all(axis=0)]
    middle = len(steps) // 2
    return around[middle], np.delete(around, middle, axis=0)


def consensus(ring: Array) -> tuple[Array, Array]:
    """The label that most of each ring has, where one has a clear majority, and how many have it."""
    first, second = ring[0], ring[len(ring) // 2]
    votes = [(ring == label).sum(axis=0, dtype=np.uint8) for label in (first, second)]
    # Arithmetic rather than `where`, which is slow on noise.
    return first + (second - first) * (votes[1] > votes[0]), np.maximum(*votes)


def clip_flip_rate(rate: float, label_count: int) -> float:
    """Return `rate` within the limits that the flip model can use, to 3 significant digits."""
    return float(f"{min(max(rate, MIN_RATE), 0.9 * (1 - 1 / max(label_count, 2))):.3g}")


def estimate_flip_rate(labels: Array, valid_mask: Mask | None, *, detect_dither: bool = False) -> float:
    """Return the fraction of pixels that differ from a ring of neighbors that agree with each other.

    Args:
        detect_dither: do not count a dither pattern as noise. This takes a second pass over the sample.
    """
    center, ring = rings(labels, valid_mask)
    majority, votes = consensus(ring)
    rate = _estimate_rate_in_flat_regions(center, majority, votes, len(ring))
    if not detect_dither:
        return rate
    upper_bound, context_rate = _estimate_rate_in_best_contexts(center, ring, majority)
    return context_rate if upper_bound < _MAX_DITHER_RATIO * rate else rate


def _estimate_rate_in_flat_regions(center: Array, majority: Array, votes: Array, ring_size: int) -> float:
    for min_votes in range(ring_size, ring_size // 2, -1):
        is_flat = votes >= min_votes
        if np.count_nonzero(is_flat) >= min(_MIN_FLAT_PIXELS, len(center) / 4):
            break
    return float(np.count_nonzero(is_flat & (center != majority)) + 0.2) / int(np.count_nonzero(is_flat) + 2)


def _estimate_rate_in_best_contexts(center: Array, ring: Array, majority: Array) -> tuple[float, float]:
    """Return an upper confidence bound on the flip rate, and a point estimate.

    A label's context is the subset of the ring that has the label. Independent flips make a pixel differ
    from the label with at least their rate in every context, whereas a dither has contexts that determine
    the pixel. Labels are weighted by the area that they dominate, as in flat regions, so that noise which
    spares one label is not taken for a dither.
    """
    areas = np.bincount(majority)
    labels = np.argsort(-areas, kind="stable")[:_MAX_CONTEXT_LABELS]
    estimates = []
    for label in labels.tolist():
        contexts = np.packbits(ring == label, axis=0, bitorder="little")[0]
        totals = np.bincount(contexts, minlength=1)
        errors = np.bincount(contexts[center != label], minlength=len(totals))
        bounds = (errors + 3 * np.sqrt(errors) + 5) / np.maximum(totals, 1)
        best = bounds.argmin()
        estimates.append((min(bounds[best], 1), int(errors[best]) / max(int(totals[best]), 1)))
    if not estimates:
        return 1.0, 1.0
    upper_bound, rate = np.average(estimates, axis=0, weights=areas[labels]).tolist()
    return upper_bound, rate
