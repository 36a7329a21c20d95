"""A field whose costs and edge weights are computed per window, to bound their memory."""

from collections.abc import Callable

from msgspec import Struct

from mrfcli.model.arrays import Array, Window
from mrfcli.model.field import Field
from mrfcli.model.grid import Grid

_STRIP_PIXELS = 1 << 18


class DeferredField(Struct, frozen=True):
    """A window of an image's field.

    Attributes:
        grid: the window's lattice, without modulation.
        window: explicit start and stop indices into the image.
        build_window: computes the field of any window of the image.
    """

    grid: Grid
    label_count: int
    window: Window
    build_window: Callable[[Window], Field]

    def build_field(self) -> Field:
        return self.build_window(self.window)

    def crop(self, window: Window) -> DeferredField:
        ranges = (range(outer.start, outer.stop)[inner] for outer, inner in zip(self.window, window))
        absolute_window = tuple(slice(indices.start, indices.stop) for indices in ranges)
        return DeferredField(self.grid.crop(window), self.label_count, absolute_window, self.build_window)

    def energy(self, labels: Array) -> float:
        """Sum over strips that overlap by one row, minus the rows that are counted twice."""

        def compute_rows_energy(start: int, stop: int) -> float:
            window = (slice(start, stop), *(slice(None) for _ in labels.shape[1:]))
            return self.crop(window).build_field().energy(labels[window])

        row_count = max(1, _STRIP_PIXELS // labels[0].size)
        starts = range(0, len(labels), row_count)
        total = sum(compute_rows_energy(start, start + row_count + 1) for start in starts)
        return total - sum(compute_rows_energy(start, start + 1) for start in starts[1:])
