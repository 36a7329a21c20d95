"""Objects from strokes or a box. They are found on a small copy of the image, and outlined at full size."""

import math
import time
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec import structs

from mrfcli.fitting.classes import Classes
from mrfcli.fitting.evidence import Evidence
from mrfcli.fitting.gaussians import Gaussians
from mrfcli.fitting.geodesic import cut_off
from mrfcli.fitting.hidden import HiddenField, Posterior
from mrfcli.fitting.observations import Observations, spread_among
from mrfcli.fitting.reach import Reach
from mrfcli.fitting.reduction import Reduction
from mrfcli.fitting.segmentation import Fitted, Segmenter
from mrfcli.fitting.texture import local_sums
from mrfcli.model.arrays import Array, Mask, Window
from mrfcli.model.contrast import compute_mean_square, edge_aware
from mrfcli.model.deferred import DeferredField
from mrfcli.model.field import Field
from mrfcli.model.grid import Grid
from mrfcli.model.unary import FORBIDDEN, Unary
from mrfcli.solvers.driver import observing
from mrfcli.solvers.solve import solve
from mrfcli.spec.segmentation import Objects

_SAMPLE = 2048
_CONTRAST_SAMPLE_SIZE = 1 << 16
_USUAL_ALPHA = 10.0
_LEAST_SPREAD = 0.03  # in standard units: strokes see only a little of an object's colours
_MOST_COLOUR_COST = 8.0
_STRAY_COST = 2.7  # for each channel: a colour that costs every class more than this says nothing
# A box's object first learns the background's colours too, so colours that both know go to the background.
_UNMARKED_COST = 0.7
_BOX_MARGIN = 0.25


class ObjectFinder:
    """The E-step for objects: colour, geodesic distance from each class's strokes, and a cut."""

    def __init__(
        self,
        evidence: Evidence,
        segmenter: Segmenter,
        settings: Objects,
        count: int,
        box: Window | None,
        background: int | None,
    ) -> None:
        """`background` is the class around the others, if the marks say. Outside `box`, it is seeded."""
        assert evidence.seeds is not None
        self._whole, self._segmenter, self._settings = evidence, segmenter, settings
        self.alpha = _USUAL_ALPHA if segmenter.pairwise.alpha == "auto" else segmenter.pairwise.alpha
        self._penalty = structs.replace(segmenter.pairwise, alpha=self.alpha).penalty(np.arange(count))
        grid, units = evidence.grid, evidence.observations
        reduction = Reduction.of(grid.shape, _surroundings(box, grid.shape), segmenter.fitting.pixels)
        self._reduction = reduction

        usable = None if evidence.usable is None else evidence.usable.reshape(grid.shape)
        means = reduction.means(units.values.reshape(-1, *grid.shape), usable)
        self._whitening = _whitening(means)
        inside = None if grid.mask is None else reduction.any(grid.mask)
        lattice = structs.replace(grid, shape=reduction.shape, mask=inside)
        self._grid = self._weighted(lattice, means)

        # Single pixels rather than block means, so that the classes' spreads hold at full size.
        places = reduction.centres().reshape(-1)
        least = np.maximum(units.least_variance, _LEAST_SPREAD**2)
        self._points = Observations(units.values.take(places, axis=1), units.centre, units.scale, least)
        self._usable = np.ones(len(places), bool) if evidence.usable is None else evidence.usable[places]

        self._seeds = evidence.seeds.reshape(grid.shape)
        self._strokes = np.array([reduction.any(self._seeds == label) for label in range(count)])
        self._held = self._strokes & (self._strokes.sum(axis=0) == 1)
        self._reach = Reach(lattice, self._whitened(means), self._strokes, background)
        groups = self.groups(self._reach.around_sources().reshape(count, -1))
        first = Classes.from_groups(groups, segmenter.term.components, least)
        self._members = self._reach.settle(self._colour(first.gaussians().costs(self._points)))
        self._labels = np.zeros(reduction.shape, np.uint8)

    def fit(self) -> Fitted:
        """Colour mixtures, first of the pixels that plainly belong to a class, then of each cut's regions."""
        started, term = time.perf_counter(), self._segmenter.term
        start = self.groups(self._members.reshape(len(self._strokes), -1))
        fit = _Recolouring(self._points, start, self, term).run(self._segmenter.fitting)
        return Fitted(fit.term(term), self.alpha, fit.history, fit.restarts, started)

    def groups(self, members: Mask) -> list[Array]:
        """The (C, M) colours of each class, from its (K, N) members and, if those are few, from its seeds."""
        groups, whole = [], self._whole
        for label, own in enumerate(members & self._usable):
            values = self._points.values[:, spread_among(own, len(own), _SAMPLE)]
            if values.shape[1] < 64:
                seeded = (self._seeds == label).reshape(-1) & (whole.usable is None or whole.usable)
                more = whole.observations.values[:, spread_among(seeded, len(seeded), _SAMPLE)]
                values = np.concatenate([values, more], axis=1)
            groups.append(values if values.size else self._points.values)
        return groups

    def __call__(self, costs: Array) -> Posterior:
        reach, count = self._reach, costs.shape[1]
        colour = self._colour(costs)
        total = colour + np.float32(self._settings.geodesic) * reach.costs(colour)
        total[reach.unmarked] += _UNMARKED_COST
        unary = Unary.per_pixel(np.moveaxis(total, 0, -1))
        field = Field(
            self._grid, unary.fixing(self._held.any(axis=0), self._held.argmax(axis=0)), self._penalty
        )
        with observing(None):
            solution = solve(field, self._segmenter.inference)
        self._labels = labels = solution.labels
        if self._settings.connected and reach.background is not None:
            for label, sources in enumerate(reach.sources):
                if label != reach.background:
                    labels[cut_off((labels == label) | sources, sources)] = reach.background
        responsibilities = (labels.reshape(-1) == np.arange(count)[:, None]) & self._usable
        return Posterior(responsibilities.astype(np.float32).T, solution.energy, {"alpha": self.alpha})

    def outline(self, classes: Gaussians) -> DeferredField:
        """The field at full size. A pixel may take only the labels found in and around its cell."""
        self(classes.costs(self._points))
        allowed = [local_sums((self._labels == k) | own, 2) > 0 for k, own in enumerate(self._strokes)]
        grid = self._whole.grid
        window = tuple(slice(0, size) for size in grid.shape)
        return DeferredField(grid, len(allowed), window, partial(self._build_window, classes, allowed))

    def _build_window(self, classes: Gaussians, allowed: list[Mask], window: Window) -> Field:
        whole, reduction = self._whole, self._reduction
        grid = whole.grid.crop(window)
        planes = whole.observations.values.reshape(-1, *whole.grid.shape)[:, *window]
        costs = np.empty((len(allowed), *grid.shape), np.float32)
        for label, cells in enumerate(allowed):
            is_forbidden = ~reduction.enlarge_window(cells, window, label == self._reach.background)
            np.multiply(is_forbidden, np.float32(FORBIDDEN), out=costs[label])
        is_free = reduction.enlarge_window(np.sum(allowed, axis=0) > 1, window, False)
        if whole.usable is not None:
            is_free &= whole.usable.reshape(whole.grid.shape)[window]
        if is_free.any():
            selection: Any = (slice(None), *np.unravel_index(np.flatnonzero(is_free), grid.shape))
            costs[selection] += self._tempered(classes.costs(whole.observations.holding(planes[selection])))
        seeds = self._seeds[window]
        is_seeded = seeds >= 0
        for label, plane in enumerate(costs):
            np.copyto(plane, (seeds != label) * np.float32(FORBIDDEN), where=is_seeded)
        mean_square = None if grid.shape == whole.grid.shape else self._mean_square_contrast
        unary = Unary(costs.reshape(len(costs), -1).T)
        return Field(self._weighted(grid, planes, mean_square), unary, self._penalty)

    @cached_property
    def _mean_square_contrast(self) -> float:
        """Sampled over the whole image, so that all tiles weight their edges alike."""
        whole = self._whole
        indices, values, squares = whole.sample(_CONTRAST_SAMPLE_SIZE), whole.observations.values, []
        for offset in whole.grid.offsets:
            neighbors, exists = whole.beside(indices, offset)
            differences = self._whitened(values[:, indices[exists]] - values[:, neighbors[exists]])
            squares.append(np.square(differences).sum(axis=0))
        return compute_mean_square(np.concatenate(squares))

    def _whitened(self, planes: Array) -> Array:
        return np.einsum("ab,b...->a...", self._whitening, planes)

    def _weighted(self, grid: Grid, planes: Array, mean_square: float | None = None) -> Grid:
        if not self._segmenter.pairwise.edge_aware:
            return grid
        return edge_aware(grid, np.moveaxis(self._whitened(planes), 0, -1), mean_square=mean_square)

    def _colour(self, costs: Array) -> Array:
        return (self._tempered(costs) * self._usable).reshape(self._strokes.shape)

    def _tempered(self, costs: Array) -> Array:
        """(K, N) from (N, K): each cost above the best, limited so that no colour alone settles a pixel."""
        stray = np.float32((np.log(self._points.scale) + _STRAY_COST).sum())
        limited = np.minimum(costs.T, stray)
        return np.minimum(limited - limited.min(axis=0), _MOST_COLOUR_COST)


class _Recolouring(HiddenField):
    """Divides each class's colours afresh, as a cut can hand it some that none of its Gaussians is near."""

    def maximise(self, weights: Array, pooling: float) -> None:
        assert isinstance(self.infer, ObjectFinder)
        self.classes = self.started(self.infer.groups(self.responsibilities.T > 0))

    def restart_empty(self, sizes: Array) -> bool:
        return False  # its seeds keep a class alive


def _surroundings(box: Window | None, shape: tuple[int, ...]) -> Window:
    """The box with a margin: enough to learn the background from, however large the image."""
    if box is None:
        return tuple(slice(0, size) for size in shape)
    margins = [math.ceil(_BOX_MARGIN * (part.stop - part.start)) for part in box]
    return tuple(
        slice(max(0, part.start - margin), min(size, part.stop + margin))
        for part, margin, size in zip(box, margins, shape)
    )


def _whitening(planes: Array) -> Array:
    """(C, C): a mixing of channels that plays down the common changes, of light, against those of hue."""
    differences = [np.diff(planes, axis=axis).reshape(len(planes), -1) for axis in range(1, planes.ndim)]
    steps = np.concatenate(differences, axis=1).clip(-2, 2).astype(np.float64)
    spreads, axes = np.linalg.eigh(np.einsum("an,bn->ab", steps, steps))
    return (axes * (spreads / (spreads[-1] or 1) + 3e-3) ** -0.35).T.astype(np.float32)
