"""Clean training images: crops of photographs, and simulated print, fluorescence, tissue and stacks."""

import math
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional
from transforms import apply_blur, draw_field, draw_flag, draw_log_uniform, draw_uniform, normalize_power

TILE_SIZE = 288
ZOOMS = (1.0, 0.8, 0.62, 0.48, 0.33)
GRAPHIC_TILE_FRACTION = 0.05
SLICE_COUNT = 4
LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def cut_tiles(path: Path) -> list[np.ndarray]:
    photo, tiles = Image.open(path).convert("RGB"), []
    for zoom in ZOOMS:
        size = [max(round(side * zoom), TILE_SIZE) for side in photo.size]
        pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS))
        step = TILE_SIZE * zoom**0.5
        lefts, tops = (np.linspace(0, side - TILE_SIZE, math.ceil(side / step), dtype=int) for side in size)
        tiles += [pixels[top : top + TILE_SIZE, left : left + TILE_SIZE] for top in tops for left in lefts]
    return tiles


def draw_graphic_tile(seed: int) -> np.ndarray:
    """Return discs, rectangles and lines of text in flat colors, with or without antialiasing."""
    rng = np.random.default_rng(seed)
    side = TILE_SIZE * int(rng.integers(1, 3))

    def draw_color(low: int = 0, high: int = 256) -> tuple[int, ...]:
        return tuple(np.broadcast_to(rng.integers(low, high, rng.choice([1, 3])), 3).tolist())

    has_text = rng.random() < 0.6
    tile = Image.new("RGB", (side, side), draw_color(150 * has_text))
    canvas = ImageDraw.Draw(tile)
    for _ in range(rng.integers(0, 3) if has_text else rng.integers(5, 60)):
        corner, extent = rng.uniform(-side / 8, side, 2), side * rng.uniform(0.15, 0.65) ** 2
        box = [*corner, *(corner + extent * rng.uniform(0.7, 1.3, 2))]
        (canvas.ellipse if rng.random() < 0.7 else canvas.rectangle)(box, draw_color(30, 225))
    if has_text:
        size, ink = int(side * math.exp(rng.uniform(-3.4, -1.6))), draw_color(0, 110)
        font, letters = ImageFont.load_default(size), list(string.ascii_letters + string.digits + " " * 10)
        for top in range(0, side, int(size * rng.uniform(1.1, 2.5))):
            canvas.text((0, top), "".join(rng.choice(letters, 2 * side // size)), ink, font)
    return np.asarray(tile.resize((TILE_SIZE, TILE_SIZE), Image.Resampling.BOX))


class Photographs:
    """Tiles of every photograph in a directory at every zoom, held on the training device."""

    def __init__(self, directory: Path, device: str) -> None:
        with ThreadPoolExecutor(4) as pool:
            tiles = [tile for group in pool.map(cut_tiles, sorted(directory.iterdir())) for tile in group]
        tiles += map(draw_graphic_tile, range(int(GRAPHIC_TILE_FRACTION * len(tiles))))
        self.tiles = torch.from_numpy(np.stack(tiles)).to(device).permute(0, 3, 1, 2).contiguous()
        # Detailed tiles are drawn more often than sky and defocused backgrounds.
        detail = [part[:, 1].float().diff(dim=2).abs().mean((1, 2)) for part in self.tiles.split(256)]
        self.weights = torch.cat(detail).clamp(1, 7)

    def draw_color(self, crop_count: int, size: int) -> Tensor:
        """Return RGB in [0, 1], with random flips, channel order, saturation and exposure."""
        device = self.tiles.device
        index = torch.multinomial(self.weights, crop_count, replacement=True).view(-1, 1, 1, 1)
        span, channels = torch.arange(size, device=device), torch.arange(3, device=device)
        rows, columns = (
            torch.randint(TILE_SIZE - size + 1, (crop_count, 1), device=device)
            + torch.where(draw_flag(index, 0.5)[:, 0, 0], span, span.flip(0))
            for _ in range(2)
        )
        order = torch.where(
            draw_flag(index, 0.25), draw_uniform(index, 0, 1, 3).argsort(1), channels[:, None, None]
        )
        crops = self.tiles[index, order, rows[:, None, :, None], columns[:, None, None, :]] / 255
        crops = torch.where(draw_flag(crops, 0.5), crops.transpose(2, 3), crops)
        gray = crops.mean(1, keepdim=True)
        crops = (gray + (crops - gray) * draw_uniform(crops, 0.7, 1.5)) * draw_uniform(crops, 0.75, 1.15)
        return crops.clamp(0, 1)

    def draw_gray(self, crop_count: int, size: int) -> Tensor:
        return convert_to_gray(self.draw_color(crop_count, size))

    def draw_full_resolution(self, crop_count: int, size: int) -> Tensor:
        """Return RGB as a camera's own pixels show it: magnified, softened, sharpened and often dim."""
        crops = self.draw_color(crop_count, size)
        zoom = torch.where(draw_flag(crops, 0.7), draw_log_uniform(crops, 1, 3), 1)
        magnified = warp_images(crops, 0.0, 1 / zoom)
        crops = apply_blur(magnified, draw_log_uniform(crops, 0.4, 2) * draw_flag(crops, 0.45))
        crops = crops + draw_uniform(crops, 0, 1.2) * draw_flag(crops, 0.4) * (crops - apply_blur(crops, 1.3))
        exposure = torch.where(draw_flag(crops, 0.3), draw_uniform(crops, 0.2, 1), 1)
        return (crops * exposure + draw_uniform(crops, 0, 0.15) * draw_flag(crops, 0.3)).clamp(0, 1)

    def draw_video(self, crop_count: int, size: int) -> Tensor:
        """Return SLICE_COUNT gray frames with camera and object motion, flicker and occasional cuts."""
        gray = self.draw_gray(crop_count, size)
        like = gray.expand(-1, 2, -1, -1)
        local = draw_field(like, draw_log_uniform(gray, 3, 30)) * draw_flag(gray, 0.6)
        moving = torch.where(draw_flag(gray, 0.3), torch.sigmoid(20 * draw_field(gray, 16.0) - 10), 1)
        velocity = (local + draw_uniform(gray, -1.5, 1.5, 2)) * moving * draw_log_uniform(gray, 0.1, 4)
        velocity = velocity * draw_flag(gray, 0.75)
        times = torch.arange(SLICE_COUNT, device=gray.device) - (SLICE_COUNT - 1) / 2
        frames = torch.cat([warp_images(gray, velocity * time, 1.0) for time in times], 1)
        other = gray.roll(1, 0)
        fade = draw_uniform(gray, -0.25, 0.25) * draw_flag(gray, 0.25)
        frames = frames + (other - other.mean((2, 3), keepdim=True)) * times[:, None, None] * fade
        frames = frames * (1 + draw_uniform(gray, -0.05, 0.05, SLICE_COUNT) * draw_flag(gray, 0.3))
        unrelated = torch.cat([gray.roll(shift, 0) for shift in range(SLICE_COUNT)], 1)
        is_cut = draw_flag(gray, 0.05) & (times[:, None, None] > draw_uniform(gray, -1.5, 1.5))
        frames = torch.where(is_cut, other, frames)
        return torch.where(draw_flag(gray, 0.04), unrelated, frames).clamp(0, 1)


def convert_to_gray(rgb: Tensor) -> Tensor:
    return sum(weight * plane for weight, plane in zip(LUMA_WEIGHTS, rgb.split(1, 1)))


def warp_images(images: Tensor, displacement: Tensor | float, scale: Tensor | float) -> Tensor:
    """Resample at `scale` times the distance from the center plus `displacement`, in pixels."""
    size = images.shape[-1]
    axis = (torch.arange(size, device=images.device) + 0.5) * 2 / size - 1
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"))[None] * scale + displacement * 2 / size
    grid = grid.expand(len(images), -1, -1, -1).permute(0, 2, 3, 1)
    return functional.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)


def draw_slice_spacing(like: Tensor) -> Tensor:
    """Return the slice spacing in pixels: mostly 1, at times thick slices or a nearly static series."""
    return torch.where(draw_flag(like, 0.55), 1, draw_log_uniform(like, 0.05, 4))


def draw_tissue(like: Tensor) -> Tensor:
    """Return folded regions of a few mean values, with partial volumes, shading and faint texture."""
    spacing = draw_slice_spacing(like)

    def draw_component(low: float, high: float) -> Tensor:
        sigma = draw_log_uniform(like, low, high)
        return draw_field(like, sigma, sigma / spacing)

    image = draw_uniform(like, 0.1, 0.7) + draw_component(8, 30) * draw_uniform(like, 0, 0.08)
    for _ in range(2):
        field = draw_component(2.5, 12) + draw_component(1.2, 3) * draw_uniform(like, 0, 0.7) ** 2
        for _ in range(2):
            region = torch.sigmoid((field - draw_uniform(like, -1.6, 1.6)) * draw_log_uniform(like, 2.5, 30))
            region = torch.where(draw_flag(like, 0.5), region, 1 - region)
            image = image + (region - 0.5) * draw_uniform(like, -0.4, 0.4)
    image = image + draw_component(0.5, 2) * draw_log_uniform(like, 0.003, 0.04)
    support = torch.sigmoid(20 * draw_component(10, 25) + 10)
    image = image * torch.where(draw_flag(like, 0.3), support, 1)
    return apply_blur(image, draw_uniform(like, 0.2, 0.8)).clamp(0, 1)


def draw_fluorescence(photos: Tensor) -> Tensor:
    """Return filaments, puncta, textured nuclei and haze on a dark background, channel by channel."""
    like, spacing = photos, draw_slice_spacing(photos)

    def draw_component(low: float, high: float) -> Tensor:
        sigma = draw_log_uniform(like, low, high)
        return draw_field(like, sigma, sigma / spacing)

    def draw_share(component: Tensor, probability: float) -> Tensor:
        return normalize_power(component) * draw_uniform(like, 0.1, 1) * draw_flag(like, probability)

    polarity = torch.where(draw_flag(like, 0.5), 1, -1)
    ridges = ((photos - apply_blur(photos, draw_log_uniform(like, 1.5, 10))) * polarity).relu()
    low, high = photos.amin((1, 2, 3), keepdim=True), photos.amax((1, 2, 3), keepdim=True)
    content = draw_share(((photos - low) / (high - low + 1e-3)) ** draw_uniform(like, 1, 4), 0.5)
    content = content + draw_share(ridges, 0.55) + draw_share(draw_component(4, 16).exp(), 0.5)
    field = draw_component(3, 20)
    slope = torch.hypot(*torch.gradient(field, dim=(2, 3))) + 0.2 * field.diff(dim=3).abs().mean(
        (1, 2, 3), keepdim=True
    )
    filaments = torch.exp(-((field / slope) ** 2) / 2) * (0.8 * draw_component(3, 10)).exp()
    puncta = (draw_component(0.8, 3) - draw_uniform(like, 0.8, 3)).relu()
    nuclei = torch.sigmoid((draw_component(8, 20) - draw_uniform(like, 0.5, 1.4)) * draw_uniform(like, 8, 40))
    nuclei = nuclei * (draw_component(1, 4) * draw_uniform(like, 0.05, 0.35)).exp()
    content = content + draw_share(filaments, 0.3) + draw_share(puncta, 0.3) + draw_share(nuclei, 0.3)
    support = torch.sigmoid(
        (draw_component(10, 20) - draw_uniform(like, -1, 0.7)) * draw_log_uniform(like, 2, 30)
    )
    content = content * torch.where(draw_flag(like, 0.5), support, 1)
    content = content * (draw_component(0.7, 2) * draw_uniform(like, 0, 0.5) ** 2).exp()
    content = normalize_power(apply_blur(content, draw_log_uniform(like, 0.5, 2.4)).relu() + 1e-6)
    background = draw_log_uniform(like, 0.001, 0.2)
    return (content * draw_log_uniform(like, 0.03, 0.3)).clamp(max=1.2) + background
