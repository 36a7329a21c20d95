"""A classifier's scores, whose class axis the file does not always name."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mrfcli.io.capacity import full_range
from mrfcli.io.document import Array, Document, Frame, header_of
from mrfcli.io.layout import samples_of, stack_frames
from mrfcli.io.validity import get_valid_samples
from mrfcli.model.axes import get_opaque_value, has_alpha_channel
from mrfcli.model.pixels import cast_like
lazy from mrfcli.terms.scores import sums_to_one


class Scores(NamedTuple):
    """Scores with their axes as stored, and the class axis if the format settles it."""

    array: Array
    class_axis: int | None
    source: Document
    valid_mask: Array | None = None  # of each frame; invalid scores are 0 in `array`

    def grid(self, shape: tuple[int, ...]) -> Document:
        """The document to align a guide with and to write results like, given the labels' shape."""
        frame = self.source.frames[0]
        blank = np.broadcast_to(np.float32(0), shape)
        valid_mask = self._get_valid_mask(shape)
        if shape != frame.shape:
            frame = Frame(blank, orientation=frame.orientation)
        cleared = dict.fromkeys(("channel_axis", "alpha", "no_data", "palette", "indices"))
        frame = replace(frame, pixels=blank, valid_mask=valid_mask, **cleared)
        return replace(self.source, header=header_of(frame), frames=[frame], frame_axes=(), axes=None)

    def _get_valid_mask(self, shape: tuple[int, ...]) -> Array | None:
        """Return the pixels of a grid of `shape` that have scores, if the file declares validity."""
        if self.valid_mask is None or self.valid_mask.shape == shape:
            return self.valid_mask
        class_axis = 0 if self.valid_mask.shape[1:] == shape else -1  # pages, slices or time points
        return _reduce_validity(self.valid_mask, class_axis, self.source.frames[0]).reshape(shape)


def read_scores(document: Document) -> Scores:
    """Read an array, a TIFF (pages come first), a NIfTI (classes last) or a grey image."""
    if document.format == "NumPy":
        return Scores(document.native.assemble([document.frames[0].pixels]), None, document)
    valid_masks: list[Array | None] = []

    def convert_frame(stored: Frame) -> Frame:
        frame = _scale_to_dtype(merge_alpha_class(stored))
        valid_samples = get_valid_samples(frame)
        valid_mask = None if valid_samples is None else _reduce_validity(valid_samples, -1, frame)
        valid_masks.append(valid_mask)
        samples = frame.samples if valid_mask is None else np.where(valid_mask[..., None], frame.samples, 0)
        pixels = samples.reshape(frame.pixels.shape).astype(frame.pixels.dtype, copy=False)
        if frame.max_value and frame.max_value != (dtype_max := np.iinfo(pixels.dtype).max):
            pixels = cast_like(pixels * (dtype_max / frame.max_value), pixels.dtype)
        return Frame(pixels, frame.channel_axis)

    array, first = stack_frames(map(convert_frame, document.frames), document)
    if len(document.frames) == 1:
        return Scores(array, first.channel_axis, document, valid_masks[0])
    valid_mask = None
    if any(mask is not None for mask in valid_masks):
        valid_mask = np.stack([np.ones(first.shape, bool) if mask is None else mask for mask in valid_masks])
    if document.format == "NIfTI":
        return Scores(np.moveaxis(array, 0, -1), -1, document, valid_mask)
    return Scores(array, None, document, valid_mask)


def merge_alpha_class(frame: Frame) -> Frame:
    """Return the frame with its alpha as a fourth class if it is one: writers tag four channels as RGBA."""
    if frame.alpha is None or frame.channels != 3 or frame.indices is not None:
        return frame
    samples = samples_of(frame)
    is_gray = (frame.pixels == frame.pixels[..., :1]).all()
    if is_gray or (has_alpha_channel(samples) and not sums_to_one(samples, -1)):
        return frame
    return replace(frame, pixels=samples, alpha=None)


def _scale_to_dtype(frame: Frame) -> Frame:
    """Stretch 1-, 2- and 4-bit scores, so that probability 1 is the maximum of their dtype."""
    return full_range(replace(frame, pixels=~frame.pixels) if frame.negated else frame)


def _reduce_validity(valid: Array, class_axis: int, frame: Frame) -> Array:
    """A pixel needs every class, unless the no-data value is also a probability, such as 0."""
    is_probability = frame.no_data is not None and 0 <= frame.no_data <= get_opaque_value(frame.pixels.dtype)
    return valid.any(axis=class_axis) if is_probability else valid.all(axis=class_axis)
