"""Linear transforms and random draws on batches of shape (N, C, H, W)."""

import math

import torch
from torch import Tensor

SCALE_COUNT = 4
BAND_COUNT = 3 * SCALE_COUNT


def make_dct_matrix(size: int, device: torch.device | str = "cpu") -> Tensor:
    index = torch.arange(size, device=device, dtype=torch.float64)
    waves = torch.cos(math.pi / size * torch.outer(index, index + 0.5))
    return (waves / waves.norm(dim=1, keepdim=True)).float()


def make_dct_frequencies(size: int, device: torch.device | str = "cpu") -> Tensor:
    return math.pi / size * torch.arange(size, device=device)


def make_band_windows(frequency: Tensor) -> Tensor:
    """Return (BAND_COUNT, size, size) windows that sum to 1: a-trous [1, 2, 1] / 4 bands, fine to coarse."""
    windows, lowpass = [], 1.0
    for scale in range(SCALE_COUNT):
        columns = torch.cos(frequency * 2**scale / 2).square()[None]
        rows = columns.T
        parts = (rows * (1 - columns), (1 - rows) * columns, (1 - rows) * (1 - columns))
        windows += [lowpass * part for part in parts]
        lowpass = lowpass * rows * columns
    windows[-3:] = [window + lowpass / 3 for window in windows[-3:]]
    return torch.stack(windows)


def apply_filter(images: Tensor, response: Tensor) -> Tensor:
    """Multiply the DCT of square images by `response`, which filters them with mirrored borders."""
    dct = make_dct_matrix(images.shape[-1], images.device)
    return dct.T @ (dct @ images @ dct.T * response) @ dct


def apply_blur(images: Tensor, sigma_y: Tensor | float, sigma_x: Tensor | float | None = None) -> Tensor:
    """Apply a Gaussian blur whose sigmas, in pixels, may differ by image."""
    sigma_x = sigma_y if sigma_x is None else sigma_x
    frequency = make_dct_frequencies(images.shape[-1], images.device)
    exponent = (frequency[:, None] * sigma_y) ** 2 + (frequency * sigma_x) ** 2
    return apply_filter(images, torch.exp(-exponent / 2))


def mix_channels(matrix: Tensor, images: Tensor) -> Tensor:
    """Multiply each pixel by a matrix of shape (C', C) or (N, C', C)."""
    return (matrix @ images.flatten(2)).unflatten(2, images.shape[2:])


def normalize_power(images: Tensor) -> Tensor:
    return images / (images.square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-9)


def draw_uniform(like: Tensor, low: float, high: float, channel_count: int = 1) -> Tensor:
    return low + (high - low) * torch.rand(len(like), channel_count, 1, 1, device=like.device)


def draw_log_uniform(like: Tensor, low: float, high: float, channel_count: int = 1) -> Tensor:
    return draw_uniform(like, math.log(low), math.log(high), channel_count).exp()


def draw_flag(like: Tensor, probability: float) -> Tensor:
    return draw_uniform(like, 0, 1) < probability


def correlate_slices(white: Tensor, sigma: Tensor) -> Tensor:
    """Correlate independent channels as a Gaussian blur of `sigma` slices would."""
    slice_count = white.shape[1]
    source = torch.arange(slice_count, device=white.device) - (slice_count - 1) / 2
    # Each output is a normalized Gaussian mix of sources that spread out as the blur widens.
    distance = (source[:, None] - source * sigma[:, 0].clamp(min=1)) / (sigma[:, 0] + 1e-3)
    weights = torch.exp(-(distance**2) / 2) + 1e-12
    return mix_channels(weights / weights.norm(dim=2, keepdim=True), white)


def draw_field(like: Tensor, sigma: Tensor | float, slice_sigma: Tensor | None = None) -> Tensor:
    """Return a smooth Gaussian field of unit power. Its channels are slices if `slice_sigma` is given."""
    white = torch.randn_like(like)
    if slice_sigma is not None and like.shape[1] > 1:
        white = correlate_slices(white, slice_sigma)
    return normalize_power(apply_blur(white, sigma))
