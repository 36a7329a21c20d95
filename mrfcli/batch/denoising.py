"""Denoises one frame of a file, respecting its palette and the validity of each band."""

from typing import Any

import numpy as np

import mrfcli
from mrfcli import io
from mrfcli.batch.recipe import Page
from mrfcli.io.palette import PaletteIndices, colour_codes
from mrfcli.model.arrays import Array, value_counts
from mrfcli.tasks.result import Result
lazy from mrfcli.fitting.content import is_label_map
lazy from mrfcli.model.values import few_values

_LABEL_PRESETS = (None, "binary", "labels", "textbook")
_TONE_KEYS = ("unary.kind", "unary.sigma", "labels", "photo")


def denoise_page(page: Page) -> Result:
    """Return the result of `mrfcli.denoise`; its image is `PaletteIndices` if the indices were solved."""
    frame = page.frame
    keywords: dict[str, Any] = page.keywords | {"lossy": page.document.lossy, "has_alpha": False}
    probabilities = page.wants("probabilities")
    if frame.indices is not None and _needs_indices(page):
        keywords["channel_axis"] = None
        result = mrfcli.denoise(frame.indices, probabilities=probabilities, **keywords)
        result.image = result.image.view(PaletteIndices)
        return result
    valid = io.get_valid_samples(frame)
    if valid is not None and (valid != valid[..., :1]).any():
        return _denoise_bands(frame.pixels, valid, probabilities, keywords)
    result = mrfcli.denoise(frame.pixels, probabilities=probabilities, **keywords)
    is_alpha_variable = frame.alpha is not None and frame.alpha.min() != frame.alpha.max()
    if is_alpha_variable and (frame.pixels == frame.pixels[:1, :1]).all():
        result.add_warning("the picture is all in the transparency, which is not processed")
    return result


def _needs_indices(page: Page) -> bool:
    """Return whether the frame is a label map in which two labels have the same color."""
    frame, request, mask = page.frame, page.job.request, page.keywords.get("mask")
    assert frame.palette is not None and frame.indices is not None
    if request.preset not in _LABEL_PRESETS or any(map(request.given, _TONE_KEYS)):
        return False
    counts = value_counts(frame.indices if mask is None else frame.indices[mask], len(frame.palette))
    colors = colour_codes(frame.palette[counts[: len(frame.palette)] > 0, :3]).tolist()
    if len(set(colors)) == len(colors):
        return False
    values = few_values(frame.indices[..., None], 256, mask)
    return values is not None and is_label_map(values, mask)


def _denoise_bands(pixels: Array, valid: Array, probabilities: bool, keywords: dict[str, Any]) -> Result:
    """Denoise the pixels that have every band jointly, and the other valid samples band by band."""
    bands = np.flatnonzero(valid.any(axis=tuple(range(valid.ndim - 1))))
    is_complete = valid[..., bands].all(axis=-1)
    joint_keywords = keywords | {"mask": keywords["mask"] & is_complete}
    result = mrfcli.denoise(pixels[..., bands], probabilities=probabilities, **joint_keywords)
    restored = pixels.copy()
    restored[..., bands] = result.image
    for band in bands:
        band_mask = keywords["mask"] & valid[..., band]
        if (remaining := band_mask & ~is_complete).any():
            band_keywords: dict[str, Any] = keywords | {"mask": band_mask, "channel_axis": None}
            alone = mrfcli.denoise(pixels[..., band], **band_keywords)
            restored[remaining, band] = alone.image[remaining]
            result.seconds["solve"] += alone.seconds["solve"]
    result.image = restored
    return result
