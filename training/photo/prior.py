"""The field of experts conditioned on a noise profile, with the descent that it is trained through."""

import math
from typing import NamedTuple

import numpy as np
import torch
from filter_bank import FilterBank, expand_modes
from torch import Tensor, nn
from torch.nn import functional
from transforms import BAND_COUNT, make_band_windows, make_dct_frequencies, make_dct_matrix

from examples import MODE_CHANNELS, Examples, get_active_channels

EMBEDDING_SIZE = 64
LEVEL_GAINS = (0.25, 0.05, 0.05, 0.03)
MIN_RESPONSE_VARIANCE = 0.03


def to_compute_type(tensor: Tensor) -> Tensor:
    tensor = tensor.bfloat16() if tensor.is_cuda else tensor
    return tensor.contiguous(memory_format=torch.channels_last)


def correlate(features: Tensor, kernels: Tensor) -> Tensor:
    return functional.conv2d(
        to_compute_type(features), to_compute_type(kernels), padding=kernels.shape[-1] // 2
    )


def transpose_kernels(kernels: Tensor) -> Tensor:
    return kernels.flip(2, 3).transpose(0, 1)


def upsample(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2)


def fold_border(padded: Tensor) -> Tensor:
    """Apply the adjoint of replicating two pixels on each side."""
    for axis in (2, 3):
        first, middle, last = padded.split([3, padded.shape[axis] - 6, 3], axis)
        padded = torch.cat([first.sum(axis, keepdim=True), middle, last.sum(axis, keepdim=True)], axis)
    return padded


def make_kernels(output_count: int, input_count: int, size: int) -> nn.Parameter:
    return nn.Parameter(
        torch.randn(output_count, input_count, size, size) * 0.5 / (size * math.sqrt(input_count))
    )


class Level(nn.Module):
    """The experts at one scale. `mrfcli/experts/prior.py` gives the energy."""

    def __init__(self, filter_count: int, width: int, depth: int, finer_width: int) -> None:
        super().__init__()
        self.bank = FilterBank(filter_count)
        distance = (torch.linspace(0, filter_count - 1, width)[:, None] - torch.arange(filter_count)).abs()
        self.log_pooling = nn.Parameter(0.3 * torch.randn_like(distance) - 1.6 * distance.sqrt() - 2)
        self.link = make_kernels(width, finer_width, 1) if finer_width else None
        self.mixing = nn.ParameterList(make_kernels(width, width, 3) for _ in range(depth))
        # Rows: the bias of each layer, the joint and the single weights, and the log gain.
        self.conditioning = nn.Linear(EMBEDDING_SIZE, (depth + 2) * width + 1)
        nn.init.zeros_(self.conditioning.weight)
        initial = [torch.zeros(depth * width), 0.1 * torch.randn(width), torch.full((width,), 48 / width)]
        self.conditioning.bias.data = torch.cat([*initial, torch.zeros(1)])


class LevelContext(NamedTuple):
    """What one level derives from the noise profile, which is the same in every step."""

    filters: Tensor
    filter_gain: Tensor
    site_gain: Tensor
    pooling: Tensor
    biases: tuple[Tensor, ...]
    joint: Tensor
    single: Tensor


class Prior(nn.Module):
    """Heavy-ball descent on (x - y)' C^-1 (x - y) / 2 + prior(x), preconditioned by the covariance C."""

    def __init__(
        self, filter_count: int, widths: tuple[int, ...], depths: tuple[int, ...], step_count: int
    ) -> None:
        super().__init__()
        self.embedding = nn.Linear(4 * BAND_COUNT + 8, EMBEDDING_SIZE)
        self.log_steps = nn.Parameter(torch.full((step_count,), -0.9 - 0.4 * math.log(step_count)))
        self.momenta = nn.Parameter(torch.zeros(step_count))
        self.levels = nn.ModuleList(
            Level(filter_count, *sizes) for sizes in zip(widths, depths, (0, *widths))
        )

    def make_contexts(self, sigma: Tensor, log_spectrum: Tensor, inputs: Tensor) -> list[LevelContext]:
        embedding = functional.silu(self.embedding(torch.cat([log_spectrum.flatten(1) / 2, inputs], 1)))
        variance, contexts = expand_modes((2 * log_spectrum).exp()[..., None], inputs)[..., 0], []
        for level, level_gain in zip(self.levels, LEVEL_GAINS):
            response_variance = variance.flatten(1) @ level.bank.compute_band_energy().flatten(1).T
            # Halving the image moves each band one scale finer.
            variance = torch.cat([variance[..., 3:], variance[..., -3:]], 2)
            sigma = functional.avg_pool2d(sigma, 2)
            conditioning = level.conditioning(embedding)[:, :, None, None]
            *biases, joint, single, log_gain = conditioning.split(len(level.log_pooling), 1)
            gain = level_gain * log_gain.exp()
            context = LevelContext(
                functional.pixel_unshuffle(level.bank.get_filters(), 2),
                (response_variance + MIN_RESPONSE_VARIANCE).rsqrt()[:, :, None, None],
                1 / sigma,
                level.log_pooling.exp()[..., None, None],
                tuple(biases),
                gain * joint,
                gain * single,
            )
            contexts.append(context)
        return contexts

    def compute_gradient(self, image: Tensor, inputs: Tensor, contexts: list[LevelContext]) -> Tensor:
        """Return the prior's gradient, written out so that training needs no second derivatives."""
        tape, features = [], None
        for level, context in zip(self.levels, contexts):
            planes = expand_modes(functional.pad(image, (2, 2, 2, 2), "replicate"), inputs)
            planes = functional.pixel_unshuffle(planes, 2).contiguous(memory_format=torch.channels_last)
            response = functional.conv2d(planes, context.filters) * context.filter_gain * context.site_gain
            response = to_compute_type(response)
            power = correlate(response * response, context.pooling) + 1
            linked = 0 if level.link is None else correlate(functional.avg_pool2d(features, 2), level.link)
            features, gates = power.log() + linked, []
            for index, (mixing, bias) in enumerate(zip(level.mixing, context.biases)):
                activation = correlate(features, mixing) + bias.to(features.dtype)
                gates.append((activation / 4 + 0.5).clamp(0, 1))
                features = 2 * gates[-1].square() + (activation - 2).relu() + (features if index else 0)
            tape.append((response, power, gates))
            image = functional.avg_pool2d(image, 2) * 2
        gradient, from_coarser = None, 0
        for level, context, (response, power, gates) in reversed(list(zip(self.levels, contexts, tape))):
            slope = context.joint.to(power.dtype) + from_coarser
            for index in reversed(range(len(gates))):
                slope = correlate(slope * gates[index], transpose_kernels(level.mixing[index])) + (
                    slope if index else 0
                )
            from_coarser = (
                0 if level.link is None else upsample(correlate(slope, transpose_kernels(level.link))) / 4
            )
            precision = correlate((slope + context.single) / power, transpose_kernels(context.pooling))
            force = to_compute_type(precision * response * context.filter_gain * context.site_gain)
            planes = functional.conv2d(force, to_compute_type(transpose_kernels(context.filters)), padding=2)
            padded = functional.pixel_shuffle(planes.float(), 2) * inputs[:, :, None, None]
            part = fold_border(get_active_channels(padded))
            gradient = part if gradient is None else part + upsample(gradient) / 2
        return gradient

    def forward(self, noisy: Tensor, sigma: Tensor, log_spectrum: Tensor, inputs: Tensor) -> Tensor:
        size, mean = noisy.shape[-1], noisy.mean((2, 3), keepdim=True)
        dct, windows = (
            make_dct_matrix(size, noisy.device),
            make_band_windows(make_dct_frequencies(size, noisy.device)),
        )
        spectrum = ((2 * log_spectrum).exp() @ windows.flatten(1)).unflatten(2, (size, size))
        contexts, noisy = self.make_contexts(sigma, log_spectrum, inputs), noisy - mean
        # Every step then has the same signature, so that it is compiled once.
        image, velocity = noisy.clone().requires_grad_(), torch.zeros_like(noisy)
        for step, momentum in zip(self.log_steps.exp(), self.momenta):
            coefficients = dct @ (self.compute_gradient(image.contiguous(), inputs, contexts) * sigma) @ dct.T
            direction = image - noisy + dct.T @ (coefficients * spectrum) @ dct * sigma
            velocity = momentum * velocity - step * direction
            image = image + velocity
        return image + mean

    def compute_loss(self, examples: Examples) -> Tensor:
        """The logarithm makes a decibel worth the same at each noise level; the floor limits flat crops."""
        restored = self(examples.noisy, examples.sigma, examples.log_spectrum, examples.inputs)
        error, noise = (
            (image - examples.target).square().mean((1, 2, 3)) for image in (restored, examples.noisy)
        )
        return (error / (noise + 1e-7) + 0.025).log().mean()

    def export_weights(self) -> dict[str, np.ndarray]:
        """Return the arrays that `mrfcli.experts.prior` reads."""
        arrays = {"steps": self.log_steps.exp(), "momenta": self.momenta}
        arrays |= {"embedding": self.embedding.weight, "embedding_bias": self.embedding.bias}
        for index, (level, gain) in enumerate(zip(self.levels, LEVEL_GAINS)):
            bias = level.conditioning.bias.clone()
            bias[-1] += math.log(gain)
            parts = {
                "log_pooling": level.log_pooling,
                "mixing": torch.stack(list(level.mixing)),
                "link": level.log_pooling[:, :0] if level.link is None else level.link[..., 0, 0],
                "conditioning": level.conditioning.weight,
                "conditioning_bias": bias,
            }
            for mode, channels in MODE_CHANNELS.items():
                parts[f"{mode}_filters"] = level.bank.get_filters()[:, channels]
                parts[f"{mode}_band_energy"] = level.bank.compute_band_energy()[:, channels]
            arrays |= {f"{name}_{index}": array for name, array in parts.items()}
        return {name: array.detach().cpu().numpy() for name, array in arrays.items()}
