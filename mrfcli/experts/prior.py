"""The prior's energy and its gradient, for float32 images (C, H, W) whose sides are multiples of PERIOD.

Each of four levels halves the image of the one before and has a site at every second row and column. With r
the responses of zero-mean 6 x 6 filters at a site, each divided by the standard deviation of its noise:

    u = log(1 + pooling @ r^2)
    h = f(mixing[0] * (u + link @ mean of the finer level's h) + bias[0])
    h += f(mixing[i] * h + bias[i])   for each further layer
    energy = (single . u + joint . h) / 2

u is a product of Student-t experts, and h lets them depend on each other. * is a 3 x 3 correlation over sites
and f a smooth rectifier. The biases, `single` and `joint` are functions of the noise spectrum.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from mrfcli.estimation.weights import MODE_INPUTS, load_weights, make_mode_flags
from mrfcli.experts.packing import allocate_aligned, pack_correlation, pack_matrix
from mrfcli.kernels import experts as kernels
from mrfcli.model.arrays import Array, Window
from mrfcli.model.bands import BAND_COUNT
from mrfcli.threads import run_each

LEVEL_COUNT = 4
PERIOD = 2**LEVEL_COUNT
# These two are part of the trained model; training/photo has the same values.
_MIN_LOG_SPECTRUM = -2.5
_MIN_RESPONSE_VARIANCE = 0.03
_SITES_PER_TASK = 4096
_NANOSECONDS_PER_CHANNEL = 4


class _Level:
    """The weights of one level."""

    def __init__(self, weights: dict[str, Array], index: int) -> None:
        self.pooling = pack_matrix(np.exp(weights[f"log_pooling_{index}"]))
        self.link = pack_matrix(weights[f"link_{index}"] / 4)
        self.mixing = [pack_correlation(layer) for layer in weights[f"mixing_{index}"]]
        self.conditioning = weights[f"conditioning_{index}"], weights[f"conditioning_bias_{index}"]
        self.filters = {mode: weights[f"{mode}_filters_{index}"] for mode in MODE_INPUTS}
        self.band_energy = {mode: weights[f"{mode}_band_energy_{index}"] for mode in MODE_INPUTS}
        self.width, self.filter_count = weights[f"log_pooling_{index}"].shape

    @property
    def map_widths(self) -> list[int]:
        """The channels of the responses, the reciprocal powers, two feature maps and each layer's gates."""
        return [self.filter_count] + [self.width] * (3 + len(self.mixing))


class Prior:
    """The levels, fine to coarse, with the steps and momenta of the descent that they were trained for."""

    def __init__(self, name: str) -> None:
        weights = load_weights(name)
        self.levels = [_Level(weights, index) for index in range(LEVEL_COUNT)]
        self.embedding = weights["embedding"], weights["embedding_bias"]
        self.steps, self.momenta = weights["steps"], weights["momenta"]

    @property
    def bytes_per_pixel(self) -> float:
        """The memory of a `ConditionedPrior`."""
        return sum(sum(level.map_widths) / 4**index for index, level in enumerate(self.levels))


@cache
def load_prior(name: str) -> Prior:
    """Return the shipped prior of the preset `name`."""
    return Prior(name)


class _ConditionedLevel:
    """One level under a given noise, with the feature maps of its last evaluation."""

    def __init__(
        self, level: _Level, mode: str, embedding: Array, variances: Array, site_sigma: Array
    ) -> None:
        self.level, self.site_gain = level, 1 / site_sigma
        filters = level.filters[mode][:, : len(variances)]
        filters = filters - filters.mean(axis=(2, 3), keepdims=True)  # lost in rounding to half precision
        response_variance = (level.band_energy[mode][:, : len(variances)] * variances).sum(axis=(1, 2))
        gains = (response_variance + _MIN_RESPONSE_VARIANCE) ** -0.5
        self.filters = pack_matrix(filters.reshape(len(filters), -1) * gains[:, None])
        conditioning: Array = level.conditioning[0] @ embedding + level.conditioning[1]
        *self.biases, joint, single = np.split(conditioning[:-1], len(level.mixing) + 2)
        self.joint, self.single = joint * np.exp(conditioning[-1]), single * np.exp(conditioning[-1])
        maps = (allocate_aligned(*site_sigma.shape, width) for width in level.map_widths)
        self.responses, self.reciprocals, self.features, self.spare, *self.gates = maps
        self.energy = np.empty(site_sigma.shape, np.float32)

    def run_bands(self, kernel: Callable[..., None], *arguments: object, phase_count: int = 1) -> None:
        """Run a kernel on all bands of rows. With two phases, adjacent bands never run at the same time."""
        height, width = len(self.energy), len(self.energy[0])
        band_count = math.ceil(height / kernels.BAND_HEIGHT)
        # The split depends on the size alone, so that sums keep their order on any number of threads.
        length = max(1, min(_SITES_PER_TASK // (kernels.BAND_HEIGHT * width), math.ceil(band_count / 4)))
        work = height * width * self.level.width * _NANOSECONDS_PER_CHANNEL / phase_count
        for phase in range(phase_count):
            starts = range(phase * length, band_count, phase_count * length)
            run_each(lambda first: kernel(*arguments, first, min(first + length, band_count)), starts, work)

    def run_forward(self, image: Array, finer: Array, needs_gradient: bool) -> None:
        level, stored = self.level, slice(None if needs_gradient else 0)
        weights = self.filters.forward, level.pooling.forward, level.link.forward
        outputs = self.responses[stored], self.reciprocals[stored], self.features, self.single, self.energy
        self.run_bands(kernels.compute_features, image, self.site_gain, *weights, finer, *outputs)
        for index, (mixing, bias, gates) in enumerate(zip(level.mixing, self.biases, self.gates)):
            energy = self.energy if gates is self.gates[-1] else self.energy[:0]
            targets = gates[stored], self.spare, self.joint, energy
            self.run_bands(
                kernels.mix_forward, self.features, mixing.forward, bias, float(index > 0), *targets
            )
            self.features, self.spare = self.spare, self.features

    def run_backward(self, coarser: _ConditionedLevel | None, gradient: Array) -> None:
        """Add to `gradient`. The energy's slopes by the features take the place of the features."""
        level, slopes = self.level, self.features
        if coarser is None:
            slopes[...] = self.joint
            self.gates[-1] *= self.joint
        else:
            link = coarser.level.link.adjoint
            coarser.run_bands(
                kernels.propagate_slopes, coarser.features, link, self.joint, slopes, self.gates[-1]
            )
        for mixing, gated, earlier_gates in reversed(
            list(zip(level.mixing, self.gates, [slopes[:0], *self.gates]))
        ):
            self.run_bands(kernels.mix_backward, gated, mixing.adjoint, slopes, earlier_gates)
        stored = slopes, self.single, self.reciprocals, self.responses, self.site_gain
        weights = level.pooling.adjoint, self.filters.adjoint
        self.run_bands(kernels.scatter_gradient, *stored, *weights, gradient, phase_count=2)


class ConditionedPrior:
    """A prior for images of one size under one noise.

    Args:
        mode: `gray`, `color` or `stack`: what the channels are. Both of the latter are after a DCT.
        variances: (C, BAND_COUNT), the noise's spectrum, with a total variance of about 1.
        sigma: (H, W) float32, the noise's standard deviation.
    """

    def __init__(self, prior: Prior, mode: str, variances: Array, sigma: Array) -> None:
        log_spectrum = np.zeros((4, BAND_COUNT))
        log_spectrum[: len(variances)] = np.log(np.maximum(variances, math.exp(2 * _MIN_LOG_SPECTRUM))) / 2
        variances = np.exp(2 * log_spectrum[: len(variances)])
        inputs = np.concatenate([log_spectrum.ravel() / 2, make_mode_flags(mode, len(variances))])
        embedding = prior.embedding[0] @ inputs.astype(np.float32) + prior.embedding[1]
        embedding *= (1 + np.tanh(embedding / 2)) / 2
        self.levels = []
        for level in prior.levels:
            sigma = _sum_blocks(sigma) / 4
            self.levels.append(_ConditionedLevel(level, mode, embedding, variances, sigma))
            # Halving the image moves each band one scale finer.
            variances = np.concatenate([variances[:, 3:], variances[:, -3:]], axis=1)
        self.channel_count = len(variances)

    def compute_energy(self, image: Array, window: Window, needs_gradient: bool = True) -> float:
        """Return the energy of the sites in `window`, which starts at a multiple of PERIOD."""
        finer, energy = np.empty((0, 0, 0), np.float32), 0.0
        for index, level in enumerate(self.levels):
            image = _sum_blocks(image) / 2 if index else image  # white noise keeps its strength
            level.run_forward(image, finer, needs_gradient)
            sites = tuple(slice(span.start >> (index + 1), -(-span.stop >> (index + 1))) for span in window)
            finer, energy = level.features, energy + float(level.energy[sites].sum(dtype=np.float64)) / 2
        return energy

    def compute_gradient(self) -> Array:
        """Return the gradient at the image last given to `compute_energy`. It overwrites what that stored."""
        coarser, gradient = None, np.zeros((self.channel_count, *self.levels[-1].energy.shape), np.float32)
        for level in reversed(self.levels):
            rows = np.repeat(gradient / 2, 2, axis=2)
            gradient = np.repeat(rows, 2, axis=1)
            level.run_backward(coarser, gradient)
            coarser = level
        return gradient


def pad_to_period(planes: Array) -> Array:
    """Return a copy of (..., H, W), mirrored below and to the right up to multiples of PERIOD."""
    margins = [(0, 0)] * (planes.ndim - 2) + [(0, -size % PERIOD) for size in planes.shape[-2:]]
    return np.pad(planes, margins, "symmetric")


def _sum_blocks(planes: Array) -> Array:
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return rows[..., ::2] + rows[..., 1::2]
