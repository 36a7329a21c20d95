"""The kinds of smoothness: what neighbours pay for differing."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta

from mrfcli.errors import UsageError
from mrfcli.model.arrays import Array
from mrfcli.model.grid import Grid
from mrfcli.model.penalty import Penalty
from mrfcli.model.scene import Scene
from mrfcli.terms.base import Auto, Positive, Term, known


class Pairwise(Term, frozen=True, kw_only=True):
    """alpha * w_ij * V(a, b) for each pair of neighbours. A kind supplies V."""

    alpha: Annotated[
        Annotated[float, Meta(ge=-1e12, le=1e12)] | Auto,
        Meta(description="The weight of smoothness against the data, in nats."),
    ] = "auto"
    neighbors: Annotated[
        Literal[4, 8, 6, 18, 26],
        Meta(description="4 or 8 in 2-D; 6, 18 or 26 in 3-D. 4 and 6 stand for each other, as do 8 and 18."),
    ] = 4
    edge_aware: Annotated[
        bool, Meta(description="Weaken the tie between pixels that differ in the image or the guide.")
    ] = False

    def potential(self, levels: Array) -> Array:
        """(K, K): V for labels that stand for the (K,) values `levels`."""
        raise NotImplementedError

    def penalty(self, levels: Array) -> Penalty:
        return Penalty(known(self.alpha) * self.potential(np.asarray(levels, np.float64)))

    def grid(self, scene: Scene, guide: Array | None = None) -> Grid:
        """The scene's lattice. Edge-aware weights follow `guide`, (*shape, C), or else the scene's image."""
        grid = Grid.regular(scene.shape, self.neighbors, scene.spacing, scene.mask)
        if not self.edge_aware:
            return grid
        from mrfcli.model.contrast import edge_aware

        return edge_aware(grid, scene.image if guide is None else guide)


class Potts(Pairwise, frozen=True, kw_only=True, tag="potts"):
    """1 if the labels differ."""

    def potential(self, levels: Array) -> Array:
        return 1 - np.eye(len(levels))


class Distance(Pairwise, frozen=True, kw_only=True):
    """A power of the distance between the labels' values, up to a cap."""

    power: ClassVar[int]
    scale: Annotated[
        Positive | Auto,
        Meta(description="The unit of differences: `auto` is the noise level, or 1 between class labels."),
    ] = "auto"
    truncate: Annotated[Positive | None, Meta(description="The most that V can be; null for no cap.")] = None

    def potential(self, levels: Array) -> Array:
        scale = 1.0 if self.scale == "auto" else self.scale
        return np.minimum((np.abs(levels[:, None] - levels) / scale) ** self.power, self.truncate or np.inf)


class Linear(Distance, frozen=True, kw_only=True, tag="linear"):
    """min(|a - b| / scale, truncate)."""

    power = 1


class Quadratic(Distance, frozen=True, kw_only=True, tag="quadratic"):
    """min(((a - b) / scale)^2, truncate)."""

    power = 2


class Table(Pairwise, frozen=True, kw_only=True, tag="table"):
    """Any symmetric K x K matrix."""

    table: Annotated[list[list[float]], Meta(description="V(a, b), a row for each label.")]

    def __post_init__(self) -> None:
        if not self.table or any(len(row) != len(self.table) for row in self.table):
            raise UsageError("pairwise.table must be square, with a row and a column for each label")
        if not np.allclose(self.table, np.transpose(self.table), rtol=1e-9, atol=0):
            raise UsageError("pairwise.table must be symmetric, as a pair of neighbours has no order")

    def potential(self, levels: Array) -> Array:
        if len(self.table) != len(levels):
            raise UsageError(f"pairwise.table has {len(self.table)} rows, but there are {len(levels)} labels")
        return np.array(self.table)
