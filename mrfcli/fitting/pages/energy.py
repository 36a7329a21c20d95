"""Howe's (2013) energy for a page, held in three bytes a pixel and unpacked a tile at a time.

The Laplacian summed over a region is the slope across its boundary, so ink pays off where a region is darker
than its surroundings, whatever their brightness. A boundary is free along an edge and costs alpha elsewhere.
"""

import math
from functools import cache

import numpy as np
from msgspec import Struct, structs

from mrfcli.fitting.pages.filters import blurred, dilated, slopes_and_ridges, spread_peaks
from mrfcli.fitting.pages.paper import Paper, strips
from mrfcli.fitting.pages.strokes import GRADES, graded
from mrfcli.model.arrays import Array, Mask, Window
from mrfcli.model.field import Field
from mrfcli.model.grid import Grid
from mrfcli.model.penalty import Penalty
from mrfcli.model.unary import Unary
from mrfcli.terms.base import known
from mrfcli.terms.page import Page
from mrfcli.threads import run_each

_NEUTRAL, _STEPS_PER_NAT = 1 << 15, 1024
_EDGE_BLUR = 0.6  # edges are sought with this much more blur than the Laplacian has
_PALE = 0.4  # an edge's pixel with less of its stroke's darkness lies outside the stroke
_DARKNESS_PULL, _PAPER_PULL = 0.1, 0.01


class PageEnergy(Struct, frozen=True):
    """Label 1 is ink.

    Attributes:
        grid: the lattice, without the weights that `free` stands for.
        preference: (H, W) uint16: what ink saves over paper, in steps from `_NEUTRAL`.
        free: (H, W) uint8: bit d is set where the edge in direction d costs nothing to cut.
    """

    grid: Grid
    preference: Array
    free: Array
    penalty: Penalty

    def field(self) -> Field:
        ties = np.empty((len(self.grid.offsets), *self.grid.shape), np.float32)
        for direction, plane in enumerate(ties):
            plane[:] = self.free & (1 << direction) == 0
        return Field(self.grid.modulated(ties), Unary(_costs(), self.preference), self.penalty)

    def crop(self, window: Window) -> PageEnergy:
        preference = np.ascontiguousarray(self.preference[window])
        return PageEnergy(self.grid.crop(window), preference, self.free[window], self.penalty)

    def energy(self, labels: Array) -> float:
        def of_rows(first: int, last: int) -> float:
            rows = (slice(first, last), slice(None))
            return self.crop(rows).field().energy(labels[rows])

        def of_strip(rows: slice) -> float:
            """With the edges down to the next row, but without that row's own costs."""
            below = of_rows(rows.stop, rows.stop + 1) if rows.stop < len(labels) else 0
            return of_rows(rows.start, rows.stop + 1) - below

        return sum(run_each(of_strip, strips(labels.shape), 3 * labels.size))


@cache
def _costs() -> Array:
    saving = (np.arange(1 << 16, dtype=np.float32) - _NEUTRAL) / _STEPS_PER_NAT
    return np.maximum(np.stack([saving, -saving], axis=1), 0)


def settled_energy(ink: Mask, grid: Grid, penalty: Penalty) -> PageEnergy:
    """For a page that has two values already: nothing is gained by changing a pixel."""
    preference = np.where(ink, np.uint16(_NEUTRAL + _STEPS_PER_NAT), np.uint16(_NEUTRAL - _STEPS_PER_NAT))
    return PageEnergy(grid, np.ascontiguousarray(preference), np.full(ink.shape, 255, np.uint8), penalty)


def page_energy(paper: Paper, page: Page, grid: Grid, penalty: Penalty, edge_aware: bool) -> PageEnergy:
    """The energy of a page whose parameters have been fitted."""
    blur, slope, shape = known(page.blur), known(page.slope), grid.shape
    preference, is_pale = np.empty(shape, np.uint16), np.empty(shape, bool)
    # Bit d of `order` says whether a pixel is darker than its neighbour in direction d.
    grades, order, free = (np.empty(shape, np.uint8) for _ in range(3))
    reach = round(max(1, 1.5 * blur))
    halo = math.ceil(3 * blur) + reach + 4

    def measure(rows: slice) -> None:
        first = max(0, rows.start - halo)
        core = slice(rows.start - first, rows.stop - first)
        sharp = paper.darkness((slice(first, rows.stop + halo), slice(None)))
        sharp = blurred(sharp, math.sqrt(max(blur**2 - _EDGE_BLUR**2, 0)))
        smooth = blurred(sharp, min(blur, _EDGE_BLUR))
        grades[rows] = graded(slopes_and_ridges(smooth)[1][core], slope, known(page.weak))
        is_pale[rows] = sharp[core] < _PALE * dilated(sharp, reach)[core]
        preference[rows] = _preference(sharp, smooth, page)[core]
        darker, strip = np.zeros(smooth.shape, np.uint8), structs.replace(grid, shape=smooth.shape)
        for direction in range(len(grid.offsets)):
            here, there = strip.ends(direction)
            darker[here] |= (smooth[here] > smooth[there]) * np.uint8(1 << direction)
        order[rows] = darker[core]

    def connect(rows: slice) -> None:
        """An edge's pixel is free to part from its brighter neighbours, and a pale one from all."""
        with_next = slice(rows.start, rows.stop + 1)
        on_edge = grades[with_next] >= known(page.strong) * GRADES
        outside = on_edge & is_pale[with_next]
        bits, strip = np.zeros(on_edge.shape, np.uint8), structs.replace(grid, shape=on_edge.shape)
        for direction in range(len(grid.offsets) if edge_aware else 0):
            here, there = strip.ends(direction)
            darker = order[with_next][here] & (1 << direction) > 0
            parted = (on_edge[here] & darker) | (on_edge[there] & ~darker) | outside[here] | outside[there]
            bits[here] |= parted * np.uint8(1 << direction)
        count = rows.stop - rows.start
        free[rows] = bits[:count]
        np.minimum(
            preference[rows], _NEUTRAL - _STEPS_PER_NAT // 10, out=preference[rows], where=outside[:count]
        )

    run_each(measure, strips(shape, 4 * halo), 15 * grid.size)
    spread_peaks(grades)
    run_each(connect, strips(shape), 2 * grid.size)
    return PageEnergy(grid, preference, free, penalty)


def _preference(sharp: Array, smooth: Array, page: Page) -> Array:
    """Minus the Laplacian, and a slight pull by darkness, which decides wide areas that have no edges."""
    around = np.pad(sharp, 1, "edge")
    steps = 4 * sharp
    for neighbours in (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]):
        steps -= neighbours
    steps *= _STEPS_PER_NAT / known(page.slope)
    pull, level = _STEPS_PER_NAT / max(1, known(page.stroke) / 5), known(page.level)
    steps += np.clip(smooth, 0, 2 * level) * (pull * _DARKNESS_PULL / level)
    steps += _NEUTRAL + 0.5 - pull * (_DARKNESS_PULL + _PAPER_PULL)
    return np.clip(steps, 0, 2 * _NEUTRAL - 1, out=steps)
