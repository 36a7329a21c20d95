"""Training examples: simulated pairs in decorrelated channels, with the profile of their true noise."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import simulation
import torch
from content import SLICE_COUNT, Photographs, draw_fluorescence, draw_tissue
from torch import Tensor
from torch.nn import functional
from transforms import (
    apply_blur,
    apply_filter,
    draw_field,
    draw_flag,
    draw_uniform,
    make_band_windows,
    make_dct_frequencies,
    make_dct_matrix,
    mix_channels,
)

KNOT_COUNT = 6
MIN_LOG_SPECTRUM = -2.5
CROP_MARGIN = 16
# Each mode has filters of its own, on these input channels of the models.
MODE_CHANNELS = {"gray": slice(0, 1), "color": slice(1, 4), "stack": slice(4, 8)}
# (mode, content, noise): the relative frequency in training a prior, and in training the estimator.
FAMILIES = {
    ("gray", "photo", "white"): (22, 9),
    ("gray", "tissue", "white"): (1, 1.5),
    ("gray", "fluorescence", "white"): (1, 1.5),
    ("gray", "fluorescence", "photon"): (12, 12),
    ("gray", "photo", "photon"): (2, 3),
    ("gray", "photo", "filtered"): (4, 6),
    ("gray", "tissue", "filtered"): (1, 2),
    ("gray", "camera", "camera"): (2, 3),
    ("gray", "photo", "none"): (0.5, 7),
    ("gray", "tissue", "none"): (0.2, 0.5),
    ("color", "photo", "white"): (6, 4),
    ("color", "camera", "camera"): (27, 26),
    ("color", "photo", "camera"): (3, 3),
    ("color", "photo", "filtered"): (2.5, 4),
    ("color", "photo", "photon"): (1, 1.5),
    ("color", "photo", "none"): (0.5, 6),
    ("stack", "photo", "white"): (3.5, 2),
    ("stack", "tissue", "white"): (5, 2),
    ("stack", "fluorescence", "photon"): (4, 3.5),
    ("stack", "photo", "filtered"): (1.5, 2),
    ("stack", "tissue", "filtered"): (1.5, 2),
    ("stack", "photo", "none"): (0.2, 1),
    ("stack", "tissue", "none"): (0.2, 0.5),
}


class Examples(NamedTuple):
    """Images have SLICE_COUNT channels after a DCT across channels; unused channels are 0."""

    noisy: Tensor
    target: Tensor
    clipped: Tensor  # (N, 2, H, W): the fraction of channels at the image's minimum and at its maximum
    inputs: Tensor  # (N, 8): 1 for the model's input channels in use
    sigma: Tensor  # (N, 1, H, W)
    log_spectrum: Tensor  # (N, SLICE_COUNT, BAND_COUNT); 0 for white noise
    is_white: Tensor


def get_active_channels(inputs: Tensor) -> Tensor:
    """Sum (N, 8, ...) over the modes, giving (N, SLICE_COUNT, ...)."""
    gray, color, stack = (inputs[:, channels] for channels in MODE_CHANNELS.values())
    return torch.cat([stack[:, :1] + color[:, :1] + gray, stack[:, 1:3] + color[:, 1:], stack[:, 3:]], 1)


def draw_clean(photographs: Photographs, mode: str, content: str, count: int, size: int) -> Tensor:
    if content == "camera":
        return photographs.draw_full_resolution(count, size)
    draw: Callable[[int, int], Tensor] = {
        "gray": photographs.draw_gray,
        "color": photographs.draw_color,
        "stack": photographs.draw_video,
    }[mode]
    photos = draw(count, size)
    if content == "photo":
        return apply_blur(photos, draw_uniform(photos, 0.4, 1.3) * draw_flag(photos, 0.1)).clamp(0, 1)
    return draw_tissue(photos) if content == "tissue" else draw_fluorescence(photos)


def draw_family(
    photographs: Photographs, family: tuple[str, str, str], count: int, size: int
) -> list[Tensor]:
    """Return noisy, target, clipped, inputs, and the sigma of white noise or 0."""
    mode, content, noise = family
    clean = draw_clean(photographs, mode, content, count, size + CROP_MARGIN)
    sigma = simulation.draw_white_sigma(clean) * (noise == "white")
    noisy, target = {
        "white": lambda: simulation.add_white_noise(clean, sigma),
        "photon": lambda: simulation.add_photon_noise(clean),
        "filtered": lambda: simulation.add_filtered_noise(clean),
        "camera": lambda: simulation.add_camera_noise(clean, mode == "gray"),
        "none": lambda: simulation.add_no_noise(clean),
    }[noise]()
    noisy = torch.where(draw_flag(noisy, 0.75), (noisy * 255).round() / 255, noisy)
    # Most files keep the alignment of JPEG's blocks.
    is_aligned = draw_flag(noisy, 0.65)
    top, left = np.random.randint(0, CROP_MARGIN + 1, 2)
    aligned, shifted = (
        np.s_[:, :, 8 : 8 + size, 8 : 8 + size],
        np.s_[:, :, top : top + size, left : left + size],
    )
    noisy, target = (torch.where(is_aligned, images[aligned], images[shifted]) for images in (noisy, target))
    limits = noisy.amin((1, 2, 3), keepdim=True), noisy.amax((1, 2, 3), keepdim=True)
    clipped = torch.cat([(noisy == limit).float().mean(1, keepdim=True) for limit in limits], 1)

    channel_count = noisy.shape[1]
    used_count = torch.full((count,), channel_count, device=noisy.device)
    if mode == "stack":
        used_count -= (draw_uniform(noisy, -12, 3).relu().long()).flatten()
    matrices = noisy.new_zeros(channel_count + 1, SLICE_COUNT, channel_count)
    for used in range(1, channel_count + 1):
        matrices[used, :used, :used] = make_dct_matrix(used, noisy.device)
    inputs = noisy.new_zeros(count, 8)
    inputs[:, MODE_CHANNELS[mode]] = (
        torch.arange(channel_count, device=noisy.device) < used_count[:, None]
    ).float()
    noisy, target = (mix_channels(matrices[used_count], images) for images in (noisy, target))
    return [noisy, target, clipped, inputs, sigma]


def measure_profile(noisy: Tensor, residual: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
    """Return the map of sigma as a function of local brightness, and the log spectrum, of `residual`."""
    frequency = make_dct_frequencies(noisy.shape[-1], noisy.device)
    lowpass = (torch.cos(frequency / 2) * torch.cos(frequency)).square()
    brightness = apply_filter(noisy[:, :1], lowpass[:, None] * lowpass)
    low, high = brightness.amin((2, 3), keepdim=True), brightness.amax((2, 3), keepdim=True)
    position = ((brightness - low) / (high - low + 1e-6)).sqrt() * (KNOT_COUNT - 1)
    weights = (1 - (position - torch.arange(KNOT_COUNT, device=noisy.device).view(-1, 1, 1)).abs()).relu()
    power = residual.square().sum(1, keepdim=True) / active.sum(1).view(-1, 1, 1, 1)
    mean_power = power.mean((2, 3), keepdim=True) + (0.15 / 255) ** 2
    sums, counts = (part.sum((2, 3), keepdim=True) for part in (weights * power, weights))
    variance = torch.maximum((sums + 32 * mean_power) / (counts + 32), 0.01 * mean_power)
    sigma = (weights * variance.sqrt()).sum(1, keepdim=True)
    dct, windows = make_dct_matrix(noisy.shape[-1], noisy.device), make_band_windows(frequency)
    coefficients = dct @ (residual / sigma) @ dct.T
    band_power = coefficients.square().flatten(2) @ windows.flatten(1).T / windows.sum((1, 2))
    return sigma, ((band_power + 1e-9).log() / 2).clamp(MIN_LOG_SPECTRUM, 3) * active[:, :, None]


def draw_examples(photographs: Photographs, is_estimator: bool, count: int, size: int) -> Examples:
    """Return `count` shuffled examples of `size` x `size` pixels."""
    frequencies = np.array([pair[is_estimator] for pair in FAMILIES.values()])
    counts = np.random.multinomial(count, frequencies / frequencies.sum()).tolist()
    parts = [draw_family(photographs, family, each, size) for family, each in zip(FAMILIES, counts) if each]
    order = torch.randperm(count, device=parts[0][0].device)
    noisy, target, clipped, inputs, white_sigma = (torch.cat(column)[order] for column in zip(*parts))
    residual, is_white = noisy - target, white_sigma > 0
    sigma, log_spectrum = measure_profile(noisy, residual, get_active_channels(inputs))
    sigma, log_spectrum = torch.where(is_white, white_sigma, sigma), log_spectrum * ~is_white[..., 0]
    # Some images get noise that varies with position.
    coarse = torch.randn(count, 1, 4, 4, device=noisy.device)
    field = functional.interpolate(coarse, size, mode="bicubic", align_corners=True)
    field = torch.where(draw_flag(noisy, 0.5), field, draw_field(field, size / 5))
    gain = (field * draw_uniform(noisy, 0.1, 0.5) * draw_flag(noisy, 0.08)).exp()
    return Examples(target + residual * gain, target, clipped, inputs, sigma * gain, log_spectrum, is_white)
