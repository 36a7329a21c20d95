"""Continuous tone as a discrete field whose labels are grey levels, which every method can solve."""

import math
import time

import numpy as np
from msgspec import structs

from mrfcli.errors import InputError, UsageError
from mrfcli.fitting.tone import Tone
from mrfcli.model.arrays import Array, label_dtype
from mrfcli.model.field import MAX_LABELS, Field
from mrfcli.model.grid import Grid
from mrfcli.model.pixels import cast_like
from mrfcli.model.unary import FORBIDDEN, Unary
from mrfcli.solvers.base import Solution
from mrfcli.solvers.driver import History, observing
from mrfcli.solvers.settings import Inference
from mrfcli.solvers.solve import solve
from mrfcli.spec.schema import Spec
from mrfcli.terms.pairwise import Distance, Pairwise, Table

_USUAL_LEVELS = 256
_MOST_ROWS = 1 << 14  # of the cost table; an image with more distinct values is looked up to this precision


def solve_over_levels(tone: Tone, spec: Spec, probabilities: bool) -> Solution:
    """Solve each channel alone. The solution's labels are (*shape, C) values in the image's type."""
    started, scene, pairwise = time.perf_counter(), tone.scene, spec.pairwise
    assert pairwise is not None
    channels = scene.image.shape[-1]
    if channels > 1 and getattr(pairwise, "chroma", None) is not None:
        raise UsageError("over levels each channel is solved alone, so pairwise.chroma must be null")
    levels = levels_of(
        tone, len(pairwise.table) if isinstance(pairwise, Table) and spec.labels == "auto" else spec.labels
    )
    if probabilities and (size := scene.image.size * len(levels) >> 18) > spec.inference.max_memory:
        raise InputError(
            f"probabilities of {len(levels)} levels take {size:,} MiB; raise --max-memory or set fewer labels"
        )
    grid, penalty = pairwise.grid(scene), pairwise.penalty(levels)
    guess = _convex_guess(tone, pairwise, grid, spec.inference)
    image, parts = np.empty(scene.image.shape, scene.image.dtype), []
    for channel in range(channels):
        field = Field(grid, _unary(tone, levels, channel), penalty)
        start = None if guess is None else _nearest(levels, guess[..., channel])
        part = solve(field, spec.inference, probabilities=probabilities, start=start, levels=levels)
        if part.mean is None:
            image[..., channel] = cast_like(levels, image.dtype)[part.labels]
        else:
            image[..., channel] = cast_like(part.mean, image.dtype)
            part.energy = field.energy(_nearest(levels, image[..., channel]))
        parts.append(part)
    solution = parts[0] if channels == 1 else _joined(parts)
    solution.details["levels"] = levels.tolist()
    if spec.labels == "auto" and np.diff(levels).max(initial=0) > max(
        2 * tone.noise, image.dtype.kind != "f"
    ):
        solution.details["warnings"] = ["the levels are coarser than the noise; --method auto needs none"]
    return structs.replace(solution, labels=image, mean=None, seconds=time.perf_counter() - started)


def levels_of(tone: Tone, labels: int | list[int | float] | str) -> Array:
    """(K,) float64: the values that the labels stand for."""
    dtype, (low, high) = tone.scene.image.dtype, tone.limits
    if isinstance(labels, list):
        levels = np.array(labels, np.float64)
        if dtype.kind != "f" and (cast_like(levels, dtype) != levels).any():
            raise InputError(f"labels holds values that a {dtype} image cannot")
        if (np.diff(levels) <= 0).any():
            raise UsageError("for continuous tone, labels must list its values in rising order")
        return levels
    if dtype == np.uint8 and labels in ("auto", _USUAL_LEVELS):
        return np.arange(256.0)
    wanted = min(max(_USUAL_LEVELS, math.ceil(2 * (high - low) / tone.unit)), MAX_LABELS)
    count = labels if isinstance(labels, int) else wanted
    if dtype.kind != "f" and isinstance(labels, str):
        # An even step keeps a linear or convex penalty so, and with it the fast messages and exact cuts.
        step = max(1, math.ceil((high - low) / (count - 1)))
        return np.arange(low, high + 1, step)
    levels = np.linspace(low, high, count if low < high else 1)
    return levels if dtype.kind == "f" else np.unique(np.rint(levels))


def _unary(tone: Tone, levels: Array, channel: int) -> Unary:
    seen, (low, high) = tone.scene.image[..., channel], tone.limits
    seen = np.clip(np.nan_to_num(seen.astype(np.float64)), low, high)
    if tone.scene.image.dtype.kind != "f" and high - low < _MOST_ROWS:
        values, index = np.arange(low, high + 1), seen - low
    elif seen.size <= _MOST_ROWS:
        values, index = seen.ravel(), np.arange(float(seen.size)).reshape(seen.shape)
    else:
        values = np.linspace(low, high, _MOST_ROWS)
        index = np.rint((seen - low) * ((_MOST_ROWS - 1) / (high - low or 1)))
    costs = np.minimum(tone.term.cost(values[:, None], levels, channel), FORBIDDEN)
    unary = Unary(costs, np.ascontiguousarray(index, label_dtype(len(values))))
    if tone.trusted is not None:
        unary = unary.without_data(~tone.trusted[..., channel % tone.trusted.shape[-1]])
    return unary if tone.held is None else unary.fixing(tone.held, _nearest(levels, seen))


def _convex_guess(tone: Tone, pairwise: Pairwise, grid: Grid, settings: Inference) -> Array | None:
    """The optimum without truncation. Moves and samplers then have only a short way to go."""
    if not isinstance(pairwise, Distance) or pairwise.alpha == "auto" or pairwise.alpha <= 0:
        return None
    with observing(None):
        relaxed = Inference(iterations=50, tolerance=1e-5, max_memory=settings.max_memory)
        return solve(tone.convex_model(pairwise, grid), relaxed).labels


def _nearest(levels: Array, values: Array) -> Array:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values).astype(label_dtype(len(levels)))


def _joined(parts: list[Solution]) -> Solution:
    """The channels' solutions as one, whose log lists each channel's iterations in turn."""
    log, elapsed = [], 0.0
    for channel, part in enumerate(parts):
        log += [row | {"seconds": row["seconds"] + elapsed, "channel": channel} for row in part.history.log]
        elapsed += part.seconds
    bounds = [part.history.lower_bound for part in parts if part.history.lower_bound is not None]
    stop = "; ".join(sorted({part.history.stop for part in parts}))
    marginals = [part.probabilities for part in parts if part.probabilities is not None]
    return structs.replace(
        parts[0],
        energy=sum(part.energy for part in parts),
        history=History(log, stop, sum(bounds) if len(bounds) == len(parts) else None),
        probabilities=np.stack(marginals, axis=-2) if marginals else None,
        details={"channels": [part.details for part in parts]},
    )
