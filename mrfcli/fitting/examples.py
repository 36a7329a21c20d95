"""Fits a prior to label images by pseudo-likelihood, and a noise model to images whose truth is known."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from mrfcli.errors import InputError
from mrfcli.fitting.pseudo_likelihood import likeliest_alpha, neighbour_votes
from mrfcli.model.arrays import Array
from mrfcli.model.grid import Grid
from mrfcli.terms.numeric import rounded
from mrfcli.terms.pairwise import Pairwise, Table

MOST_ALPHA = 10.0
MOST_TABLE_LABELS = 32
_VOTES = 1 << 19  # sampled pixels times labels
_RIDGE = 1.0  # a standard normal prior around the Potts fit, for pairs of labels that never meet


def fitted_prior(
    pairwise: Pairwise, truths: Sequence[tuple[Grid, Array]], levels: Array, table: bool
) -> Pairwise:
    """`pairwise` with its alpha or, if `table`, a whole table under which the labels are likeliest."""
    count, pixels = len(levels), sum(grid.size for grid, _ in truths)
    if table and count > MOST_TABLE_LABELS:
        raise InputError(f"a table is learned for up to {MOST_TABLE_LABELS} labels, and there are {count}")
    most = max(_VOTES // count, 1 << 12)
    samples = [
        neighbour_votes(grid, labels, count, most * grid.size // pixels + 1) for grid, labels in truths
    ]
    own, votes = (np.concatenate(part) for part in zip(*samples))
    if not votes.any():
        raise InputError("no two labelled pixels are neighbours, so there is no smoothness to learn")
    potential = 1 - np.eye(count) if table else pairwise.potential(levels)
    limit = MOST_ALPHA / (np.abs(potential[potential != 0]).min(initial=np.inf) if potential.any() else 1)
    alpha = likeliest_alpha(own, votes @ potential, -limit, limit)
    if not table:
        return structs.replace(pairwise, alpha=rounded(alpha))
    rows = np.round(likeliest_table(own, votes, alpha), 4).tolist()
    return Table(alpha=1.0, neighbors=pairwise.neighbors, edge_aware=pairwise.edge_aware, table=rows)


def likeliest_table(own: Array, votes: Array, alpha: float) -> Array:
    """The symmetric (K, K) V with zero diagonal for which p(k) ~ exp(-votes @ V) best predicts `own`."""
    count = own.shape[1]
    # Most pixels have one of a few neighbourhoods, so equal ones are merged by a random projection.
    keys = votes @ np.random.default_rng(0).random((count,))
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    seen = np.stack([np.bincount(group, column) for column in own.T], axis=1)
    votes, sizes = votes[first], seen.sum(axis=1, keepdims=True)
    above, below = np.triu_indices(count, 1)
    spread = np.zeros((count, count, len(above)))  # from the free entries to the whole table
    spread[above, below, range(len(above))] = spread[below, above, range(len(above))] = 1
    flat = spread.reshape(count * count, -1)

    def assess(free: Array) -> tuple[float, Array]:
        scores = -votes @ (spread @ free)
        scores -= np.logaddexp.reduce(scores, axis=1, keepdims=True)
        return float(_RIDGE * ((free - alpha) ** 2).sum() / 2 - (seen * scores).sum()), np.exp(scores)

    free = np.full(len(above), alpha)
    loss, chances = assess(free)
    for _ in range(50):  # Newton's method, halving any step that does not help
        slope = (votes.T @ (seen - sizes * chances)).ravel() @ flat + _RIDGE * (free - alpha)
        expected = (votes[:, :, None] * chances[:, None]).reshape(len(votes), -1) @ flat
        curvature = _RIDGE * np.eye(len(free)) - expected.T @ (sizes * expected)
        for label, part in enumerate(spread):
            curvature += part.T @ (votes.T @ (votes * sizes * chances[:, label, None])) @ part
        step = np.linalg.solve(curvature, slope)
        while (trial := assess(free - step))[0] > loss and np.abs(step).max() > 1e-6:
            step /= 2
        free, (loss, chances) = free - step, trial
        if np.abs(step).max(initial=0) < 1e-5:
            break
    return spread @ free
