"""Restores one block of an image: a tile of a few slices in one channel or in three colors."""

import math
import time
from typing import NamedTuple

import numpy as np

from mrfcli.experts.descent import Descent, inpaint, mix_channels
from mrfcli.experts.prior import PERIOD, Prior, load_prior, pad_to_period
from mrfcli.model.arrays import Array, Mask, Window
from mrfcli.model.bands import compute_local_mean, make_dct_matrix
from mrfcli.model.pixels import spread
from mrfcli.solvers.driver import History, drive
from mrfcli.terms.profile import STACK_DEPTH, NoiseShape

# Single precision would lose the rest of an image beside values further out than this many noise levels.
_MAX_DISTANCE = 1e6
_MIN_VARIANCE = 1e-12
# In photons: the bias, and the count at which it halves. tests/test_recognition.py pins them.
_PHOTON_BIAS, _DARK_PHOTONS = 0.06, 0.1
_INPAINTING_PRIOR = "photo-fast"


class BlockNoise(NamedTuple):
    """The noise of the channels that are restored together.

    Attributes:
        sigmas: (colors,), in the image's units.
        center: a typical value, which becomes 0 in working units.
        strengths: (colors,), multiplying the noise in brightness and in each color difference.
        fractions: (colors,), how much of the change to each of them is applied.
    """

    shape: NoiseShape
    sigmas: Array
    center: float
    strengths: Array
    fractions: Array

    def normalize(self, values: Array, valid: Mask | None) -> Array:
        """Return (colors, ...) values as float32 multiples of sigma from the center; 0 where not valid."""
        real = (
            np.promote_types(values.dtype, np.float32)
            if values.itemsize != 4 or values.dtype.kind == "f"
            else float
        )
        sigmas = self.sigmas.reshape(-1, *(1,) * (values.ndim - 1)).astype(real)
        with np.errstate(over="ignore", invalid="ignore"):
            normalized = np.subtract(values, self.center, dtype=real, order="C")
            normalized /= sigmas
        np.clip(normalized, -_MAX_DISTANCE, _MAX_DISTANCE, out=normalized)
        if valid is not None:
            normalized[~valid] = 0
        return normalized.astype(np.float32, copy=False)

    @property
    def relative_gain(self) -> float:
        """The value of one photon in units of sigma: the slope of the variance over brightness."""
        knots, factors = self.shape.brightness or [0.0], self.shape.factors or [1.0]
        return float(self.sigmas.mean() * (factors[-1] ** 2 - factors[0] ** 2) / (knots[-1] - knots[0] or 1))

    def compute_variances(self, depth: int) -> Array:
        """Return (colors, depth, bands) after a DCT across colors and slices."""
        across = np.square(self.shape.slice_spectrum or [1.0] * STACK_DEPTH)
        across = np.interp(np.linspace(0, 1, depth), np.linspace(0, 1, STACK_DEPTH), across)
        in_plane = np.square(self.shape.spectrum * self.strengths[:, None])
        return np.maximum(in_plane[:, None] * (across / across.mean())[:, None], _MIN_VARIANCE)


class Block(NamedTuple):
    """Arrays are (colors, depth, H, W) views, and a mask that would select everything is None.

    Attributes:
        valid: which values are data.
        inside: which are to be restored.
        core: the rows and columns whose result is used.
        position: (H, W), the noise's factor for position, if it has one.
    """

    values: Array
    valid: Mask | None
    inside: Mask | None
    core: Window
    position: Array | None


def restore_block(
    prior: Prior, block: Block, noise: BlockNoise, iterations: int
) -> tuple[Array, list[History]]:
    """Return the change to the normalized values of the core, and the history of each descent."""
    start_time, (color_count, depth) = time.perf_counter(), block.values.shape[:2]
    noisy = noise.normalize(block.values, block.valid)
    filling: Array | float = 0.0
    if block.valid is not None and not block.valid.all():
        _fill_holes(noisy, block.valid, block.inside)
        filling = (noisy * ~block.valid)[:, :, *block.core]
    core_shape = noisy[:, :, *block.core].shape
    if not np.ptp(noisy[..., noisy.shape[2] // 2, :]) and not np.ptp(noisy):
        return np.zeros(core_shape, np.float32) + filling, []

    basis = np.kron(make_dct_matrix(color_count), make_dct_matrix(depth))
    planes = pad_to_period(noisy).reshape(len(basis), *(size + -size % PERIOD for size in noisy.shape[2:]))
    planes = planes if len(basis) == 1 else mix_channels(basis, planes)
    del noisy
    sigma = np.ones(planes.shape[1:], np.float32)
    if noise.shape.factors:
        brightness = compute_local_mean(planes[0]) * (noise.sigmas.mean() / math.sqrt(len(basis)))
        sigma = np.sqrt(noise.shape.compute_brightness_variance(brightness + noise.center), dtype=np.float32)
    if block.position is not None:
        sigma *= pad_to_period(block.position)

    # In a stack, each color component is a stack of its own.
    mode = _select_mode(color_count, depth)
    groups = planes.reshape(-1, {"gray": 1, "color": color_count, "stack": depth}[mode], *planes.shape[1:])
    changes, histories = [], []
    for group, variances in zip(groups, noise.compute_variances(depth).reshape(*groups.shape[:2], -1)):
        descent = Descent(prior, mode, group, variances, sigma, block.core)
        histories.append(drive(descent, iterations, 0, start_time))
        changes.append(descent.change[:, *block.core])
        del descent
        start_time = time.perf_counter()
    if noise.shape.is_white and (gain := noise.relative_gain) > 0:
        # A pixel's own photons raise its estimated variance and lower its weight, which darkens the result.
        variance = np.square(sigma[block.core])
        bias = _PHOTON_BIAS * gain * variance / (variance + _DARK_PHOTONS * gain**2)
        changes[0][0] += bias * (min(noise.strengths[0], 1) / math.sqrt(len(basis)))
    inverse = basis.T * noise.fractions.repeat(depth)
    change = changes[0] if inverse.tolist() == [[1]] else mix_channels(inverse, np.concatenate(changes))
    return change.reshape(core_shape) + filling, histories


def _select_mode(color_count: int, depth: int) -> str:
    """The sum and the difference of only two slices are restored better as two gray images."""
    return "stack" if depth > 2 else "color" if depth == 1 and color_count == 3 else "gray"


def _fill_holes(noisy: Array, valid: Mask, inside: Mask | None) -> None:
    """Interpolate every invalid value, then refine with the prior those that are to be restored."""
    for volume, is_known in zip(noisy, valid):
        volume[...] = spread(volume, is_known.astype(np.float32))
    holes = ~valid if inside is None else inside & ~valid
    color_count, depth = noisy.shape[:2]
    mode = "stack" if depth > 1 else _select_mode(color_count, depth)
    groups = [(noisy[:, 0], holes[:, 0])] if depth == 1 else zip(noisy, holes)
    for group, group_holes in groups:
        if group_holes.any():
            basis = make_dct_matrix(len(group))
            inpaint(load_prior(_INPAINTING_PRIOR), mode, basis, group, group_holes)
