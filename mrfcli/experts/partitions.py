"""Cuts an image into the tiles, and a volume into the slabs of slices, that are restored at once."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from mrfcli.experts.prior import PERIOD
from mrfcli.model.bands import compute_neighbor_correlation
from mrfcli.solvers.tiles import Tile
from mrfcli.terms.profile import STACK_DEPTH, NoiseShape

# Pixels further apart than this change each other by well under a hundredth of the noise level.
TILE_MARGIN = 80
_MAX_ISOTROPIC_SPACING = 1.6  # the ratio of the longest to the shortest side of a voxel
_MIN_ISOTROPIC_SIZE = 16
_MAX_CORRELATION_DIFFERENCE = 0.2  # between the noise across slices and within them


class Partition(NamedTuple):
    """Slabs that cover a stack once, across one of its three axes."""

    axis: int
    slabs: list[slice]


def plan_partitions(
    shape: tuple[int, ...], spacing: tuple[float, ...] | None, noise: NoiseShape, is_fast: bool
) -> list[Partition]:
    """Return the partitions of a (Z, H, W) stack whose results are averaged.

    Slab boundaries move from one partition to the next. A volume whose voxels and noise are alike along all
    axes is cut across each of them.
    """
    if shape[0] <= STACK_DEPTH:
        return [Partition(0, [slice(0, shape[0])])]
    variances = np.square(noise.slice_spectrum or [1.0] * STACK_DEPTH)
    across = float(variances @ np.cos(np.pi * (np.arange(STACK_DEPTH) + 0.5) / STACK_DEPTH) / variances.sum())
    is_isotropic = (
        min(shape) >= _MIN_ISOTROPIC_SIZE
        and (spacing is None or max(spacing) <= _MAX_ISOTROPIC_SPACING * min(spacing))
        and abs(across - compute_neighbor_correlation(np.square(noise.spectrum[0])))
        <= _MAX_CORRELATION_DIFFERENCE
    )
    stride = (2 if is_isotropic else 1) * (2 if is_fast else 1)
    return [
        Partition(axis, _cut_slabs(shape[axis], offset))
        for axis in range(3 if is_isotropic else 1)
        for offset in range(0, STACK_DEPTH, stride)
    ]


def _cut_slabs(length: int, offset: int) -> list[slice]:
    ends = sorted({0, *range(offset, length, STACK_DEPTH), length})
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def plan_tiles(shape: tuple[int, ...], max_pixels: float) -> list[Tile]:
    """Return the fewest tiles of a plane that have at most about `max_pixels`, with their margins."""
    counts = [1, 1]

    def measure_side(axis: int) -> float:
        return min(shape[axis], shape[axis] / counts[axis] + min(counts[axis] - 1, 2) * TILE_MARGIN) + PERIOD

    while measure_side(0) * measure_side(1) > max_pixels:
        axis = int(shape[1] / counts[1] > shape[0] / counts[0])
        if shape[axis] / counts[axis] <= 3 * TILE_MARGIN:
            break
        counts[axis] += 1
    axes = []
    for size, count in zip(shape, counts):
        ends = [min(math.ceil(size * index / count / PERIOD) * PERIOD, size) for index in range(count + 1)]
        spans = []
        for first, last in itertools.pairwise(ends):
            low = max(first - TILE_MARGIN, 0)
            spans.append(
                (
                    slice(low, min(last + TILE_MARGIN, size)),
                    slice(first, last),
                    slice(first - low, last - low),
                )
            )
        axes.append(spans)
    return [Tile(*zip(*parts)) for parts in itertools.product(*axes)]
