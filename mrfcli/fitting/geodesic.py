"""How far pixels lie from a stroke when crossing an edge of the image counts as distance."""

import numpy as np

from mrfcli.kernels import paths
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.grid import Grid

FAR = 1e9
# Each sweep lets a path turn back twice. Paths that wind more than this say little about an object.
_SWEEPS = 3


def squared_steps(grid: Grid, planes: Array) -> Array:
    """(D, *shape) float32: the squared difference across each edge of `planes`, (C, *shape)."""
    squares = np.zeros((len(grid.offsets), *grid.shape), np.float32)
    for direction, total in enumerate(squares):
        here, there = grid.ends(direction)
        for plane in planes:
            total[here] += np.square(plane[here] - plane[there])
    return squares


def geodesic_distances(grid: Grid, lengths: Array, start: Array) -> Array:
    """(*shape) float32: the least of `start` at any pixel plus the length of a path from there.

    `lengths` is (D, *shape) float32, for the grid's edges. `start` is 0 at sources, and FAR elsewhere.
    """
    _, height, width = grid.volume_shape
    distances = np.array(start, np.float32, order="C")
    rows = distances.reshape(-1, width)
    for _ in range(_SWEEPS):
        paths.sweep(rows, height, grid.offsets, lengths.reshape(len(lengths), *rows.shape))
    return distances


def cut_off(region: Mask, sources: Mask) -> Mask:
    """The pixels of a region that no path within it, diagonal steps included, joins to a source."""
    padded = np.ascontiguousarray(np.pad(region, 1))
    steps = Grid.regular(padded.shape, 26).offsets[:, -region.ndim :] @ np.array(padded.strides)
    starts = np.flatnonzero(np.pad(sources & region, 1))
    stack = np.empty(np.count_nonzero(region), np.intp)
    stack[: len(starts)] = starts
    paths.flood(padded.reshape(-1).view(np.uint8), np.concatenate([steps, -steps]), stack, len(starts))
    return padded[(slice(1, -1),) * region.ndim]
