"""Simulated noise. A family maps clean images to (noisy, target); the target has the bias of clipping."""

import math

import torch
from content import LUMA_WEIGHTS, convert_to_gray
from torch import Tensor
from torch.nn import functional
from transforms import (
    apply_blur,
    apply_filter,
    correlate_slices,
    draw_flag,
    draw_log_uniform,
    draw_uniform,
    make_dct_frequencies,
    make_dct_matrix,
    mix_channels,
    normalize_power,
)

# ITU-T T.81, Annex K.
JPEG_LUMA = [
    [16, 11, 10, 16, 24, 40, 51, 61],
    [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56],
    [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77],
    [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101],
    [72, 92, 95, 98, 112, 100, 103, 99],
]
JPEG_CHROMA = [
    [*row, *[99] * (8 - len(row))]
    for row in ([17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56], [47, 66], [], [], [], [])
]
YCBCR = [LUMA_WEIGHTS, (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312)]


def compress_jpeg(images: Tensor, quality: Tensor) -> Tensor:
    """Compress three channels as RGB, and any other number one by one."""
    dct = make_dct_matrix(8, images.device)
    basis = torch.kron(dct, dct)

    def quantize(planes: Tensor, table: list[list[int]]) -> Tensor:
        step = (planes.new_tensor(table) * (200 - 2 * quality) / 100).round().clamp(min=1) / 255
        step = step.view(-1, 1, 1, 1, 64)
        blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4).flatten(4)
        blocks = (blocks @ basis.T / step).round() * step @ basis
        return blocks.unflatten(4, (8, 8)).transpose(3, 4).reshape(planes.shape)

    if images.shape[1] != 3:
        return (quantize(images - 0.5, JPEG_LUMA) + 0.5).clamp(0, 1)
    matrix = images.new_tensor(YCBCR)
    luma, chroma = mix_channels(matrix, images - 0.5).split([1, 2], 1)
    halved = quantize(functional.avg_pool2d(chroma, 2), JPEG_CHROMA)
    subsampled = functional.interpolate(halved, scale_factor=2, mode="bilinear")
    chroma = torch.where(draw_flag(images, 0.75), subsampled, quantize(chroma, JPEG_CHROMA))
    return (mix_channels(matrix.inverse(), torch.cat([quantize(luma, JPEG_LUMA), chroma], 1)) + 0.5).clamp(
        0, 1
    )


def compute_clipped_mean(clean: Tensor, sigma: Tensor) -> Tensor:
    """Return the expectation of `clean` plus Gaussian noise, clipped to [0, 1]."""

    def compute_rectified_mean(mean: Tensor) -> Tensor:
        z = mean / sigma
        return mean * torch.special.ndtr(z) + sigma * torch.exp(-z * z / 2) / math.sqrt(math.tau)

    return compute_rectified_mean(clean) - compute_rectified_mean(clean - 1)


def draw_white_sigma(like: Tensor) -> Tensor:
    return (torch.randn_like(draw_uniform(like, 0, 1)) * 0.7).exp().mul(21).clamp(1.5, 110) / 255


def add_white_noise(clean: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
    noisy, is_clipped = clean + torch.randn_like(clean) * sigma, draw_flag(clean, 0.45)
    target = torch.where(is_clipped, compute_clipped_mean(clean, sigma), clean)
    return torch.where(is_clipped, noisy.clamp(0, 1), noisy), target


def add_filtered_noise(clean: Tensor) -> tuple[Tensor, Tensor]:
    """Film grain, speckle, resampling and zero-filled k-space, at times compressed."""
    channel_count = clean.shape[1]
    sigma_x = draw_uniform(clean, 0.2, 1.6)
    sigma_y = torch.where(draw_flag(clean, 0.7), sigma_x, draw_uniform(clean, 0, 1.5))
    white = torch.randn_like(clean)
    noise = normalize_power(apply_blur(white, sigma_y, sigma_x))
    noise = noise + torch.randn_like(clean) * draw_uniform(clean, 0, 1) ** 2 * draw_flag(clean, 0.7)
    noise = torch.where(draw_flag(clean, 0.15), white, noise)
    # Upsampling removes the high frequencies of the signal and of the noise alike.
    frequency, cutoff = (
        make_dct_frequencies(clean.shape[-1], clean.device),
        draw_uniform(clean, 0.3, 0.9) * math.pi,
    )
    is_upsampled, order = draw_flag(clean, 0.3), draw_log_uniform(clean, 3, 60)
    response = 1 / (1 + (frequency / cutoff) ** order)
    response = response * response.transpose(2, 3)
    noise = torch.where(is_upsampled, apply_filter(white, response), noise)
    clean = torch.where(is_upsampled, apply_filter(clean, response).clamp(0, 1), clean)
    if channel_count == 3:
        noise = noise * torch.where(draw_flag(clean, 0.5), draw_uniform(clean, 0.6, 1.5, 3), 1)
        noise = torch.lerp(noise, noise[:, :1].expand_as(noise), draw_uniform(clean, -0.4, 0.9).relu())
    elif channel_count > 1:
        noise = correlate_slices(noise, draw_uniform(clean, 0.3, 1.3) * draw_flag(clean, 0.5))
    sigma = draw_log_uniform(clean, 2, 40) / 255
    sigma = sigma * (clean * 1.8 + 0.1) ** (draw_uniform(clean, -0.3, 1) * draw_flag(clean, 0.5))
    noisy = (clean + normalize_power(noise) * sigma).clamp(0, 1)
    compressed = compress_jpeg(noisy, draw_uniform(clean, 55, 98))
    return torch.where(draw_flag(clean, 0.3), compressed, noisy), compute_clipped_mean(clean, sigma)


def demosaic_noise(noise: Tensor) -> Tensor:
    """Sample white noise on a Bayer lattice; interpolate green first, then the color differences."""
    odd = torch.arange(noise.shape[-1], device=noise.device) % 2
    red, blue = (1 - odd[:, None]) * (1 - odd), odd[:, None] * odd
    mask = torch.stack([red, 1 - red - blue, blue]).float()
    box, cross = [[1, 2, 1], [2, 4, 2], [1, 2, 1]], [[0, 1, 0], [1, 4, 1], [0, 1, 0]]
    kernels = noise.new_tensor([box, cross, box])[:, None] / 4
    bilinear = functional.conv2d(noise * mask, kernels, padding=1, groups=3)
    raw = (noise * mask).sum(1, keepdim=True)
    laplacian = raw - sum(raw.roll(shift, axis) for shift in (-2, 2) for axis in (2, 3)) / 4
    green = bilinear[:, 1:2] + laplacian * (red + blue) / 2
    guided = green + functional.conv2d((raw - green) * mask, kernels, padding=1, groups=3)
    return torch.where(draw_flag(noise, 0.2), bilinear, guided)


def draw_sensor_noise(clean: Tensor) -> Tensor:
    """Return shot and read noise after white balance, demosaicing, the color matrix and the tone curve."""
    gamma, toe = draw_uniform(clean, 1.6, 2.6), draw_uniform(clean, 0.04, 0.35)
    linear = ((clean + toe) ** gamma - toe**gamma) / ((1 + toe) ** gamma - toe**gamma)
    saturation = draw_uniform(clean, 1.1, 2.2)
    sensor = torch.lerp(linear.mean(1, keepdim=True).expand_as(linear), linear, 1 / saturation)
    balance = draw_uniform(clean, 1.1, 2.6, 3)
    balance[:, 1] = 1
    variance = sensor.relu() * balance + draw_log_uniform(clean, 0.001, 0.15) * balance**2
    noise = demosaic_noise(torch.randn_like(clean) * variance.sqrt())
    noise = torch.lerp(noise.mean(1, keepdim=True).expand_as(noise), noise, saturation)
    shoulder = 1 - draw_uniform(clean, 0, 0.85) * clean**2
    black_crush = (clean.mean(1, keepdim=True) / draw_log_uniform(clean, 0.005, 0.2) + 0.3).clamp(max=1)
    return noise * (clean + toe) ** (1 - gamma) * shoulder * black_crush


def apply_noise_reduction(noise: Tensor, clean: Tensor) -> Tensor:
    """Filter RGB noise as a camera's noise reduction and sharpening do."""
    matrix = clean.new_tensor(YCBCR)
    luma, chroma = mix_channels(matrix, noise).split([1, 2], 1)
    luma_blur = draw_uniform(clean, 0.3, 1.3) * draw_flag(clean, 0.82)
    luma = torch.lerp(apply_blur(luma, luma_blur), luma, draw_uniform(clean, 0, 0.7) ** 2)
    luma = luma + draw_uniform(clean, 0, 1.5) * draw_flag(clean, 0.5) * (luma - apply_blur(luma, 1.2))
    coarse = apply_blur(luma, draw_uniform(clean, 1.2, 4))
    luma = luma + draw_uniform(clean, 0, 1.4) * draw_flag(clean, 0.75) * coarse
    # Edge-preserving filters leave heavy tails, and more noise near edges than in flat areas.
    luma = luma * (normalize_power(luma).abs() + 0.3) ** (draw_uniform(clean, 0, 0.5) * draw_flag(clean, 0.3))
    detail = apply_blur((clean - apply_blur(clean, 1.5)).abs().mean(1, keepdim=True), 1.5)
    edge_gain = 1 + (detail * 40).tanh() * draw_uniform(clean, 0, 1.2) * draw_flag(clean, 0.55)
    chroma_blur = torch.maximum(draw_log_uniform(clean, 0.7, 5) * draw_flag(clean, 0.88), luma_blur)
    chroma = torch.lerp(apply_blur(chroma, chroma_blur), chroma, draw_uniform(clean, 0, 0.7) ** 3)
    chroma = chroma * draw_log_uniform(clean, 0.6, 2.6)
    return mix_channels(matrix.inverse(), torch.cat([luma, chroma], 1) * edge_gain)


def add_camera_noise(clean: Tensor, is_gray: bool = False) -> tuple[Tensor, Tensor]:
    """Half are raw conversions; half passed through a camera's noise reduction and JPEG encoder."""
    sensor_noise, is_processed = draw_sensor_noise(clean), draw_flag(clean, 0.65)
    softened = apply_blur(sensor_noise, draw_uniform(clean, 0, 0.8))
    is_reduced = is_processed | draw_flag(clean, 0.5)
    noise = torch.where(is_reduced, apply_noise_reduction(sensor_noise, clean), softened)
    if is_gray:
        noise, clean = convert_to_gray(noise), convert_to_gray(clean)
    sigma = torch.where(is_processed, draw_log_uniform(clean, 1.6, 12), draw_log_uniform(clean, 3, 35)) / 255
    noise = normalize_power(noise) * sigma
    noisy = (clean + noise).clamp(0, 1)
    target = clean + apply_blur((noisy + (clean - noise).clamp(0, 1)) / 2 - clean, 2.0)
    quality = torch.where(draw_flag(clean, 0.5), draw_uniform(clean, 88, 99), draw_uniform(clean, 65, 88))
    return torch.where(is_processed, compress_jpeg(noisy, quality), noisy), target


def add_photon_noise(clean: Tensor) -> tuple[Tensor, Tensor]:
    """Photon, gain and read noise, with the correlation that a detector or a color camera adds."""
    gain = (
        torch.where(draw_flag(clean, 0.9), draw_log_uniform(clean, 0.2, 30), draw_uniform(clean, 30, 200))
        / 255
    )
    photons = torch.poisson(clean / gain)
    excess = photons.sqrt() * torch.randn_like(clean) * draw_uniform(clean, 0, 1) * draw_flag(clean, 0.4)
    read_noise = torch.randn_like(clean) * draw_log_uniform(clean, 0.2, 25) / 255 * draw_flag(clean, 0.8)
    noise = (photons + excess) * gain - clean + read_noise
    kind = draw_uniform(clean, 0, 1)
    sigma_x = draw_uniform(clean, 0.2, 1.3) * (kind < 0.55)
    filtered = apply_blur(noise, sigma_x * (kind < 0.35), sigma_x)
    noise = torch.lerp(filtered, noise, draw_uniform(clean, 0, 0.7) ** 2)
    coarse = (
        apply_blur(noise, draw_uniform(clean, 1, 3)) * draw_uniform(clean, 0, 1.2) * draw_flag(clean, 0.5)
    )
    noisy = clean + noise + coarse * (kind < 0.35)
    clipped, is_clipped = noisy.clamp(0, 1), draw_flag(clean, 0.6) & (gain < 30 / 255)
    clipped_mean = clean.clamp(max=1) + apply_blur(clipped - noisy + (clean - 1).relu(), 4.0)
    return torch.where(is_clipped, clipped, noisy), torch.where(is_clipped, clipped_mean, clean)


def add_no_noise(clean: Tensor) -> tuple[Tensor, Tensor]:
    """Sharp or sharpened images whose mild compression counts as signal."""
    clean = clean + draw_uniform(clean, 0, 1) * draw_flag(clean, 0.3) * (clean - apply_blur(clean, 1.0))
    clean = torch.where(draw_flag(clean, 0.4), compress_jpeg(clean, draw_uniform(clean, 85, 98)), clean)
    return (clean + torch.randn_like(clean) * 0.25 / 255).clamp(0, 1), clean.clamp(0, 1)
