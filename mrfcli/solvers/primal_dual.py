"""The first-order primal-dual method of Chambolle and Pock (2011), for convex models in continuous values."""

import itertools
import math

import numpy as np

from mrfcli.model.arrays import Array
from mrfcli.model.continuous import Continuous
from mrfcli.model.pixels import spread
from mrfcli.solvers.base import Solver
from mrfcli.solvers.driver import Step
from mrfcli.solvers.settings import Inference
from mrfcli.threads import run_each, run_split

_SWEEPS = 3  # in an iteration: measuring the energy and the bound costs as much as a sweep


class PrimalDual(Solver[Continuous]):
    """Keeps a value at each pixel and a flow on each edge. Any flows give a lower bound on the energy."""

    max_stalled_iterations = 10
    primal_step: float
    least_step: float
    momentum: float

    def __init__(self, field: Continuous, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings)
        grid = field.grid
        self.data = field.planar(field.data)
        rows, channels, width = self.data.shape
        self.values = self.data.copy() if start is None else field.planar(start)
        self.hole_share = 0.0
        if field.trusted is not None:
            weights = field.planar_weights()
            self.hole_share = 1 - np.count_nonzero(weights) / weights.size
            self.data *= weights != 0  # what lies in a hole must not even affect the rounding
            if start is None:
                _fill_holes(self.values, weights, field)
        self.problem, self.sums = field.problem(self.data, self.values)
        flows = np.zeros((rows, len(grid.offsets), channels, width), np.float32)
        self.problem.attach(np.zeros(self.data.shape, np.float32), flows)
        self.chroma = field.smoothness.chroma or 1.0
        self.lag = int((grid.offsets[:, :2] @ (grid.volume_shape[1], 1)).max(initial=0))
        self.work = flows.size + self.data.size
        self._choose_steps()
        self._stretch(self.chroma)

    @classmethod
    def objection(cls, field: object, settings: Inference) -> str | None:
        if isinstance(field, Continuous):
            return None
        return "it needs continuous tone, `labels: auto` and a convex energy; use trws"

    @classmethod
    def bytes_per_pixel(cls, field: Continuous, settings: Inference) -> float:
        directions, channels = len(field.grid.offsets), field.data.shape[-1]
        irregular = field.trusted is not None or field.held is not None or not field.grid.is_uniform
        per_channel = 4 * (5 + directions + 2 * irregular) + field.data.itemsize
        return channels * per_channel + 8 * directions * (not field.grid.is_uniform)

    def step(self) -> Step:
        self.sums.fill(0)
        for left in reversed(range(_SWEEPS)):
            self.advance(measured=not left)
        energy, bound = self.sums.sum(axis=0).tolist()
        # An ordinary image costs about a nat a value. Whatever a few huge steps add must not loosen the rest.
        self.floor = max(0.0, energy - self.data.size)
        return Step(energy, bound)

    def advance(self, measured: bool = False) -> None:
        """One sweep. Each thread's last rows wait for the values that the next thread is moving."""
        earlier = self.primal_step
        slowed = earlier / math.sqrt(1 + 2 * self.convexity * earlier)
        self.primal_step = max(slowed, self.least_step)
        dual = 1 / (self.primal_step * self.norm)
        steps = (earlier, dual, self.momentum)
        self.momentum = self.primal_step / earlier

        def sweep(first: int, last: int) -> tuple[int, int]:
            self.problem.sweep(np.empty_like(self.data[0]), steps, measured, first, last, self.lag)
            return max(first, last - self.lag), last

        waiting = run_split(sweep, len(self.data), self.work)
        run_each(
            lambda rows: self.problem.finish(dual, measured, *rows),
            waiting,
            self.work * len(waiting) * self.lag / len(self.data),
        )

    def labels(self) -> Array:
        return self.field.restored(self.planar_values(), self.data)

    def planar_values(self) -> Array:
        """(rows, C, W) in working units. This ends the run: no step may follow."""
        self._stretch(1 / self.chroma)
        self.chroma = 1.0
        return self.values

    def _stretch(self, factor: float) -> None:
        run_split(
            lambda first, last: self.problem.stretch(factor, first, last), len(self.data), self.data.size
        )

    def _choose_steps(self) -> None:
        """Long steps first, shortening as the data term's curvature allows, down to the best steady step."""
        field, grid = self.field, self.field.grid
        strength, knee, _ = field.prior
        # The differences' largest gain is at a wave that alternates along some of the axes.
        waves = np.array(list(itertools.product((0, 1), repeat=3)))
        gain = 4 * float(((waves @ grid.offsets.T) % 2 @ grid.strengths).max())
        strongest = 1.0 if grid.modulation is None else float(grid.modulation.max(initial=0))
        self.norm = max(strength * strongest * gain * max(self.chroma, 1) ** 2, 1e-20)
        curvature = float(field.weights.min())
        if field.fidelity.loss == "poisson":
            curvature *= field.unit / max(field.centre - field.fidelity.origin, field.unit)
        self.convexity, self.momentum = 0.6 * curvature, 1.0
        self.least_step = math.sqrt(knee / (curvature * self.norm))
        if self.hole_share or field.fidelity.loss == "absolute":
            # Without curvature, steps must be long enough to carry a value across a typical difference.
            self.least_step = max(self.least_step, 3 * max(knee, 1) / self.norm)
        self.rough_sweeps = min(40, 3 + round(math.sqrt(self.norm / curvature / max(knee, 0.1))))
        self.primal_step = max(1 / curvature, self.least_step)


def _fill_holes(values: Array, weights: Array, field: Continuous) -> None:
    """Start each missing value from the data around it, as steps would take long to cross a wide hole."""
    for channel in range(values.shape[1]):
        known = (np.abs(weights[:, channel]) > 1e-29).reshape(field.grid.shape)
        plane = values[:, channel].reshape(known.shape)
        values[:, channel] = spread(plane * known, known.astype(np.float32)).reshape(len(values), -1)
