"""Edge weights that fall where a guide image has contrast."""

import numpy as np

from mrfcli.errors import InputError
from mrfcli.model.arrays import Array
from mrfcli.model.grid import Grid
from mrfcli.threads import run_each

# What is left of a tie across the sharpest edge, so that specks in the guide do not become regions.
FLOOR = 0.02
_SAMPLES = 1 << 16


def edge_aware(grid: Grid, guide: Array, floor: float = FLOOR, mean_square: float | None = None) -> Grid:
    """Scale each edge by floor + (1 - floor) exp(-d^2 / (2 mean d^2)), as Boykov and Jolly (2001) do.

    d is the distance between the edge's two pixels in `guide`, (*shape, C) of any type. The guide's units do
    not matter, and an edge at a pixel that is not finite keeps its full weight. For a tile, `mean_square`
    is the whole image's mean d^2, from `compute_mean_square`.
    """
    if guide.shape[:-1] != grid.shape:
        raise InputError(f"the guide has shape {guide.shape[:-1]}, but the image has shape {grid.shape}")
    planes = _planes(guide)
    directions = range(len(grid.offsets))
    squares = np.zeros((len(directions), *grid.shape), np.float32)

    def measure(direction: int) -> Array:
        here, there = grid.ends(direction)
        total = squares[direction][here]
        with np.errstate(invalid="ignore", over="ignore"):
            for plane in planes:
                difference = plane[here] - plane[there]
                total += np.square(difference, out=difference)
        # An odd stride, so that the sample does not fall on the same few columns.
        picks = np.unravel_index(np.arange(0, total.size, total.size // _SAMPLES | 1), total.shape)
        sample = total[picks]
        return sample if grid.mask is None else sample[grid.mask[here][picks] & grid.mask[there][picks]]

    samples = run_each(measure, directions, squares.size * len(planes))
    rate = np.float32(-0.5 / (mean_square or compute_mean_square(np.concatenate([np.zeros(0), *samples]))))

    def weigh(values: Array) -> None:
        if guide.dtype.kind == "f":
            values[~np.isfinite(values)] = 0
        with np.errstate(over="ignore"):
            values *= rate
        np.exp(np.maximum(values, -30, out=values), out=values)
        values *= 1 - floor
        values += floor

    run_each(weigh, list(squares), 2 * squares.size)
    return grid.modulated(squares)


def _planes(guide: Array) -> Array:
    """(C, *shape) float32, scaled so that squares of differences neither overflow nor vanish."""
    planes = np.moveaxis(guide, -1, 0)
    if guide.dtype.kind == "f":
        peak = np.abs(planes).max(where=np.isfinite(planes), initial=0)
        if peak and not 1e-6 < float(peak) < 1e12:
            planes = planes / peak
    return np.ascontiguousarray(planes, np.float32)


def compute_mean_square(squares: Array) -> float:
    """The mean, with the few largest held down so that a hot pixel cannot hide every real edge."""
    squares = squares[np.isfinite(squares)]
    positive = squares[squares > 0]
    if not positive.size:
        return 1e-30
    rank = int(0.99 * (positive.size - 1))
    return max(float(np.minimum(positive, np.partition(positive, rank)[rank]).sum()) / squares.size, 1e-30)
