"""The E-step on a grid: a few iterations of any solver, with alpha re-estimated between them."""

import numpy as np
from msgspec import structs

from mrfcli.fitting.evidence import Evidence
from mrfcli.fitting.hidden import Posterior, independent
from mrfcli.fitting.pseudo_likelihood import likeliest_alpha, neighbour_votes
from mrfcli.model.arrays import Array
from mrfcli.model.field import Field
from mrfcli.model.penalty import Penalty
from mrfcli.solvers.settings import Inference
from mrfcli.solvers.solve import solve, solver_class
from mrfcli.terms.pairwise import Pairwise

_SAMPLE = 1 << 13
_HELD_OUT = 7  # one pixel in this many
# The most nats that all of a pixel's neighbours may weigh; smooth labels alone would ask for infinity.
# Methods that move whole regions at once smooth more than local ones do at the same alpha.
_MOST_PULL = {"mean-field": 7.0, "icm": 7.0}
_MOST_OTHER_PULL = 5.0
# These methods begin afresh in each E-step, so they need longer.
_RESTARTING = ("lbp", "sum-product", "trws", "anneal")


class LatticeStep:
    """Carries the last marginals, and the alpha that they imply, from one E-step to the next.

    Alpha always comes from mean field: hard labels and short runs of samples would make it run away.
    """

    def __init__(self, evidence: Evidence, pairwise: Pairwise, inference: Inference, sweeps: int) -> None:
        self.evidence, self._pairwise = evidence, pairwise
        self.alpha = 0.0 if pairwise.alpha == "auto" else pairwise.alpha
        method = "mean-field" if inference.method == "auto" else inference.method
        iterations = sweeps * (4 if method in _RESTARTING else 1)
        self._settings = structs.replace(
            inference, method=method, iterations=iterations, burn_in=0, chains=1, settled=0
        )
        self._for_alpha = Inference(method="mean-field", iterations=sweeps, max_memory=inference.max_memory)
        self._marginals = self._mean_field = np.empty(0, np.float32)
        # Under heavy noise, marginals make even broad regions look ragged, and alpha comes out too low.
        # Sharpening them offsets that, but would wipe out classes that really are finely mixed.
        broadness = (_persistence(evidence) - 0.4) / 0.3 if pairwise.alpha == "auto" else 0
        self._sharpness = 1 + min(max(broadness, 0), 1)
        places = evidence.sample(_SAMPLE)
        steps = evidence.grid.offsets[evidence.grid.strengths == 1]
        others, exists = evidence.beside(places, steps[0] if len(steps) else np.zeros(3, np.intp))
        self._pairs = np.array([places[exists], others[exists]])

    def __call__(self, costs: Array) -> Posterior:
        grid, usable, count = self.evidence.grid, self.evidence.usable, costs.shape[1]
        unary = self.evidence.with_costs(costs)
        potential = self._pairwise.potential(np.arange(count, dtype=np.float64))
        if not self._marginals.size:
            alone = independent(unary.table).responsibilities
            self._marginals = self._mean_field = alone.reshape(*grid.shape, count)
            self._estimate_alpha(potential)
        field, extra = Field(grid, unary, Penalty(self.alpha * potential)), {"alpha": self.alpha}
        settings = self._settings = structs.replace(self._settings, seed=self._settings.seed + 1)
        self._marginals, energy = _inferred(field, settings, self._marginals)
        if settings.method == "mean-field":
            self._mean_field = self._marginals
        elif self._pairwise.alpha == "auto":
            self._mean_field, _ = _inferred(field, self._for_alpha, self._mean_field)
        self._estimate_alpha(potential)
        responsibilities = self._marginals.reshape(-1, count)
        if usable is not None:
            responsibilities = np.multiply(responsibilities.T, usable, order="C").T
        return Posterior(responsibilities, energy, extra, self.correlation())

    def correlation(self) -> float:
        """From 0 to 1: how alike neighbours of one class are in their departures from its mean."""
        labels = self._marginals.reshape(self.evidence.grid.size, -1)[self._pairs].argmax(axis=-1)
        same = labels[0] == labels[1]
        if same.sum() < 16:
            return 0.0
        labels, sizes = labels[0, same], np.maximum(np.bincount(labels[0, same]), 1)
        shared = spread = 0.0
        for values in self.evidence.observations.values[:, self._pairs[:, same]].clip(-2, 2):
            departures = values - (np.bincount(labels, values.mean(axis=0)) / sizes)[labels]
            shared += float((departures[0] * departures[1]).mean())
            spread += float((departures**2).mean())
        return max(shared / (spread + 1e-9), 0.0)

    def held_out_score(self, costs: Array) -> float:
        """The mean log density of some pixels' values, predicted from all the other pixels.

        `costs` is (N, K), and is overwritten.
        """
        evidence, count = self.evidence, costs.shape[1]
        held = evidence.sample(max(evidence.extent // _HELD_OUT, 1))
        hidden = costs[held]
        hidden = np.minimum(hidden, np.median(hidden.min(axis=1)) + 20)  # strays cost every model the same
        costs[held] = 0
        penalty = structs.replace(self._pairwise, alpha=self.alpha).penalty(np.arange(count))
        field = Field(evidence.grid, evidence.with_costs(costs), penalty)
        marginals = solve(
            field, Inference(method="mean-field", iterations=8), probabilities=True
        ).probabilities
        assert marginals is not None
        expected = 0.98 * marginals.reshape(-1, count)[held] + 0.02 / count  # mean field is too sure
        return -(independent(hidden - np.log(expected)).energy or 0) / len(held)

    def _estimate_alpha(self, potential: Array) -> None:
        grid = self.evidence.grid
        if self._pairwise.alpha == "auto" and len(grid.offsets) and np.ptp(potential) > 0:
            own, votes = neighbour_votes(grid, self._mean_field, len(potential), _SAMPLE)
            own **= self._sharpness
            own /= own.sum(axis=1, keepdims=True)
            least_step = np.abs(potential[potential != 0]).min()
            most = _MOST_PULL.get(self._settings.method, _MOST_OTHER_PULL) / (
                2 * grid.strengths.sum() * least_step
            )
            self.alpha = float(f"{likeliest_alpha(own, votes @ potential, 0.0, most):.3g}")


def _inferred(field: Field, settings: Inference, start: Array) -> tuple[Array, float]:
    """(*shape, K) marginals, which are 0 or 1 from a method that has none, and the labels' energy."""
    solution = solve(
        field, settings, probabilities=solver_class(settings.method).gives_marginals, start=start
    )
    if solution.probabilities is None:
        return np.eye(field.label_count, dtype=np.float32)[solution.labels], solution.energy
    return solution.probabilities, solution.energy


def _persistence(evidence: Evidence) -> float:
    """The covariance of pixels 3 apart over that of neighbours: near 1 for broad regions, in any noise."""
    shape = evidence.grid.shape
    axis = next((axis for axis, size in enumerate(shape) if size >= 8), None)
    if axis is None:
        return 0.0
    usable = np.ones(evidence.grid.size, bool) if evidence.usable is None else evidence.usable
    values = evidence.observations.values.clip(-2, 2)
    centred = (values - values.mean(axis=1, keepdims=True, where=usable)) * usable
    planes, marks = (
        np.moveaxis(centred.reshape(-1, *shape), axis + 1, 0),
        usable.reshape(shape).swapaxes(0, axis),
    )
    variance, near, far = (
        float((planes[lag:] * planes[: len(planes) - lag]).sum())
        / max(int(np.count_nonzero(marks[lag:] & marks[: len(marks) - lag])), 1)
        for lag in (0, 1, 3)
    )
    return far / near if near > 5 * variance / evidence.extent**0.5 else 0.0
