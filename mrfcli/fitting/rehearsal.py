"""Chooses alpha for a noisy label image by estimating the errors that each candidate would leave."""

from collections.abc import Callable
from functools import cache

import numpy as np

from mrfcli.fitting.dither import are_halftone_dots
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.pixels import boundaries, centred_sums

_LIGHT_NOISE_RATE, _MODERATE_NOISE_RATE = 0.045, 0.085
# Values of alpha, relative to the mismatch cost on 4 neighbors. Above 1/2 it removes 2 x 2 dots and thin
# lines, above 3/8 specks of three pixels, above 1/3 those of two, and above 1/4 single pixels.
_REMOVES_TRIPLES, _REMOVES_PAIRS, _REMOVES_SINGLES, _REMOVES_NOTHING = 0.44, 0.35, 0.29, 0.2
_ALPHA_STEP, _MAX_ALPHA_STEPS = 1.3, 6
_MAX_ERROR_RATIO = 0.9  # a higher alpha must lower the simulated errors at least this much
_ERASED_MARK_PENALTY = 4  # further errors charged for a pixel of a dot or a line that disappears entirely
# Probes are the pixels with (8 z + 12 y + x) % 29 equal to an offset. In a plane they are 5.4 pixels apart,
# and they coincide with no row, column or short period.
_PROBE_PERIOD, _PROBE_STRIDES, _PROBE_OFFSETS = 29, (8, 12, 1), (0, 14)


class AlphaSearch:
    """Estimates alpha, relative to the mismatch cost, on a sample of an image.

    Args:
        restore: maps observed labels and a relative alpha to restored labels.
        observations: the observed labels of the sample.
        valid_mask: the pixels at which errors count.
        rate: the estimated flip rate, without a lower limit.
    """

    def __init__(
        self,
        restore: Callable[[Array, float], Array],
        observations: Array,
        valid_mask: Mask | None,
        label_count: int,
        rate: float,
    ) -> None:
        self._restore, self._observations = restore, observations
        self._valid_mask = np.ones(observations.shape, bool) if valid_mask is None else valid_mask
        self._label_count, self._rate = label_count, rate
        self._restore_observations = cache(lambda alpha: restore(observations, alpha))

    def find_alpha(self, has_dotted_line: Callable[[], bool]) -> float:
        """Return the relative alpha: below 1/2 under light noise, and otherwise that of the fewest errors.

        Under moderate noise it is also below 1/2 if `has_dotted_line`, which examines the whole image.
        """
        if self._rate < _LIGHT_NOISE_RATE:
            return self._find_alpha_for_light_noise()
        if self._rate < _MODERATE_NOISE_RATE and has_dotted_line():
            return self._find_lower_alpha(_REMOVES_TRIPLES, 0) or _REMOVES_TRIPLES
        alpha = 0.47 + 1.15 * self._rate  # suits printed and handwritten text
        truth = self._restore_observations(alpha)
        generator = np.random.default_rng(0)
        other_labels = self._draw_other_labels(truth, generator)
        simulated = np.where(generator.random(truth.shape) < self._rate, other_labels, truth)
        simulated = simulated.astype(self._observations.dtype)
        restore_simulated = cache(lambda alpha: self._restore(simulated, alpha))

        penalty = 0.0
        if self._rate < _MODERATE_NOISE_RATE:
            marks = self._count_erased_marks(self._restore_observations(_REMOVES_TRIPLES), truth)
            chance_marks = self._count_erased_marks(
                restore_simulated(_REMOVES_TRIPLES), restore_simulated(alpha)
            )
            # Marks have about 4 pixels each, so this subtracts the chance count and 2 standard deviations.
            penalty = _ERASED_MARK_PENALTY * max(marks - chance_marks - 4 * chance_marks**0.5, 0)
        lower_alpha = self._find_lower_alpha(alpha, penalty)
        return lower_alpha or self._find_higher_alpha(alpha, restore_simulated, truth)

    def _find_alpha_for_light_noise(self) -> float:
        """Return the highest alpha that keeps dots and thin lines, and changes little more than was flipped.

        Real specks are often several pixels wide, so up to 1% of the ink may go if there is any noise.
        """
        labels = self._observations[self._valid_mask]
        flip_count = self._rate * len(labels)
        ink_count = len(labels) - np.bincount(labels).max(initial=0)
        max_excess = max(flip_count / 2 + 3 * flip_count**0.5 + 4, min(0.01 * ink_count, 5 * flip_count))
        for alpha in (_REMOVES_TRIPLES, _REMOVES_SINGLES):
            changed = self._restore_observations(alpha) != self._observations
            if self._count(changed) <= flip_count + max_excess:
                return _REMOVES_NOTHING if are_halftone_dots(self._observations, changed) else alpha
        return _REMOVES_NOTHING

    def _find_lower_alpha(self, alpha: float, penalty: float) -> float | None:
        """Return a lower alpha that leaves fewer errors than `alpha` and its `penalty`, if there is one.

        A simulation cannot decide this, since its truth is a restoration that has already lost the detail.
        """
        best_alpha, best_errors = None, self._estimate_errors(alpha)
        candidates = (_REMOVES_TRIPLES, _REMOVES_PAIRS, _REMOVES_SINGLES, _REMOVES_NOTHING)
        for candidate in (candidate for candidate in candidates if candidate < alpha):
            errors = self._estimate_errors(candidate)
            difference = errors - best_errors
            standard_error = np.sqrt(np.square(difference).sum())
            if difference.sum() + standard_error < penalty:
                best_alpha, best_errors, penalty = candidate, errors, 0
            elif difference.sum() - standard_error > penalty:
                break
        return best_alpha

    def _find_higher_alpha(
        self, alpha: float, restore_simulated: Callable[[float], Array], truth: Array
    ) -> float:
        """Raise `alpha` while that clearly lowers the errors in a simulation with a known `truth`."""
        error_count = self._count(restore_simulated(alpha) != truth)
        for _ in range(_MAX_ALPHA_STEPS):
            next_error_count = self._count(restore_simulated(alpha * _ALPHA_STEP) != truth)
            if next_error_count >= _MAX_ERROR_RATIO * error_count - 2:
                break
            alpha, error_count = alpha * _ALPHA_STEP, next_error_count
        return alpha

    def _estimate_errors(self, alpha: float) -> Array:
        """Return terms, one for each pixel, whose sum estimates the errors at `alpha` up to a constant.

        The estimate needs no truth. It inverts the flip channel, given a pixel's restored label both as
        observed and with its observation replaced by another label. The second is measured at sparse probes.
        """
        observations, rate = self._observations, self._rate
        cross_rate = rate / (self._label_count - 1)
        contrast = 1 - rate - cross_rate
        errors = (self._restore_observations(alpha) != observations) * ((1 - rate) / contrast - cross_rate)
        replacements = self._draw_other_labels(observations, np.random.default_rng(1))
        coordinates: tuple[Array, ...] = np.indices(observations.shape, sparse=True)
        phases = sum(axis * stride for axis, stride in zip(coordinates[::-1], _PROBE_STRIDES[::-1]))
        weight = rate * _PROBE_PERIOD / len(_PROBE_OFFSETS)
        for offset in _PROBE_OFFSETS:
            probes = np.asarray(phases) % _PROBE_PERIOD == offset
            restored = self._restore(np.where(probes, replacements, observations), alpha)[probes]
            errors[probes] += weight * (
                (restored != observations[probes]) / contrast + (restored == replacements[probes])
            )
        return errors * self._valid_mask

    def _count_erased_marks(self, detailed: Array, smoothed: Array) -> int:
        """Count the pixels at which `detailed` differs from `smoothed` away from any of its boundaries."""
        near_boundary = centred_sums(boundaries(smoothed), (3,) * smoothed.ndim)
        return self._count((detailed != smoothed) & (near_boundary == 0))

    def _draw_other_labels(self, labels: Array, generator: np.random.Generator) -> Array:
        offsets = generator.integers(1, self._label_count, labels.shape)
        return ((labels + offsets) % self._label_count).astype(self._observations.dtype)

    def _count(self, pixels: Mask) -> int:
        return int(np.count_nonzero(pixels & self._valid_mask))
