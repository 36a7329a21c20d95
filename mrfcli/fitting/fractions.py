"""Partial volumes: how much of each class every pixel holds."""

import numpy as np

from mrfcli.fitting.evidence import Evidence
from mrfcli.fitting.gaussians import Gaussians
from mrfcli.fitting.texture import local_means
from mrfcli.model.arrays import Array

_PIECE = 1 << 16


def expected_fractions(classes: Gaussians, evidence: Evidence, probabilities: Array) -> Array:
    """(*shape, K) float32, given the (*shape, K) probabilities of each pixel's larger part.

    A blend is likely only where its smaller part lies nearby. By value alone, noise deep inside a class
    would pass for a mixture.
    """
    planes = np.moveaxis(probabilities, -1, 0)
    nearby = np.array([local_means(plane, 2).reshape(-1) for plane in planes])
    planes = planes.reshape(classes.count, -1)
    expected = np.zeros_like(nearby)
    for owner, chances in enumerate(planes):
        own = np.flatnonzero(classes.owners == owner)
        fractions = classes.fractions[own].astype(np.float32)
        partners = (fractions > 0) & (np.arange(classes.count) != owner)
        is_blend = partners.any(axis=1)[:, None]
        parts = Gaussians(
            np.arange(len(own)),
            np.ones(len(own)),
            classes.means[own],
            classes.covariances[own],
            np.eye(len(own)),
        )
        pure_weights = (classes.weights[own] / classes.weights[own].max()).astype(np.float32)[:, None]
        members = np.flatnonzero(chances > 1e-6)
        for first in range(0, len(members), _PIECE):
            places = members[first : first + _PIECE]
            costs = parts.standard_costs(evidence.observations.values.take(places, axis=1))
            if evidence.usable is not None:
                costs *= evidence.usable[places]
            present = nearby[:, places][partners.argmax(axis=1)]
            odds = np.where(is_blend, (2 * present) ** 2, pure_weights) * np.exp(
                np.maximum(costs.min(axis=0) - costs, -30)
            )
            expected[:, places] += np.einsum(
                "jk,jn->kn", fractions, odds * (chances[places] / odds.sum(axis=0))
            )
    return np.moveaxis(expected.clip(0, 1).reshape(-1, *evidence.grid.shape), 0, -1)
