"""The validity mask of a frame: its no-data value, its mask directory and its transparency, combined."""

import math
from functools import reduce

import numpy as np
from msgspec.structs import replace

from mrfcli.io.document import Array, Document, Frame


def get_valid_samples(frame: Frame) -> Array | None:
    """Return a (*shape, C) bool view that is False where a sample is not data; None if none is declared.

    A no-data value applies to each channel separately or, in a palette image, to the indices.
    """
    masks = []
    if frame.no_data is not None:
        stored = frame.samples if frame.indices is None else frame.indices[..., None]
        masks.append(~match_no_data(stored, frame.no_data))
    if frame.valid_mask is not None:
        masks.append(frame.valid_mask[..., None])
    if frame.alpha is not None and not frame.alpha.all() and not is_transparency_a_label(frame):
        masks.append(frame.alpha[..., None] != 0)
    return np.broadcast_to(reduce(np.logical_and, masks), frame.samples.shape) if masks else None


def get_valid_pixels(frame: Frame) -> Array | None:
    """Return the pixels with at least one valid sample; None if the frame declares no validity."""
    valid_samples = get_valid_samples(frame)
    return None if valid_samples is None else valid_samples.any(axis=-1)


def restrict_to_valid(mask: Array | None, frame: Frame) -> Array | None:
    """Return `mask` without the pixels that `frame` declares invalid. None is every pixel."""
    return _intersect_masks(mask, get_valid_pixels(frame))


def restrict_to_comparable(mask: Array | None, *frames: Frame) -> Array | None:
    """Return `mask` without the pixels in which any of `frames` has an invalid sample.

    A transparent palette entry is kept: it is usually a label map's background, where errors must count.
    """
    for frame in frames:
        has_entry_alpha = frame.palette is not None and frame.palette.shape[1] == 4
        valid_samples = get_valid_samples(replace(frame, alpha=None) if has_entry_alpha else frame)
        mask = _intersect_masks(mask, None if valid_samples is None else valid_samples.all(axis=-1))
    return mask


def _intersect_masks(first: Array | None, second: Array | None) -> Array | None:
    if first is None or second is None:
        return second if first is None else first
    return first & second


def declares_validity(document: Document) -> bool:
    """Return whether any frame has a validity mask. Only frames that can differ in this are decoded."""
    first = document.frames[0]
    can_differ = document.has_validity_tags or first.alpha is not None or first.duration is not None
    return any(get_valid_samples(frame) is not None for frame in (document.frames if can_differ else [first]))


def match_no_data(values: Array, no_data: float) -> Array:
    """Return where `values` equal `no_data`, which may be NaN."""
    with np.errstate(over="ignore"):
        return np.isnan(values) if math.isnan(no_data) else values == no_data


def is_transparency_a_label(frame: Frame) -> bool:
    """Return whether a transparent palette entry is a label that noise has flipped to and from others.

    Such noise leaves both isolated transparent pixels and isolated opaque pixels; a cutout has neither.
    """
    if frame.alpha is None or frame.palette is None or frame.palette.shape[1] != 4:
        return False
    visible = frame.alpha != 0
    center = visible[..., 1:-1, 1:-1]
    isolated = (center != visible[..., :-2, 1:-1]) & (center != visible[..., 2:, 1:-1])
    isolated &= (center != visible[..., 1:-1, :-2]) & (center != visible[..., 1:-1, 2:])
    return bool(center[isolated].any() and not center[isolated].all())


def replace_invalid_with_nan(frame: Frame) -> Array:
    """Return `frame.pixels`, as floats with NaN at the invalid samples if there are any."""
    valid_samples = get_valid_samples(frame)
    if valid_samples is None or valid_samples.all():
        return frame.pixels
    values = frame.pixels.astype(np.result_type(frame.pixels, np.float32))
    values[~valid_samples.reshape(values.shape)] = np.nan
    return values


def preserve_validity(pixels: Array, source: Frame) -> Array:
    """Return restored `pixels` with exactly the invalid samples of `source`.

    A valid sample that became the no-data value moves one step back toward its source value.
    """
    valid_samples = get_valid_samples(source)
    if valid_samples is None:
        return pixels
    valid_samples = valid_samples.reshape(pixels.shape)
    pixels = np.where(valid_samples, pixels, source.pixels)
    if source.no_data is not None and source.indices is None:
        collisions = valid_samples & match_no_data(pixels, source.no_data)
        values, originals = pixels[collisions], source.pixels[collisions]
        if pixels.dtype.kind in "iu":
            pixels[collisions] = np.where(originals > values, values + 1, values - 1)
        elif pixels.dtype.kind == "f" and math.isfinite(source.no_data):
            pixels[collisions] = np.nextafter(values, originals)
        else:
            pixels[collisions] = originals
    return pixels
