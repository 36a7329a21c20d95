"""Views a scene as a stack of slices, and samples the patches that its noise is estimated from."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrfcli.estimation.noise_network import PATCH_SIZE
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.pixels import spread
from mrfcli.model.scene import Scene
from mrfcli.terms.noise import plane_sides, sample_windows, scattered
from mrfcli.terms.profile import STACK_DEPTH

MIN_PATCHES = 6
_PATCH_COUNTS = (256, 1024)  # for small and for large images
_PIXELS_PER_PATCH = 8192
_ALIGNMENT = 8  # keeps the blocks of a JPEG where the estimator saw them in training
_MAX_HOLE_FRACTION = 0.1
_FLAT_BLOCK = 4
_MIN_RELATED_RATIO = 1.7  # of the power in brightness to that in a color difference
_MAX_CHANNEL_RATIO = 9.0  # between the powers of two color channels


class Patches(NamedTuple):
    """Where the patches of a stack lie.

    Attributes:
        corners: (3, P), the first slice, row and column of each.
        depth: slices in a patch.
        centers: (2, P), row and column as fractions of the slice's size.
    """

    corners: Array
    depth: int
    centers: Array

    def cut(self, stack: Array) -> Array:
        """Return (P, C, depth, PATCH_SIZE, PATCH_SIZE) from (Z, H, W, C)."""
        return sliding_window_view(stack, (self.depth, PATCH_SIZE, PATCH_SIZE), (0, 1, 2))[*self.corners]

    def select(self, selection: Array) -> Patches:
        return Patches(self.corners[:, selection], self.depth, self.centers[:, selection])


def find_slice_axis(scene: Scene) -> int | None:
    """Return the axis along which a volume's voxels lie furthest apart or, failing that, are fewest."""
    if len(scene.shape) == 2:
        return None
    spacing = scene.spacing or (1.0, 1.0, 1.0)
    return min(
        range(3),
        key=lambda axis: (scene.shape[axis] > 8, -round(spacing[axis] / min(spacing), 1), scene.shape[axis]),
    )


def view_as_stack(array: Array, slice_axis: int | None) -> Array:
    """Return a view of (*shape, ...) as (Z, H, W, ...)."""
    return array[None] if slice_axis is None else np.moveaxis(array, slice_axis, 0)


def sample_patches(stack: Array, valid: Mask | None, depth: int = STACK_DEPTH) -> Patches | None:
    """Return patches spread over a (Z, H, W, C) stack, or None if fewer than MIN_PATCHES fit.

    Patches with constant blocks are left out unless most have some, so that margins, bars and saturated areas
    influence no estimate. If all are wholly constant, the result is empty.
    """
    depth, size = min(depth, len(stack)), np.array(stack.shape[1:3])
    grid = (len(stack) - depth + 1, *((size - PATCH_SIZE) // _ALIGNMENT + 1).tolist())
    if min(grid) < 1 or math.prod(grid) < MIN_PATCHES:
        return None
    target_count = int(np.clip(stack[..., 0].size // _PIXELS_PER_PATCH // depth, *_PATCH_COUNTS))
    for candidate_count in (target_count, 8 * target_count):
        corners = np.array(np.unravel_index(scattered(candidate_count, math.prod(grid)), grid))
        corners[1:] *= _ALIGNMENT
        patches = Patches(corners, depth, (corners[1:] + PATCH_SIZE / 2) / size[:, None])
        if valid is not None:
            patches = patches.select(
                patches.cut(valid[..., None]).mean(axis=(1, 2, 3, 4)) >= 1 - _MAX_HOLE_FRACTION
            )
        fitting_count = patches.corners.shape[1]
        flat_fraction = measure_flat_fraction(patches.cut(stack))
        varying = np.sort(flat_fraction[flat_fraction < 1])
        patches = patches.select(flat_fraction <= (varying[len(varying) // 4] if len(varying) else -1))
        if patches.corners.shape[1] >= min(target_count, math.prod(grid)) / 2:
            break
    return (
        patches.select(scattered(target_count, patches.corners.shape[1]))
        if fitting_count >= MIN_PATCHES
        else None
    )


def measure_flat_fraction(values: Array) -> Array:
    """Return the fraction of each patch (P, C, depth, H, W) that lies in blocks constant in every channel."""
    first = values[..., ::_FLAT_BLOCK, ::_FLAT_BLOCK]
    is_flat = np.ones(first.shape, bool)
    for row, column in ((0, 3), (1, 1), (2, 2), (3, 0), (3, 3), (1, 2), (2, 0)):
        is_flat &= values[..., row::_FLAT_BLOCK, column::_FLAT_BLOCK] == first
    return is_flat.all(axis=1).mean(axis=(1, 2, 3)) if len(values) else np.zeros(0)


def read_patches(patches: Patches, stack: Array, valid: Mask | None) -> Array:
    """Return the patches as float64, with invalid values interpolated."""
    values = patches.cut(stack).astype(np.float64)
    if valid is not None:
        masks = patches.cut(valid[..., None])[:, 0]
        for index, depth in np.argwhere(~masks.all(axis=(2, 3))):
            for plane in values[index, :, depth]:
                plane[...] = spread(np.where(masks[index, depth], plane, 0), masks[index, depth] * 1.0)
    return values


def count_joint_channels(scene: Scene) -> int:
    """Return 3 if the channels are colors, which vary together, and 1 if not, as those of fluorescence."""
    if scene.image.shape[-1] != 3:
        return 1
    sides = plane_sides(scene.shape, 8)
    blocks = np.array(
        [sample_windows(scene.image[..., c], sides, 1000, scene.informative) for c in range(3)], float
    )
    lines = np.moveaxis(blocks, 2 + int(np.argmax(sides)), 1)
    half = lines.shape[1] // 2
    if not blocks.size or not half:
        return 3
    # Demosaiced noise shows at the finest scale, and a scene under heavy noise only at a coarser one.
    fine = np.diff(lines, axis=1).reshape(3, -1)
    coarse = (lines[:, :half] - lines[:, -half:]).swapaxes(1, 2).reshape(3, blocks.shape[1], -1).mean(axis=2)
    powers = np.square(fine).mean(axis=1)
    if powers.max() > _MAX_CHANNEL_RATIO * powers.min():
        return 1
    for steps in (fine, coarse):
        brightness = 3 * np.square(steps.mean(axis=0)).sum()
        if brightness >= _MIN_RELATED_RATIO * (np.square(steps).sum() - brightness) / 2:
            return 3
    return 1
