"""The network that reads a noise profile from a set of patches. It ignores the image's scale and offset."""

from typing import NamedTuple

import numpy as np
import torch
from filter_bank import FilterBank, expand_modes
from torch import Tensor, nn
from torch.nn import functional
from transforms import BAND_COUNT

from examples import MODE_CHANNELS, Examples, get_active_channels

PATCH_SIZE = 32
FILTER_COUNT = 48
LEVEL_COUNT = 3
WIDTH = 192
BLOCK_COUNT = 3
HEAD_COUNT = 8
MIN_POWER = 1e-4


class Descriptions(NamedTuple):
    """The features of each patch (N, P, F), with the targets and flags of `Examples`."""

    features: Tensor
    log_sigma: Tensor  # (N, P), relative to the scale that the patches were divided by
    log_spectrum: Tensor
    inputs: Tensor
    is_white: Tensor


def cut_patches(images: Tensor) -> Tensor:
    """Return (N, patches, C, PATCH_SIZE, PATCH_SIZE)."""
    return (
        images.unfold(2, PATCH_SIZE, PATCH_SIZE)
        .unfold(3, PATCH_SIZE, PATCH_SIZE)
        .flatten(2, 3)
        .transpose(1, 2)
    )


class Block(nn.Module):
    """Updates each patch's features from themselves and from an attention-weighted mean over the patches."""

    def __init__(self) -> None:
        super().__init__()
        self.attention, self.summary = nn.Linear(WIDTH, HEAD_COUNT), nn.Linear(WIDTH, WIDTH)
        self.hidden, self.output = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def pool_patches(self, features: Tensor, log_mask: Tensor) -> Tensor:
        weights = (self.attention(features) + log_mask).softmax(1)
        return (weights[..., None] * features.unflatten(2, (HEAD_COUNT, -1))).sum(1).flatten(1)


class Estimator(nn.Module):
    """`mrfcli/estimation/noise_network.py` evaluates the same function."""

    def __init__(self) -> None:
        super().__init__()
        self.banks = nn.ModuleList(FilterBank(FILTER_COUNT) for _ in range(LEVEL_COUNT))
        self.log_pooling = nn.Parameter(-torch.linspace(2, 6, FILTER_COUNT).repeat(LEVEL_COUNT, 1))
        self.stem = nn.Linear(3 * LEVEL_COUNT * FILTER_COUNT + 8 + 8, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCK_COUNT + 1))
        self.head = nn.Linear(WIDTH, 1 + 4 * BAND_COUNT)
        nn.init.zeros_(self.head.weight)

    def describe(self, examples: Examples) -> Descriptions:
        patches, inputs = cut_patches(examples.noisy), examples.inputs
        clipped = cut_patches(examples.clipped).mean((3, 4))
        means = patches.mean((3, 4))
        roughness = patches[:, :, 0].diff(dim=2).square().mean((2, 3)) + patches[:, :, 0].diff(
            dim=3
        ).square().mean((2, 3))
        roughness = roughness + 1e-6 * roughness.mean(1, keepdim=True) + 1e-12
        scale = (roughness.log().mean(1) / 2).exp()[:, None, None] / 2
        low, high = means[..., :1].amin(1, keepdim=True), means[..., :1].amax(1, keepdim=True)
        span = high - low + scale
        image = ((patches - means[..., None, None]) / scale[..., None, None]).flatten(0, 1)
        image, features = expand_modes(image, inputs.repeat_interleave(patches.shape[1], 0)), []
        for bank, log_pooling in zip(self.banks, self.log_pooling):
            planes = functional.pixel_unshuffle(image, 2).contiguous(memory_format=torch.channels_last)
            responses = functional.conv2d(planes, functional.pixel_unshuffle(bank.get_filters(), 2))
            power = responses.square().flatten(2).transpose(1, 2) + MIN_POWER
            flatness = (power * log_pooling.exp()).sum(2, keepdim=True) ** -2
            flat_power = (power * flatness).sum(1) / flatness.sum(1)
            features += [power.mean(1).log() / 2, flat_power.log() / 2, power.log().mean(1) / 2]
            image = functional.avg_pool2d(image, 2) * 2
        brightness = (means[..., :1] - low) / span
        context = torch.cat([inputs, (span / scale).log()[:, 0] / 2], 1)[:, None].expand(
            -1, patches.shape[1], -1
        )
        statistics = [
            brightness,
            brightness.clamp(min=0).sqrt(),
            (means[..., 1:] / span).tanh(),
            clipped.sqrt(),
            context,
        ]
        features = torch.cat([torch.cat(features, 1).unflatten(0, patches.shape[:2]), *statistics], 2)
        log_sigma = cut_patches(examples.sigma).square().mean((2, 3, 4)).log() / 2 - scale.log()[..., 0]
        return Descriptions(features, log_sigma, examples.log_spectrum, inputs, examples.is_white)

    def forward(self, features: Tensor, log_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the relative log sigma of each patch (N, P) and the log spectrum (N, 4, BAND_COUNT)."""
        hidden = self.stem(features)
        for block in self.blocks[:-1]:
            summary = block.summary(block.pool_patches(hidden, log_mask))[:, None]
            hidden = hidden + block.output(functional.silu(block.hidden(hidden) + summary))
        last = self.blocks[-1]
        summary = last.summary(last.pool_patches(hidden, log_mask))
        log_spectrum = self.head(last.output(functional.silu(summary)))[:, 1:].unflatten(1, (4, BAND_COUNT))
        log_sigma = self.head(functional.silu(last.hidden(hidden) + summary[:, None]))[..., 0]
        return log_sigma, log_spectrum

    def compute_loss(self, batch: Examples | Descriptions) -> Tensor:
        examples = self.describe(batch) if isinstance(batch, Examples) else batch
        # Small images have few patches.
        column = examples.log_sigma[..., None]
        is_kept = torch.rand_like(column) < torch.rand_like(column[:, :1]) * 3 + 0.2
        log_sigma, log_spectrum = self(examples.features, -30.0 * ~is_kept)
        sigma_error = log_sigma - examples.log_sigma
        band_error = log_spectrum - examples.log_spectrum + sigma_error.mean(1)[:, None, None]
        weights = get_active_channels(examples.inputs)
        weights = torch.cat([2 * weights[:, :1], weights[:, 1:]], 1)
        band_loss = (band_error.abs().mean(2) * weights).sum(1) / weights.sum(1)
        # White noise has an exact profile, whose errors would otherwise be lost among the others'.
        return ((sigma_error.abs().mean(1) + band_loss) * (1 + examples.is_white.flatten())).mean()

    def export_weights(self) -> dict[str, np.ndarray]:
        """Return the arrays that `mrfcli.estimation.noise_network` reads."""
        arrays = {name: array for name, array in self.state_dict().items() if not name.startswith("banks")}
        filters = torch.stack([bank.get_filters() for bank in self.banks])
        arrays |= {f"{mode}_filters": filters[:, :, channels] for mode, channels in MODE_CHANNELS.items()}
        return {name: array.detach().cpu().numpy() for name, array in arrays.items()}
