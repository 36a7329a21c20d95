"""Besag's pseudo-likelihood: the smoothness under which each pixel is best predicted by its neighbours."""

import numpy as np

from mrfcli.model.arrays import Array
from mrfcli.model.grid import Grid


def neighbour_votes(grid: Grid, labels: Array, count: int, most: int = 1 << 15) -> tuple[Array, Array]:
    """For up to `most` pixels spread over the grid: their own labels, and their neighbours' weighted sum.

    `labels` is (*shape) whole numbers or (*shape, K) probabilities. Both results are (M, K).
    """
    inside = None if grid.mask is None else grid.mask.ravel()
    total = grid.size if inside is None else np.count_nonzero(inside)
    pixels = (
        np.arange(total) if total <= most else np.sort(np.arange(most) * 0.6180339887 % 1 * total).astype(int)
    )
    pixels = pixels if inside is None else np.flatnonzero(inside)[pixels]
    places = np.array(np.unravel_index(pixels, grid.volume_shape))
    flat = labels.reshape(grid.size, -1)

    def shares(at: Array) -> Array:
        return (
            flat[at] if labels.ndim > len(grid.shape) else (flat[at] == np.arange(count)).astype(np.float32)
        )

    votes = np.zeros((len(pixels), count))
    for direction, offset in enumerate(grid.offsets):
        for sign in (1, -1):
            beside = places + sign * offset[:, None]
            others = np.ravel_multi_index(tuple(beside), grid.volume_shape, mode="clip")
            weights = grid.strengths[direction] * (
                (beside >= 0).all(0) & (grid.volume_shape > beside.T).all(1)
            )
            if inside is not None:
                weights *= inside[others]
            if grid.modulation is not None:
                weights *= grid.modulation[direction].ravel()[pixels if sign > 0 else others]
            votes += weights[:, None] * shares(others)
    return shares(pixels).astype(float), votes


def likeliest_alpha(own: Array, exposure: Array, low: float = 0.0, high: float = 10.0) -> float:
    """The alpha at which p(k) ~ exp(-alpha * exposure[k]) best predicts `own`. Both are (M, K).

    `exposure` is the votes times V; for Potts, the negated votes will do.
    """
    exposure = np.ascontiguousarray(exposure.T)
    exposure -= exposure.min(axis=0)
    observed, alpha = (own.T * exposure).sum(), min(max(1 / (exposure.max(axis=0).mean() or 1), low), high)
    for _ in range(60):  # Newton's method, inside a shrinking bracket
        scores = -alpha * exposure
        chances = np.exp(scores - scores.max(axis=0))
        chances *= exposure / chances.sum(axis=0)
        expected = chances.sum(axis=0)
        slope, curvature = expected.sum() - observed, (chances * exposure).sum() - (expected**2).sum()
        low, high = (alpha, high) if slope > 0 else (low, alpha)
        proposal = alpha + slope / curvature if curvature > 1e-12 else np.inf
        previous, alpha = alpha, proposal if low <= proposal <= high else (low + high) / 2
        if abs(alpha - previous) <= 1e-5 * max(abs(alpha), 1e-3):
            break
    return float(alpha)


def potts_alpha(grid: Grid, labels: Array, count: int, most: int = 1 << 15, high: float = 10.0) -> float:
    """Potts alpha, from 0 to `high`, for (*shape) labels or (*shape, K) probabilities."""
    own, votes = neighbour_votes(grid, labels, count, most)
    return likeliest_alpha(own, -votes, 0.0, high) if len(own) else 0.0
