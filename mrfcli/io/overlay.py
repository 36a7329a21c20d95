"""A picture for judging labels by eye: the image, tinted by class, with the boundaries drawn."""

import numpy as np

from mrfcli.io.document import Array
from mrfcli.io.palette import label_palette, look_up

_SAMPLE = 1 << 16
_SECTION_SIDE = 384
_GAP = 8


def overlay(pixels: Array, labels: Array, spacing: tuple[float, ...] | None = None) -> Array:
    """(H, W, 3) uint8 from pixels (*shape) or (*shape, C) and labels (*shape).

    The label that holds most of the rim is left untinted. A volume is shown as three sections through the
    middle of what is labelled, in true proportion.
    """
    pixels = pixels.reshape(*labels.shape, -1) if pixels.ndim == labels.ndim else pixels
    pixels = pixels if pixels.shape[-1] == 3 else pixels[..., :1]
    if labels.ndim == 2:
        return _drawn(_visible(pixels), labels)
    steps = np.array(spacing or (1.0, 1.0, 1.0))
    zoom = _SECTION_SIDE * steps / (steps * labels.shape).max()
    stretched = [
        (np.arange(max(round(size * factor), 1)) / factor).astype(int)
        for size, factor in zip(labels.shape, zoom)
    ]
    sections: list[list[Array]] = [[], []]
    for axis in range(3):
        used = np.flatnonzero(labels.any(axis=tuple(other for other in range(3) if other != axis)))
        middle = used[len(used) // 2] if len(used) else labels.shape[axis] // 2
        rows, columns = stretched[:axis] + stretched[axis + 1 :]
        for parts, array in zip(sections, (pixels, labels[..., None])):
            section = np.moveaxis(array, axis, 0)[middle][rows[:, None], columns]
            parts.append(np.pad(section, ((0, _SECTION_SIDE - len(rows)), (0, _GAP), (0, 0))))
    shown, shown_labels = (np.hstack(parts) for parts in sections)
    return _drawn(_visible(shown), shown_labels[..., 0])


def _visible(pixels: Array) -> Array:
    """8-bit colours. Deeper images are stretched, since few fill their range."""
    if pixels.dtype != np.uint8:
        sample = pixels.reshape(-1)[:: pixels.size // _SAMPLE | 1].astype(np.float64)
        finite = sample[np.isfinite(sample)]
        low, high = np.percentile(finite, (0.2, 99.8)) if finite.size else (0, 1)
        levels = (pixels.clip(low, high) - low) * (255 / (high - low or 1))
        pixels = np.nan_to_num(levels).astype(np.uint8)
    return np.broadcast_to(pixels, (*pixels.shape[:-1], 3))


def _drawn(colours: Array, labels: Array) -> Array:
    rim, counts = np.unique(
        np.concatenate([labels[[0, -1]], labels[:, [0, -1]]], axis=None), return_counts=True
    )
    plain = rim[counts.argmax()]
    labels = np.where(labels == plain, 0, np.where(labels == 0, plain, labels))
    index = labels if labels.max() <= 255 else np.where(labels > 0, (labels - 1) % 255 + 1, 0)
    palette = label_palette(256)
    tint = look_up(palette, index)
    picture = np.where(labels[..., None] > 0, colours - colours // 4 + tint // 4, colours)
    # The line lies on the higher label's side, so that it is one pixel wide.
    padded: Array = np.pad(labels, 1, mode="edge")
    vertical: Array = np.minimum(padded[2:, 1:-1], padded[:-2, 1:-1])
    horizontal: Array = np.minimum(padded[1:-1, 2:], padded[1:-1, :-2])
    lowest: Array = np.minimum(vertical, horizontal)
    line = labels > lowest
    picture[line] = tint[line]
    return picture
