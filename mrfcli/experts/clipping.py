"""Undoes the bias that clipping gives the mean of Gaussian noise (Foi 2009)."""

import math

import numpy as np

from mrfcli.model.arrays import Array

# The mean of unit noise that is clipped at 0, for true values from 0 to where clipping no longer shows.
_TRUE_VALUES = np.linspace(0, 3.5, 57)
_CLIPPED_MEANS = np.array(
    [t * math.erfc(-t / math.sqrt(2)) / 2 + math.exp(-t * t / 2) / math.sqrt(math.tau) for t in _TRUE_VALUES]
)


def remove_clipping_bias(values: Array, limits: tuple[float, float], sigma: float) -> None:
    """Move denoised `values` towards the `limits` at which noise of `sigma` was clipped, in place."""
    for limit, scale in zip(limits, (sigma, -sigma)):
        threshold = limit + scale * _CLIPPED_MEANS[-1]
        is_near = values < threshold if scale > 0 else values > threshold
        values[is_near] = limit + scale * np.interp(
            (values[is_near] - limit) / scale, _CLIPPED_MEANS, _TRUE_VALUES
        )
