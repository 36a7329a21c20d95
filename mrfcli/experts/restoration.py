"""Restores one channel, or three colors, of a whole image or volume, block by block."""

import itertools
import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mrfcli.experts.blocks import Block, BlockNoise, restore_block
from mrfcli.experts.clipping import remove_clipping_bias
from mrfcli.experts.partitions import Partition, plan_tiles
from mrfcli.experts.prior import Prior
from mrfcli.model.arrays import Array, Mask, Window
from mrfcli.model.pixels import cast_like, spread
from mrfcli.solvers.driver import History
from mrfcli.solvers.tiles import Tile
from mrfcli.threads import run_each, threads_for

_BYTES_PER_VALUE = 32  # of a block, besides the prior's feature maps
_STRIP_VALUES = 1 << 16  # converted at a time, so that temporaries stay in the cache
_MIN_NANOSECONDS_PER_VALUE = 200


class Stacks(NamedTuple):
    """Views (colors, Z, H, W). A mask that would select everything, or for `held` nothing, is None.

    Attributes:
        valid: which values are data.
        inside: which are to be restored.
        held: which are to be kept.
        limits: the range of the output.
    """

    values: Array
    valid: Mask | None
    inside: Mask | None
    held: Mask | None
    output: Array
    limits: tuple[float, float]


class Restoration:
    """Writes the data plus the mean, over the partitions, of each one's change.

    Attributes:
        tile_count: the most tiles that a slab was cut into.
    """

    def __init__(
        self, stacks: Stacks, noise: BlockNoise, prior: Prior, partitions: list[Partition], iterations: int
    ) -> None:
        self.stacks, self.noise, self.prior = stacks, noise, prior
        self.partitions, self.iterations, self.tile_count = partitions, iterations, 1
        self.values, self.valid = stacks.values, stacks.valid
        # With one partition, each block's result is final and is written at once.
        self.change: Array | None = None
        if len(partitions) > 1:
            self.change = np.zeros(stacks.values.shape, np.float32)
            if stacks.valid is not None:
                self._fill_empty_slices(stacks.valid, self.change)

    def _fill_empty_slices(self, valid: Mask, change: Array) -> None:
        """Interpolate the slices that have no data, as a slab may hold nothing else."""
        is_empty: Array = np.logical_not(valid.any(axis=(2, 3)))
        if self.stacks.inside is not None:
            is_empty &= self.stacks.inside.any(axis=(2, 3))
        if not is_empty.any():
            return
        normalized = self.noise.normalize(self.values, valid)
        self.values, self.valid = self.values.astype(np.float64), valid | is_empty[:, :, None, None]
        for color, slices in enumerate(is_empty):
            change[color, slices] = spread(normalized[color], valid[color].astype(np.float32))[slices]
            self.values[color, slices] = self.noise.center + self.noise.sigmas[color] * change[color, slices]

    def run(self, available_bytes: float) -> list[History]:
        """Restore every block, and return the histories of the descents, weighted for their mean."""
        histories = []
        for partition in self.partitions:
            shape: tuple[int, ...] = np.moveaxis(self.values, 1 + partition.axis, 1).shape
            depth = max(slab.stop - slab.start for slab in partition.slabs)
            bytes_per_pixel = self.prior.bytes_per_pixel + _BYTES_PER_VALUE * shape[0] * depth
            tiles = plan_tiles(shape[2:], available_bytes / bytes_per_pixel)
            self.tile_count = max(self.tile_count, len(tiles))
            jobs = list(itertools.product(partition.slabs, tiles))
            # Slabs run side by side if memory allows; otherwise each uses all threads in turn.
            work = _MIN_NANOSECONDS_PER_VALUE * math.prod(shape)
            fitting_count = available_bytes / (bytes_per_pixel * math.prod(shape[2:]))
            is_parallel = threads_for(work) <= min(len(jobs) / 2, fitting_count)
            for group in run_each(partial(self._restore_tile, partition.axis), jobs, work * is_parallel):
                histories += group
        if self.change is not None:
            self._write_output(self.change, np.s_[:, :, :])
        return histories

    def _restore_tile(self, axis: int, job: tuple[slice, Tile]) -> list[History]:
        slab, tile = job

        def crop(array: Array, window: Window = tile.outer) -> Array:
            return np.moveaxis(array, 1 + axis, 1)[:, slab, *window]

        valid, inside = (None if mask is None else crop(mask) for mask in (self.valid, self.stacks.inside))
        if inside is not None and not inside[:, :, *tile.core_in_outer].any():
            return []
        block = Block(crop(self.values), valid, inside, tile.core_in_outer, self._get_position(axis, job))
        change, histories = restore_block(self.prior, block, self.noise, self.iterations)
        if self.change is None:
            self._write_output(change, (slab, *tile.core))
        else:
            crop(self.change, tile.core)[...] += change / len(self.partitions)
        for row in (row for history in histories for row in history.log):
            row["energy"] /= len(self.partitions)
        return histories

    def _get_position(self, axis: int, job: tuple[slice, Tile]) -> Array | None:
        """Return the noise's factor for position over a block's rows and columns, if it has one."""
        if self.noise.shape.position is None:
            return None
        spans, sizes = [*job[1].outer], self.values.shape[1:]
        spans.insert(axis, job[0])
        depths, rows, columns = ((np.arange(size)[span] + 0.5) / size for size, span in zip(sizes, spans))
        factors = self.noise.shape.compute_position_factor(rows, columns)
        return factors if axis == 0 else np.tile(factors.mean(axis=axis - 1), (len(depths), 1))

    def _write_output(self, change: Array, window: Window) -> None:
        """Add `change` to the data in a window, so that whatever did not move keeps every digit."""
        noise, limits = self.noise, self.stacks.limits
        data, output = self.stacks.values[:, *window], self.stacks.output[:, *window]
        masks = self.stacks.valid, self.stacks.inside, self.stacks.held
        valid, inside, held = (None if mask is None else mask[:, *window] for mask in masks)
        # Noise that is left in needs no correction, and a profile describes the noise after clipping.
        clipped_fraction = min(*noise.strengths, *noise.fractions) * (
            noise.shape.is_white and noise.shape.is_uniform
        )

        def write_strip(strip: tuple[int, int, slice]) -> None:
            values, sigma = data[strip].astype(np.float64), noise.sigmas[strip[0]]
            if valid is not None:
                values[~valid[strip]] = noise.center
            values += sigma * change[strip]
            if clipped_fraction:
                remove_clipping_bias(values, limits, sigma * clipped_fraction)
            is_free = True if inside is None else inside[strip]
            is_free = is_free if held is None else is_free & ~held[strip]
            np.copyto(output[strip], cast_like(values.clip(*limits), output.dtype), where=is_free)

        sizes: tuple[int, ...] = change.shape
        step = max(1, _STRIP_VALUES // sizes[3])
        row_spans = [slice(top, top + step) for top in range(0, sizes[2], step)]
        run_each(
            write_strip,
            list(itertools.product(range(sizes[0]), range(sizes[1]), row_spans)),
            10.0 * change.size,
        )
