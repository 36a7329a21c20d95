"""Finds the best strength of something when each trial is costly."""

from collections.abc import Callable
from functools import cache


def least_on_ladder(loss: Callable[[float], float], first: float, ratio: float, rungs: range) -> float:
    """Walk downhill from `first` by factors of `ratio`, then interpolate with a parabola.

    `rungs` are the powers of `ratio` at which the walk may stand.
    """
    at = cache(lambda rung: loss(first * ratio**rung))
    rung, stride = 0, 1 if at(1) < at(0) else -1
    # Ties are walked through downwards: too much smoothness wipes out everything, at any strength.
    while rung + stride in rungs and at(rung + stride) <= at(rung):
        if at(rung + stride) == at(rung) and (stride > 0 or at(rung) < at(1) or at(rung) == 0):
            break
        rung += stride
    below, here, above = at(rung - 1), at(rung), at(rung + 1)
    bend = below - 2 * here + above
    return first * ratio ** (rung + (min(max((below - above) / (2 * bend), -1), 1) if bend > 0 else 0))
