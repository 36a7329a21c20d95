"""Palettes: looking colours up on the way in, and finding their indices again on the way out."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from mrfcli.io.document import Array, Frame

_GOLDEN_TURN = 0.381966


class PaletteIndices(np.ndarray):
    """A view that marks a restored array as indices into its source's palette, and not as colors."""


def palette_frame(indices: Array, palette: Array, **details: Any) -> Frame:
    """The frame that `indices` show. `palette` is (N, 3) or (N, 4); a grey one gives grey pixels."""
    used = palette[: int(indices.max()) + 1]
    grey = bool((used[:, :3] == used[:, :1]).all())
    colours = palette[:, 0] if grey else palette[:, :3]
    transparent = palette.shape[1] == 4 and bool((used[:, 3] != 255).any())
    return Frame(
        look_up(colours, indices),
        channel_axis=None if grey else -1,
        alpha=look_up(palette[:, 3], indices) if transparent else None,
        palette=palette,
        indices=indices,
        **details,
    )


def look_up(table: Array, indices: Array) -> Array:
    """`table[indices]`, in bands, because NumPy widens the indices to eight bytes each."""
    flat, band = indices.reshape(-1), 1 << 16
    found = np.empty((flat.size, *table.shape[1:]), table.dtype)
    for start in range(0, flat.size, band):
        part = slice(start, start + band)
        np.take(table, flat[part], axis=0, out=found[part], mode="clip")
    return found.reshape(indices.shape + table.shape[1:])


def colour_codes(samples: Array) -> Array:
    """(..., C) uint8 of grey or RGB, with or without alpha, to one uint32 per RGBA colour."""
    count = samples.shape[-1]
    rgba = np.full((*samples.shape[:-1], 4), 255, np.uint8)
    rgba[..., :3] = samples[..., : 3 if count > 2 else 1]
    if count in (2, 4):
        rgba[..., 3] = samples[..., -1]
    return rgba.view("<u4")[..., 0]


def reindexed(frame: Frame, valid_mask: Array | None = None) -> Frame:
    """The frame with indices that match its new pixels, or with no palette if none can.

    A changed pixel never takes an entry that is used outside `valid_mask`, or a transparent one that
    is unused. Otherwise an entry's transparency is part of its label, and the pixel takes that too.
    """
    if frame.palette is None or frame.indices is None:
        return frame
    if frame.pixels.dtype == np.uint8 and frame.channels in (1, 3):
        colours = colour_codes(frame.palette[:, :3])
        codes = colour_codes(frame.pixels.reshape(*frame.shape, -1))
        # Unchanged pixels keep their index, which matters where two entries share a colour.
        changed = look_up(colours, frame.indices) != codes
        unused = _unused(frame.indices, len(colours))
        excluded = unused & (frame.palette[:, 3:] != 255).any(axis=1)
        if valid_mask is not None:
            excluded |= ~_unused(frame.indices[~valid_mask], len(colours))
        if frame.no_data is not None:
            excluded |= np.arange(len(colours)) == frame.no_data
        new_codes, order = codes[changed], np.lexsort((unused, excluded, colours))
        found = order[np.searchsorted(colours[order], new_codes).clip(max=len(order) - 1)]
        if (colours[found] == new_codes).all() and not excluded[found].any():
            indices = frame.indices.copy()
            indices[changed] = found
            return replace_indices(frame, indices)
    if frame.no_data is not None:  # an index, which has no meaning without the palette
        frame = replace(frame, no_data=None, valid_mask=valid_mask)
    return replace(frame, palette=None, indices=None)


def replace_indices(frame: Frame, indices: Array) -> Frame:
    """Return the palette frame with other `indices`, and the pixels and alpha that they select."""
    assert frame.palette is not None
    pixels = look_up(frame.palette[:, 0] if frame.channel_axis is None else frame.palette[:, :3], indices)
    has_entry_alpha = frame.alpha is not None and frame.palette.shape[1] == 4
    alpha = look_up(frame.palette[:, 3], indices) if has_entry_alpha else frame.alpha
    return replace(frame, pixels=pixels, alpha=alpha, indices=indices)


def _unused(indices: Array, count: int) -> Array:
    """Which entries only pad the palette."""
    unused = np.ones(max(count, int(indices.max(initial=0)) + 1), bool)
    for band in np.array_split(indices.reshape(-1), (indices.size >> 16) + 1):
        unused[band] = False
    return unused[:count]


def label_palette(count: int) -> Array:
    """(count, 3) distinct colours: black for 0, white for the other of two, else spread hues."""
    if count <= 2:
        return np.array([[0, 0, 0], [255, 255, 255]], np.uint8)
    label = np.arange(count)[:, None]
    hue = (0.58 + (label - 1) * _GOLDEN_TURN) % 1
    pure = np.clip(np.abs((6 * hue + [0, 4, 2]) % 6 - 3) - 1, 0, 1)
    brightness = 1 - 0.2 * ((label - 1) // 8 % 3)
    return np.where(label > 0, 255 * brightness * (0.2 + 0.8 * pure), 0).astype(np.uint8)
