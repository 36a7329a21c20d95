"""Moves that a minimum cut solves: each offers every pixel two labels, according to the one it has."""

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np

from mrfcli.kernels import moves
from mrfcli.model.arrays import Array
from mrfcli.model.field import Field
from mrfcli.model.grid import Grid
from mrfcli.solvers.network import Network
from mrfcli.threads import run_split

# (2, K) uint16: the low and the high choice of a pixel with each label. A tie goes to the low one.
Move = Array

_MOST_LABELS_SWAPPED_SINGLY = 8
_KERNEL_CHUNK = 256


def move_between(low: Array | int, high: Array | int, count: int) -> Move:
    move = np.empty((2, count), np.uint16)
    move[0], move[1] = low, high
    return move


def expansions(count: int, order: Iterable[int] | None = None) -> Iterator[Move]:
    """Any pixel may take one given label."""
    for label in _spread_out(count) if order is None else order:
        yield move_between(np.arange(count), label, count)


def commonest_first(labels: Array, count: int) -> Array:
    """An order for unrelated labels. The commonest settle most pixels, which makes the others' cuts easy."""
    return np.argsort(-np.bincount(labels.ravel(), minlength=count), kind="stable")


def swaps(count: int) -> Iterator[Move]:
    """The pixels of two labels may trade them. With many labels, disjoint pairs trade in the same cut."""
    labels = np.arange(count)
    if count <= _MOST_LABELS_SWAPPED_SINGLY:
        pairings = (
            np.where(np.isin(labels, pair), sum(pair) - labels, labels) for pair in combinations(labels, 2)
        )
    else:
        pairings = (labels ^ bits for bits in _spread_out(1 << (count - 1).bit_length())[1:])
    for pairing in pairings:
        partners = np.where(pairing < count, pairing, labels)
        yield move_between(np.minimum(labels, partners), np.maximum(labels, partners), count)


def jump(count: int, distance: int) -> Move:
    """Any pixel may add `distance` to its label."""
    labels = np.arange(count)
    targets = labels + distance
    return move_between(labels, np.where((targets >= 0) & (targets < count), targets, labels), count)


def _spread_out(count: int) -> list[int]:
    """0..count-1 in bit-reversed order, so that ordered labels are tried from coarse to fine."""
    return sorted(range(count), key=lambda label: f"{label:016b}"[::-1])


def _edge_weights(grid: Grid) -> tuple[Array, int]:
    """(D, pixels) weights in raster order, and their period: one row or slice, if the grid is uniform."""
    period = grid.size // grid.shape[0] if grid.is_uniform else grid.size
    source = grid.crop((slice(2), *(slice(None) for _ in grid.shape[1:]))) if grid.is_uniform else grid
    weights = np.empty((len(grid.offsets), period + _KERNEL_CHUNK), np.float32)
    for direction, row in enumerate(weights):
        row[:period] = source.weights(direction).ravel()[:period]
        row[period:] = row[np.arange(_KERNEL_CHUNK) % period]
    return weights, period


class Mover:
    """Holds a labelling and makes the best of each move that it is given.

    Attributes:
        labels: (N,) uint16.
    """

    def __init__(self, field: Field, labels: Array) -> None:
        grid = field.grid
        self.field, self.labels = field, labels.astype(np.uint16).ravel()
        self._network = Network(grid)
        index = field.unary.index
        self._index = None if index is None else index.astype(np.uint16, copy=False).ravel()
        self._choices = np.empty((2, grid.size), np.uint16)
        self._weights = _edge_weights(grid)

    @staticmethod
    def bytes_per_pixel(grid: Grid) -> int:
        return Network.bytes_per_pixel(grid) + 8 + 4 * len(grid.offsets)

    def make(self, move: Move) -> int:
        """Returns how many labels changed."""
        labels, choices, network, size = self.labels, self._choices, self._network, len(self.labels)
        unary, penalty, mask = self.field.unary, self.field.penalty, self.field.grid.mask
        inside = None if mask is None else mask.view(np.uint8).ravel()
        offered = (labels, move, unary.table, self._index, inside, choices, network.nodes)
        run_split(lambda *span: moves.offer(*offered, *span), size, 3 * size)
        edges = (*self._weights, network.steps, penalty.table, penalty.is_potts)
        run_split(
            lambda *span: moves.connect(labels, choices, *edges, network.nodes, network.residual, *span),
            size,
            network.residual.size,
        )
        network.cut()
        return sum(run_split(lambda *span: moves.take(network.nodes, choices, labels, *span), size, size))
