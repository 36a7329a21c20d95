"""Whether Markov chains have mixed."""

import numpy as np

from mrfcli.model.arrays import Array


def split_r_hat(traces: Array) -> float | None:
    """Gelman and Rubin's ratio over the halves of (chains, draws); near 1 when they agree.

    None if there are too few draws, or if the chains never moved.
    """
    length = traces.shape[1] // 2
    if length < 2:
        return None
    halves = np.concatenate([traces[:, :length], traces[:, -length:]])
    within = halves.var(axis=1, ddof=1).mean()
    if not np.ptp(halves, axis=1).any():
        return None
    return float(np.sqrt((length - 1) / length + halves.mean(axis=1).var(ddof=1) / within))
