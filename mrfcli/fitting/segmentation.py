"""Fits classes to an image: how many there are, a gain to divide out, their shapes, and alpha."""

import time

import numpy as np
from msgspec import Struct, structs

from mrfcli.errors import InputError
from mrfcli.fitting.evidence import Evidence
from mrfcli.fitting.gaussians import Gaussians
from mrfcli.fitting.hidden import Fit, HiddenField, Posterior, independent
from mrfcli.fitting.kmeans import kmeans, nearest, starting_points
from mrfcli.fitting.lattice import LatticeStep
from mrfcli.fitting.starts import Start, first_labels
from mrfcli.model.arrays import Array
from mrfcli.solvers.driver import History
from mrfcli.solvers.settings import Inference
from mrfcli.spec.segmentation import Fitting
from mrfcli.terms.mixture import Mixture
from mrfcli.terms.pairwise import Pairwise

_POINTS = 1 << 15
_TRIAL = {"pixels": 1 << 15, "iterations": 15, "tolerance": 1e-2}
# What one more class must add to a pixel's log density: always, and where classes vary smoothly, as then
# any class gains from being cut into bands.
_LEAST_GAIN, _SMOOTH_GAIN = 0.01, 0.45
_UNCORRELATED = 0.05
_ALPHA_ROUNDS = 12
_ANCHOR = 0.5


class Fitted(Struct):
    """A data term whose classes are settled, the alpha to go with it, and how the fit went."""

    term: Mixture
    alpha: float
    history: History | None = None
    restarts: int = 0
    started: float = 0.0  # the `perf_counter` reading from which the history's seconds count


class Segmenter(Struct, frozen=True):
    """The parts of a spec that decide a fit."""

    term: Mixture
    pairwise: Pairwise
    inference: Inference
    fitting: Fitting

    def class_count(self, evidence: Evidence) -> int:
        """The number of classes that best predicts held-out pixels, at a price for each class."""
        plain = structs.replace(self.term, partial_volume=False, components=1, pooling=0.0, proportions=False)
        trial = structs.replace(self, term=plain, fitting=structs.replace(self.fitting, **_TRIAL))
        trial = structs.replace(trial, inference=structs.replace(self.inference, method="mean-field"))
        landmarks = self._start(evidence, 2).landmarks()
        sample = evidence.tiles(trial.fitting.pixels, landmarks)
        scores, least_correlation = [], 1.0
        channels = sample.observations.channels
        price = _LEAST_GAIN + channels * (channels + 3) / 2 * np.log(sample.extent) / sample.extent
        for count in range(2, self.fitting.max_classes + 1):
            try:
                start = self._start(sample, count)
            except InputError:  # as many classes as values
                break
            fit, step = trial._fit(sample, start)
            scores.append(step.held_out_score(fit.classes.costs(fit.observations)) - price * count)
            least_correlation = min(least_correlation, step.correlation())
            if least_correlation < _UNCORRELATED and np.argmax(scores) < len(scores) - 1:
                break
        net = np.array(scores) - _SMOOTH_GAIN * least_correlation * np.arange(len(scores))
        return 2 + int(net.argmax()) if scores else 2

    def gains(self, evidence: Evidence, count: int) -> Array:
        """(*shape, C): the smooth gain, from a plain mixture on scattered pixels.

        It does not depend on the final classes, so that a saved spec corrects its image in the same way.
        """
        from mrfcli.fitting.bias import BiasedField

        places = evidence.sample(_POINTS)
        priors = None if evidence.priors is None else evidence.priors[:, places].T
        start = self._start(evidence, count).groups(evidence)

        def with_priors(costs: Array) -> Posterior:
            return independent(costs + priors)

        term = structs.replace(self.term, pooling=0.0)  # so that the most uniform class has the most say
        infer = independent if priors is None else with_priors
        loop = BiasedField(evidence.observations.take(places), start, infer, term)
        loop.place(places, evidence.grid.shape).run(Fitting(iterations=40, tolerance=1e-3))
        return loop.gains()

    def fit(self, evidence: Evidence, count: int, sorted_by: int | None) -> Fitted:
        """With `sorted_by`, the classes run dark to bright over that many channels."""
        started = time.perf_counter()
        if self.fitting.method == "kmeans":
            fit, alpha = self._kmeans(evidence, count), 0.0
        else:
            fit, step = self._fit(evidence, self._start(evidence, count))
            alpha = step.alpha
        fit = fit.dark_to_bright(sorted_by) if sorted_by else fit
        return Fitted(fit.term(self.term), alpha, fit.history, fit.restarts, started)

    def fit_structures(self, evidence: Evidence, tissues: Fitted, homes: list[int]) -> Fitted:
        """Refit the tissues together with structures, whose priors follow theirs in `evidence`.

        A structure starts from the pixels that its prior and its tissue, `homes`, both make likely. From then
        on it is a class of its own, so what either claims the other no longer has to explain.
        """
        assert evidence.priors is not None
        started, count = time.perf_counter(), len(tissues.term.given())
        classes = Gaussians.from_spec(tissues.term.given(), evidence.observations)

        def tissue_odds(places: Array) -> Array:
            return independent(classes.costs(evidence.observations.take(places))).responsibilities

        places = starting_points(evidence.observations, count, evidence.usable)
        labels = tissue_odds(places).argmax(axis=1)
        members = [places[labels == label] if label in labels else places[:1] for label in range(count)]
        for prior, home in zip(evidence.priors[count:], homes):
            prior = prior if evidence.usable is None else np.where(evidence.usable, prior, np.inf)
            core = np.flatnonzero(prior <= prior.min() + np.log(2))
            odds = np.exp(-prior[core]) * (tissue_odds(core)[:, home] + 0.1)
            likely = core[odds >= np.median(odds)]
            members.append(likely[:: len(likely) // 256 + 1])
        start = Start(
            np.concatenate(members), np.repeat(np.arange(len(members)), [len(own) for own in members])
        )
        fit, step = self._fit(evidence, start, guests=len(homes))
        return Fitted(fit.term(self.term), step.alpha, fit.history, tissues.restarts + fit.restarts, started)

    def given(self, evidence: Evidence) -> Fitted:
        """Classes that the spec already holds, with alpha estimated if it is not given too."""
        if self.pairwise.alpha != "auto":
            return Fitted(self.term, self.pairwise.alpha)
        sample = evidence.tiles(self.fitting.pixels, evidence.sample(1))
        classes = Gaussians.from_spec(self.term.given(), sample.observations)
        step = LatticeStep(sample, self.pairwise, self.inference, self.fitting.sweeps)
        for _ in range(_ALPHA_ROUNDS):
            if step(classes.costs(sample.observations)).extra["alpha"] == step.alpha:
                break
        return Fitted(self.term, step.alpha)

    def _start(self, evidence: Evidence, count: int) -> Start:
        return first_labels(evidence, count, self.inference.seed, self.fitting.least_share)

    def _fit(self, evidence: Evidence, start: Start, guests: int = 0) -> tuple[Fit, LatticeStep]:
        sample = evidence.tiles(self.fitting.pixels, start.landmarks())
        step = LatticeStep(sample, self.pairwise, self.inference, self.fitting.sweeps)
        loop = HiddenField(sample.observations, start.groups(evidence), step, self.term, guests)
        loop.anchor = 0.0 if self.pairwise.alpha == 0 else _ANCHOR
        fit = loop.run(self.fitting)
        to_whole = evidence.extent / sample.extent
        for row in fit.history.log:
            row["energy"] *= to_whole
        return fit, step

    def _kmeans(self, evidence: Evidence, count: int) -> Fit:
        """Round classes of one size, so that each pixel goes to the nearest centre in the image's units."""
        observations = evidence.observations
        places = [starting_points(observations, count, evidence.usable), evidence.sample(_POINTS)]
        stretch = observations.scale / observations.scale.max()
        values = observations.values[:, np.concatenate(places)] * stretch[:, None]
        centres = kmeans(values, count, self.inference.seed)[0]
        variance = max(((values - centres[nearest(values, centres)].T) ** 2).mean(), 1e-6)
        covariances = np.tile(np.diag(variance / stretch**2), (count, 1, 1))
        classes = Gaussians(np.arange(count), np.ones(count), centres / stretch, covariances, np.eye(count))
        return Fit(observations, classes, np.empty((0, count)), History([], "converged"))
