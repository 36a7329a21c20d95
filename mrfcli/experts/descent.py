"""Descent on the posterior energy (x - y)' C^-1 (x - y) / 2 + prior(x), and inpainting under the prior."""

import math

import numpy as np

from mrfcli.experts.prior import ConditionedPrior, Prior, pad_to_period
from mrfcli.model.arrays import Array, Mask, Window
from mrfcli.model.bands import BAND_COUNT, BAND_FRACTIONS, filter_bands
from mrfcli.solvers.driver import Step, Stepper
from mrfcli.threads import run_each

_MIN_INPAINTING_ROUNDS, _MAX_INPAINTING_ROUNDS = 3, 10
_LAST_INPAINTING_LEVEL = 1 / 6  # relative to the first round's noise level
_INPAINTING_STEP = 0.72  # relative to the first learned step; at 1 it starts to overshoot
_INPAINTING_MOMENTUM = 0.5


class Descent(Stepper):
    """Heavy-ball steps, preconditioned by C, that the prior was trained for. They stop before the minimum.

    C = S K S, where S multiplies by `sigma` and K filters each channel by its band `variances`. The iterate
    is kept as x = y + C z, so the data term is z . (x - y) / 2 and C is never inverted.

    Args:
        noisy: (C, H, W) float32, padded to the prior's period, with holes already filled.
        window: the pixels whose energy is reported.
    """

    def __init__(
        self, prior: Prior, mode: str, noisy: Array, variances: Array, sigma: Array, window: Window
    ) -> None:
        total_variance = float((variances * BAND_FRACTIONS).sum(axis=1).mean())
        self.variances, self.sigma = variances / total_variance, sigma * math.sqrt(total_variance)
        self.prior = ConditionedPrior(prior, mode, self.variances, self.sigma)
        self.steps, self.momenta = prior.steps, prior.momenta
        self.step_index = 0
        self.noisy, self.window = noisy, window
        self.dual = self.velocity = self.change = np.zeros_like(noisy)
        self.prior.compute_energy(noisy, window)

    def step(self) -> Step:
        direction = self.prior.compute_gradient()
        direction += self.dual
        direction *= -self.steps[self.step_index]
        if self.step_index:
            direction += self.momenta[self.step_index] * self.velocity
        self.velocity, self.dual = direction, self.dual + direction
        self.step_index += 1
        self.change = np.empty_like(self.noisy)
        energy = sum(run_each(self._update_channel, range(len(self.noisy)), 10.0 * self.noisy.size))
        is_last = self.step_index == len(self.steps)
        energy += self.prior.compute_energy(self.noisy + self.change, self.window, needs_gradient=not is_last)
        return Step(energy, stop="end of the learned steps" if is_last else None)

    def _update_channel(self, channel: int) -> float:
        """Set x - y = C z for one channel, and return its data term."""
        dual, change = self.dual[channel], self.change[channel]
        np.multiply(filter_bands(dual * self.sigma, self.variances[channel]), self.sigma, out=change)
        return float((dual[self.window] * change[self.window]).sum(dtype=np.float64)) / 2


def inpaint(prior: Prior, mode: str, basis: Array, image: Array, holes: Mask) -> None:
    """Refine smoothly filled `holes` of a (C, H, W) image in units of its noise, in place.

    Each round takes a gradient step as if there were white noise of a falling level. High levels carry edges
    across, and lower ones add detail. `basis` is the (C, C) transform to the channels of `mode`.
    """
    first = max(_measure_contrast(image), 1.0)
    last = max(first * _LAST_INPAINTING_LEVEL, 1.0)
    extra_rounds = _MAX_INPAINTING_ROUNDS - _MIN_INPAINTING_ROUNDS
    round_count = _MIN_INPAINTING_ROUNDS + round(
        extra_rounds * math.log(last / first, _LAST_INPAINTING_LEVEL)
    )
    sigma = pad_to_period(np.ones(image.shape[1:], np.float32))
    conditioned = ConditionedPrior(prior, mode, np.ones((len(image), BAND_COUNT)), sigma)
    velocity = np.zeros_like(image)
    for level in np.geomspace(first, last, round_count).tolist():
        conditioned.compute_energy(pad_to_period(mix_channels(basis / level, image)), np.s_[0:0, 0:0])
        gradient = conditioned.compute_gradient()[:, : image.shape[1], : image.shape[2]]
        velocity *= _INPAINTING_MOMENTUM
        velocity -= mix_channels(basis.T * (_INPAINTING_STEP * prior.steps[0] * level), gradient)
        np.add(image, velocity, out=image, where=holes)


def mix_channels(matrix: Array, planes: Array) -> Array:
    """Multiply the first axis of float32 `planes` by a small matrix."""
    return np.tensordot(matrix.astype(np.float32), planes, 1)


def _measure_contrast(planes: Array) -> float:
    """Return the 90th percentile of the differences over four pixels."""
    steps = [np.abs(np.diff(planes[:, ::4, ::4], axis=axis)).ravel() for axis in (1, 2)]
    ordered = np.sort(np.concatenate([*steps, [0]]))
    return float(ordered[len(ordered) * 9 // 10])
