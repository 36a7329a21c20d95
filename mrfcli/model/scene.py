"""An image together with all that the user says about its pixels, checked once."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, structs
from numpy.typing import ArrayLike

from mrfcli.errors import InputError
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.axes import (
    ChannelAxis,
    format_axes,
    get_spatial_rank,
    has_alpha_channel,
    infer_channel_axis,
)
from mrfcli.model.pixels import composite_on_white

# Maps and climate data mark gaps with values near the largest float32.
_MIN_FILL_VALUE = 1e36


class Scene(Struct, frozen=True):
    """What a task works on. A region that would say nothing is None.

    Attributes:
        image: (*shape, C) in the user's type and units, with 2 or 3 spatial axes. It may hold NaN or
            infinity, but only where `observed` is false.
        mask: pixels to process.
        observed: pixels that carry data.
        keep: pixels to leave as they are.
        spacing: the physical step along each spatial axis.
        channel_axis: where the user's array had its channels, if anywhere.
        non_finite: how many pixels were NaN or infinite.
        lossy: the image went through lossy compression.
        alpha: (*shape) opacity that was split from the user's array, and that `as_given` appends again.
    """

    image: Array
    mask: Mask | None = None
    observed: Mask | None = None
    keep: Mask | None = None
    spacing: tuple[float, ...] | None = None
    channel_axis: int | None = None
    non_finite: int = 0
    lossy: bool = False
    alpha: Array | None = None

    @classmethod
    def of(
        cls,
        image: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        observed: ArrayLike | None = None,
        keep: ArrayLike | None = None,
        spacing: Sequence[float] | None = None,
        channel_axis: int | None = None,
        lossy: bool = False,
    ) -> Scene:
        pixels = np.asarray(image)
        if pixels.dtype.kind not in "biuf":
            raise InputError(f"pixels must be real numbers, not {pixels.dtype}")
        if channel_axis is not None and not -pixels.ndim <= channel_axis < pixels.ndim:
            raise InputError(f"channel_axis {channel_axis} is not an axis of shape {pixels.shape}")
        pixels = pixels[..., None] if channel_axis is None else np.moveaxis(pixels, channel_axis, -1)
        shape = pixels.shape[:-1]
        if len(shape) not in (2, 3) or not pixels.size:
            raise InputError(f"expected an image or a volume with at least one pixel, got shape {shape}")
        if spacing is not None:
            spacing = tuple(map(float, spacing))
            if len(spacing) != len(shape) or not all(0 < step < math.inf for step in spacing):
                raise InputError(f"spacing must be {len(shape)} positive numbers, got {spacing}")
        has_data, non_finite = region("observed", observed, shape), 0
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            finite = np.isfinite(pixels).all(axis=-1)
            non_finite = finite.size - int(np.count_nonzero(finite))
            has_data = finite if has_data is None else finite & has_data
        inside, kept = region("mask", mask, shape), region("keep", keep, shape)
        return cls(
            pixels,
            None if inside is None or inside.all() else inside,
            None if has_data is None or has_data.all() else has_data,
            None if kept is None or not kept.any() else kept,
            spacing,
            channel_axis,
            non_finite,
            lossy,
        )

    @classmethod
    def from_image(
        cls,
        image: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        observed: ArrayLike | None = None,
        keep: ArrayLike | None = None,
        seeds: ArrayLike | None = None,
        spacing: Sequence[float] | None = None,
        channel_axis: ChannelAxis = "auto",
        has_alpha: bool | None = None,
        flatten_alpha: bool = False,
        lossy: bool = False,
    ) -> Scene:
        """Interpret the array that a user passes to a task: `of`, with its axes and validity inferred.

        Fill values and transparent pixels are removed from the mask. With `flatten_alpha`, the image is
        composited on white instead. `seeds` only indicates the number of spatial axes.
        """
        pixels, alpha = np.asarray(image), None
        if channel_axis == "auto":
            spatial_rank = get_spatial_rank(spacing, seeds, mask, observed, keep)
            channel_axis = infer_channel_axis(pixels.shape, spatial_rank)
        is_channel_last = channel_axis in (-1, pixels.ndim - 1) and pixels.ndim > 2 and pixels.size > 0
        if has_alpha and not (is_channel_last and pixels.shape[-1] > 1):
            raise InputError(f"has_alpha needs 2 or more channels on the last axis, got shape {pixels.shape}")
        if has_alpha or (has_alpha is None and is_channel_last and has_alpha_channel(pixels)):
            pixels, alpha = np.ascontiguousarray(pixels[..., :-1]), pixels[..., -1]
            pixels = composite_on_white(pixels, alpha) if flatten_alpha else pixels
        scene = cls.of(
            pixels,
            mask=mask,
            observed=observed,
            keep=keep,
            spacing=spacing,
            channel_axis=channel_axis,
            lossy=lossy,
        )
        valid_masks = [_find_non_fill_pixels(scene.image), None if flatten_alpha else alpha]
        for valid_mask in valid_masks:
            if valid_mask is not None and not valid_mask.all():
                scene = structs.replace(
                    scene, mask=np.logical_and(valid_mask, True if scene.mask is None else scene.mask)
                )
        return structs.replace(scene, alpha=alpha)

    @property
    def axes(self) -> str:
        """The interpretation of the user's axes, as a summary reports it."""
        has_channels = self.image.shape[-1] > 1
        return format_axes(
            len(self.shape), self.channel_axis if has_channels else None, self.alpha is not None
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.shape[:-1]

    @property
    def informative(self) -> Mask | None:
        """The pixels that parameters may be fitted to: inside the mask, and observed."""
        if self.mask is None or self.observed is None:
            return self.observed if self.mask is None else self.mask
        return self.mask & self.observed

    def as_given(self, pixels: Array) -> Array:
        """An array of shape (*shape, C), with its channels put back where the user had them."""
        if self.alpha is not None:
            return np.concatenate([pixels, self.alpha[..., None]], axis=-1)
        return pixels[..., 0] if self.channel_axis is None else np.moveaxis(pixels, -1, self.channel_axis)


def _find_non_fill_pixels(image: Array) -> Mask | None:
    """Return the pixels of (*shape, C) `image` without a fill value; None if there is no fill value."""
    if image.dtype.kind != "f" or image.itemsize == 2:
        return None
    if max(-np.fmin.reduce(image, axis=None), np.fmax.reduce(image, axis=None)) < _MIN_FILL_VALUE:
        return None
    return ~((np.abs(image) >= _MIN_FILL_VALUE) & np.isfinite(image)).any(axis=-1)


def region(name: str, marks: ArrayLike | None, shape: tuple[int, ...]) -> Mask | None:
    """The pixels at which `marks` is a nonzero number."""
    if marks is None:
        return None
    marks = np.asarray(marks)
    if marks.shape != shape:
        raise InputError(f"{name} has shape {marks.shape}, but the image has shape {shape}")
    return np.ascontiguousarray((marks != 0) & (marks == marks))
