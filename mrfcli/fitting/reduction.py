"""A window of an image at a smaller size, and the way back."""

import itertools
import math

import numpy as np
from msgspec import Struct

from mrfcli.model.arrays import Array, Mask, Window

_SHORTEST_SIDE = 16


class Reduction(Struct, frozen=True):
    """Each cell of the small grid is a block of `factors` pixels of a window; the last may be cut short."""

    whole: tuple[int, ...]
    window: Window
    factors: tuple[int, ...]

    @classmethod
    def of(cls, whole: tuple[int, ...], window: Window, pixels: int) -> Reduction:
        """To about `pixels` cells for an image, and eight times as many for a volume."""
        sizes = [part.stop - part.start for part in window]
        budget = pixels * 8 ** (len(sizes) - 2)
        for factor in itertools.count(1):
            factors = tuple(max(1, min(factor, size // _SHORTEST_SIDE)) for size in sizes)
            if math.prod(sizes) / math.prod(factors) <= 1.5 * budget or factor > max(factors):
                break
        return cls(whole, window, factors)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(-((part.start - part.stop) // factor) for part, factor in zip(self.window, self.factors))

    def any(self, marks: Mask) -> Mask:
        return self._sums(marks)

    def means(self, planes: Array, usable: Mask | None) -> Array:
        """(C, *shape) from (C, *whole) planes, which are 0 wherever they are not usable."""
        counts = self._sums(
            np.broadcast_to(np.float32(1), self.whole) if usable is None else usable.astype(np.float32)
        )
        return np.array([self._sums(plane) for plane in planes]) / np.maximum(counts, 1)

    def centres(self) -> Array:
        """(*shape): the flat place of each cell's middle pixel."""
        middles = [
            np.minimum(np.arange(part.start, part.stop, factor) + factor // 2, part.stop - 1)
            for part, factor in zip(self.window, self.factors)
        ]
        return np.asarray(np.ravel_multi_index(np.ix_(*middles), self.whole))

    def enlarge_window(self, marks: Mask, window: Window, fill_value: bool) -> Mask:
        """Return the cell value of each pixel in `window`, or `fill_value` outside `self.window`."""
        marks = np.pad(marks, (0, 1), constant_values=fill_value)
        for axis in reversed(range(marks.ndim)):
            own, indices = self.window[axis], np.arange(window[axis].start, window[axis].stop)
            is_inside = (own.start <= indices) & (indices < own.stop)
            marks = marks.take(np.where(is_inside, (indices - own.start) // self.factors[axis], -1), axis)
        return marks

    def _sums(self, values: Array) -> Array:
        values = values[self.window]
        for axis, factor in enumerate(self.factors):
            along = values.swapaxes(0, axis)
            sums = along[::factor].copy("K")
            for offset in range(1, factor):
                sums[: len(along[offset::factor])] += along[offset::factor]
            values = sums.swapaxes(0, axis)
        return np.ascontiguousarray(values)
