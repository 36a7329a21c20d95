"""Converts between the pages of a file and the slices of a volume, keeping every field of `Frame`."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from mrfcli.errors import InputError
from mrfcli.io.document import Array, Document, Frame, Frames, map_arrays
from mrfcli.io.orientation import reorient_frame
from mrfcli.model.axes import get_opaque_value


def stack_pages(document: Document) -> Document:
    """Return the document with its pages as one frame. `slices` keeps the original document."""
    header, pages = document.header, document.frames
    if len(header.shape) == 3:
        raise InputError(f"its {len(pages)} frames are volumes already, and cannot be stacked")
    header = replace(header, shape=(len(pages), *header.shape), frames=1)
    frames = Frames(1, lambda _: _stack_frames(pages))
    return replace(document, header=header, frames=frames, frame_axes=(), time_step=None, slices=document)


def split_volume(document: Document) -> Document:
    """Return the document of one volume with a frame for each slice."""
    slice_count, *shape = document.header.shape

    def get_slice(index: int) -> Frame:
        frame = map_arrays(document.frames[0], lambda array: array[index])
        return replace(frame, spacing=frame.spacing and frame.spacing[1:])

    header = replace(document.header, shape=tuple(shape), frames=slice_count)
    return replace(document, header=header, frames=Frames(slice_count, get_slice), affine=None)


def _stack_frames(pages: Sequence[Frame]) -> Frame:
    first = pages[0]
    shape = (len(pages), *first.shape)
    samples = np.empty((*shape, first.channels), first.pixels.dtype)
    indices = None if first.indices is None else np.empty(shape, first.indices.dtype)
    alpha: Array | None = None
    valid_mask: Array | None = None
    palette = first.palette
    for index, stored_page in enumerate(pages):
        page = reorient_frame(stored_page, first.orientation)
        channel_counts = {page.channels, samples.shape[-1]}
        is_compatible = len(channel_counts) == 1 or channel_counts == {1, 3}
        if (page.shape, page.pixels.dtype) != (first.shape, samples.dtype) or not is_compatible:
            raise InputError(
                f"page {index + 1} differs from page 1 in size or depth, so they are not one volume"
            )
        if page.channels > samples.shape[-1]:  # gray pages precede the first color page
            samples = samples.repeat(page.channels, axis=-1)
        samples[index] = page.samples
        if indices is None or page.indices is None or palette is None or page.palette is None:
            indices = palette = None
        else:
            indices[index], palette = page.indices, max(palette, page.palette, key=len)
        if page.alpha is not None:
            if alpha is None:
                alpha = np.full(shape, get_opaque_value(page.alpha.dtype), page.alpha.dtype)
            alpha[index] = page.alpha
        if page.valid_mask is not None:
            if valid_mask is None:
                valid_mask = np.ones(shape, bool)
            valid_mask[index] = page.valid_mask
    has_channels = samples.shape[-1] > 1
    return replace(
        first,
        pixels=samples if has_channels else samples[..., 0],
        channel_axis=-1 if has_channels else None,
        alpha=alpha,
        palette=palette,
        indices=indices,
        valid_mask=valid_mask,
        spacing=first.spacing and (first.spacing[-1], *first.spacing),
        duration=None,
    )
