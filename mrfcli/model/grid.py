"""Which pixels are neighbours, and how strongly each pair is tied."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, structs

from mrfcli.errors import InputError
from mrfcli.model.arrays import Array, Mask, Window, cropped

# How many coordinates may differ between neighbours. A count of the other dimension means its nearest
# counterpart, so that one preset serves images and volumes.
_AXES_CROSSED = {4: 1, 6: 1, 8: 2, 18: 2, 26: 3}


class Grid(Struct, frozen=True):
    """A 2-D or 3-D lattice. Edge d of pixel p joins it to p + offsets[d]; each edge is listed once.

    Attributes:
        shape: (H, W) or (Z, H, W).
        offsets: (D, 3) steps in (z, y, x), each leading to a later pixel in raster order.
        strengths: (D,) the weight of each direction, from physical distance.
        modulation: (D, *shape) float32 factors on single edges, none negative; or None for all ones.
        mask: (*shape) which pixels are in the model; or None for all. Edges to the others do not exist.
    """

    shape: tuple[int, ...]
    offsets: Array
    strengths: Array
    modulation: Array | None = None
    mask: Mask | None = None

    @classmethod
    def regular(
        cls,
        shape: Sequence[int],
        neighbors: int = 4,
        spacing: Sequence[float] | None = None,
        mask: Mask | None = None,
    ) -> Grid:
        """Nearest neighbours weigh 1, and the others less in proportion to their distance."""
        if len(shape) not in (2, 3):
            raise InputError(f"expected 2 or 3 spatial axes, got shape {tuple(shape)}")
        sizes = (1, *shape)[-3:]
        pitch = np.array((1.0, *(spacing or (1.0,) * len(shape)))[-3:])
        steps = itertools.product(*[(0, 1, -1) if size > 1 else (0,) for size in sizes])
        forward = [s for s in steps if s > (0, 0, 0) and 3 - s.count(0) <= _AXES_CROSSED[neighbors]]
        offsets = np.array(forward, np.intp).reshape(-1, 3)
        distances = np.sqrt(((offsets * pitch) ** 2).sum(axis=1))
        mask = None if mask is None else np.ascontiguousarray(mask)
        return cls(tuple(shape), offsets, distances.min(initial=np.inf) / distances, None, mask)

    @property
    def volume_shape(self) -> tuple[int, int, int]:
        """(Z, H, W), with Z = 1 for an image."""
        depth, height, width = (1, *self.shape)[-3:]
        return depth, height, width

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_uniform(self) -> bool:
        """Whether an edge's weight depends on its direction alone."""
        return self.modulation is None and self.mask is None

    @property
    def is_chain(self) -> bool:
        return len(self.offsets) <= 1

    def ends(self, direction: int) -> tuple[Window, Window]:
        """Windows on the first and the second pixel of every edge in one direction."""
        steps = list(zip(self.offsets[direction, -len(self.shape) :].tolist(), self.shape))
        return (
            tuple(slice(max(0, -step), size - max(0, step)) for step, size in steps),
            tuple(slice(max(0, step), size - max(0, -step)) for step, size in steps),
        )

    def weights(self, direction: int) -> Array:
        """(*shape) float32: the weight of the edge leaving each pixel in one direction; 0 if it has none."""
        here, there = self.ends(direction)
        weights = np.zeros(self.shape, np.float32)
        weights[here] = self.strengths[direction]
        if self.modulation is not None:
            weights[here] *= self.modulation[direction][here]
        if self.mask is not None:
            weights[here] *= self.mask[here] & self.mask[there]
        return weights

    def total_weight(self) -> float:
        """The sum of the weights of all edges."""
        return sum(float(self.weights(d).sum(dtype=float)) for d in range(len(self.offsets)))

    def weights_by_row(self, factor: float) -> Array:
        """(rows, D, W) float32: `factor` times every weight. A uniform grid has one row for all."""
        width = self.shape[-1]
        rows = np.empty((1 if self.is_uniform else self.size // width, len(self.offsets), width), np.float32)
        for direction, strength in enumerate(self.strengths):
            rows[:, direction] = factor * (
                strength if self.is_uniform else self.weights(direction).reshape(-1, width)
            )
        return rows

    def modulated(self, modulation: Array) -> Grid:
        return structs.replace(self, modulation=np.ascontiguousarray(modulation, np.float32))

    def crop(self, window: Window) -> Grid:
        shape = tuple(len(range(*part.indices(size))) for part, size in zip(window, self.shape))
        modulation = cropped(self.modulation, (slice(None), *window))
        return Grid(shape, self.offsets, self.strengths, modulation, cropped(self.mask, window))
