"""Reads masks, seeds, guides and truths onto an input's grid."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mrfcli.errors import InputError
from mrfcli.io.color import convert_to_brightness
from mrfcli.io.document import Array, Document, Frame, Frames, Reading, document_of, show_shape
from mrfcli.io.orientation import reorient_frame
from mrfcli.io.palette import colour_codes
from mrfcli.io.reading import Source, open_image, open_source, separate_array_alpha
from mrfcli.io.validity import get_valid_samples
lazy from mrfcli.io.volume import split_volume

_GRID_TOLERANCE = 0.05  # in voxels, at the corner with the largest offset
_ARRAY_FORMATS = ("NumPy", "NIfTI")  # no viewer convention applies to their polarity
_MIN_RINGING_PEAK = 32  # a lossy mask with a lower maximum holds labels, not black and white


class Labels(NamedTuple):
    """A label image: an integer array for each frame, and its (N, 3) palette if it has one."""

    arrays: list[Array]
    palette: Array | None


def read_aligned(source: Source, like: Document, has_alpha: bool | None = False) -> Sequence[Frame]:
    """Return a frame of `source` for each frame of `like`, in the stored order of `like`.

    A single frame applies to every frame of `like`. An unnamed axis is read as channels if the
    shapes then match. `has_alpha` applies to a bare array. Raises InputError if the grids differ.
    """
    document = _open_beside(source, like)
    if not _has_same_shape(document, like) and len(like.header.shape) == 2:
        document = _open_as_channels(source, like.header.shape) or document

    def match_polarity(frame: Frame) -> Frame:
        target = like.frames[0]
        is_bilevel_picture = target.pixels.dtype == bool and like.format not in _ARRAY_FORMATS
        return frame if is_bilevel_picture else _undo_negation(frame)

    if has_alpha and document.header.channels != like.header.channels:
        has_alpha = None  # such as the labels of an image with alpha
    return _align_frames(separate_array_alpha(document, has_alpha), like, match_polarity)


def read_mask(source: Source, like: Document) -> Sequence[Array]:
    """Return a bool array for each frame of `like`: True where `source` is valid and not zero or black."""
    document = separate_array_alpha(_open_beside(source, like), None)
    return _align_frames(document, like, lambda frame: _convert_to_mask(frame, document.lossy))


def read_labels(source: Source, like: Document | None = None) -> Labels:
    """Return palette indices if `source` has a palette, else its integers. Invalid pixels are 0.

    The colors of an RGB image are numbered in order from 1, and black is 0.
    """
    document = separate_array_alpha(_open_beside(source, like) if like else open_image(source), None)
    frames = list(_align_frames(document, like or document, _convert_to_labels))
    if any(frame.channel_axis for frame in frames):
        images = [np.broadcast_to(frame.samples, (*frame.shape, 3)) for frame in frames]
        return _number_colors(images, document.name)
    palettes = [frame.palette[:, :3] for frame in frames if frame.palette is not None]
    return Labels([frame.pixels for frame in frames], max(palettes, key=len, default=None))


def _open_beside(source: Source, like: Document) -> Document:
    """Open `source` with pages as slices beside a volume, and slices as pages beside pages."""
    frame_count, shape = len(like.frames), like.header.shape
    document = open_source(source, Reading(stack_shape=(frame_count, *shape) if frame_count > 1 else None))
    if len(document.header.shape) < len(shape):
        return open_image(source, volume=True)
    is_one_volume = len(document.frames) == 1 and len(document.header.shape) == 3
    if is_one_volume and len(shape) == 2 and document.header.shape[0] == frame_count:
        return split_volume(document)
    return document


def _open_as_channels(source: Source, shape: tuple[int, ...]) -> Document | None:
    """Open three axes as an image of `shape` with the channels last or first."""
    header = open_image(source).header
    if len(header.shape) + (header.frames > 1) + (header.channels > 1) != 3:
        return None
    volume = open_image(source, volume=True)
    for axis, plane_shape in ((-1, volume.header.shape[:-1]), (0, volume.header.shape[1:])):
        if plane_shape == shape:
            stored = volume.frames[0]
            frame = Frame(np.moveaxis(stored.pixels, axis, -1), channel_axis=-1, no_data=stored.no_data)
            return replace(document_of(frame), name=volume.name, format=volume.format)
    return None


def _align_frames[Item](
    document: Document, like: Document, convert: Callable[[Frame], Item]
) -> Sequence[Item]:
    check_same_grid(document, like)

    def get_item(index: int) -> Item:
        frame, target = document.frames[index % len(document.frames)], like.frames[index]
        reoriented = reorient_frame(frame, target.orientation)
        # A file whose shape fits only in stored order was made from the stored pixels.
        frame = reoriented if reoriented.shape == target.shape else frame
        if frame.shape != target.shape:
            shapes = show_shape(frame.shape), show_shape(target.shape)
            raise _make_grid_error(document, like, *shapes)
        try:
            return convert(frame)
        except InputError as error:
            raise InputError(f"{document.name}: {error}") from error

    items = Frames(len(like.frames), get_item)
    items[0]  # fails before any frame is solved
    return items


def _has_same_shape(document: Document, like: Document) -> bool:
    """Return whether the headers match, up to the transposition that an orientation tag can cause."""
    shape = document.header.shape
    shapes = (shape, (*shape[:-2], shape[-1], shape[-2]))
    return like.header.shape in shapes and len(document.frames) in (1, len(like.frames))


def check_same_grid(document: Document, like: Document) -> None:
    """Raise InputError unless `document` has the shape of `like` and, if comparable, its affine."""
    is_same = _has_same_shape(document, like)
    if is_same and document.format == like.format and document.affine is not None and like.affine is not None:
        sides = (*like.header.shape, 1)[:3]
        corners = np.array([(*corner, 1) for corner in product(*((0, side) for side in sides))])
        offset = np.linalg.norm(corners @ (document.affine - like.affine).T, axis=1).max()
        is_same = offset <= _GRID_TOLERANCE * np.linalg.norm(like.affine[:3, :3], axis=0).min()
    if not is_same:
        raise _make_grid_error(document, like, _describe_geometry(document), _describe_geometry(like))


def _make_grid_error(document: Document, like: Document, geometry: str, expected: str) -> InputError:
    return InputError(
        f"{document.name} is {geometry}, but {like.name} is {expected}; they must be on the same grid"
    )


def _describe_geometry(document: Document) -> str:
    text = show_shape(document.header.shape)
    if len(document.frames) > 1:
        text = f"{len(document.frames)} frames of {text}"
    if document.affine is not None:
        text += f" with affine {(document.affine[:3].round(6) + 0.0).tolist()}"
    return text


def _undo_negation(frame: Frame) -> Frame:
    return replace(frame, pixels=~frame.pixels, negated=False) if frame.negated else frame


def _clear_invalid(values: Array, frame: Frame) -> Array:
    """Return `values`, (*shape) or (*shape, C), with 0 wherever `frame` has no data or is transparent."""
    valid_samples = get_valid_samples(frame)
    values = values.reshape(*frame.shape, -1)
    if valid_samples is not None:
        is_per_channel = values.shape == valid_samples.shape
        valid = valid_samples if is_per_channel else valid_samples.any(axis=-1, keepdims=True)
        values = np.where(valid, values, values.dtype.type(0))
    return values if frame.alpha is None else values * (frame.alpha != 0)[..., None]


def _convert_to_mask(frame: Frame, is_lossy: bool) -> Array:
    values = _clear_invalid(convert_to_brightness(_undo_negation(frame)).pixels, frame)
    if is_lossy and (peak := values.max()) >= _MIN_RINGING_PEAK:
        values = values > peak // 2
    mask = ((values != 0) & (values == values)).any(axis=-1)  # NaN is outside
    if frame.indices is not None and mask.all() and frame.indices.any():
        return frame.indices != 0  # labels under a palette without black
    if frame.alpha is not None and not frame.alpha.all() and not mask.any():
        return frame.alpha != 0  # black strokes on a transparent layer
    return mask


def _convert_to_labels(frame: Frame) -> Frame:
    """Return a frame of integer labels, or of RGB colors that are still to be numbered."""
    if frame.indices is not None:
        # A transparent palette entry keeps its index; a no-data index does not.
        indices = _clear_invalid(frame.indices, replace(frame, alpha=None))
        return Frame(indices[..., 0], palette=frame.palette)
    values = _clear_invalid(_undo_negation(frame).pixels, frame)
    if values.shape[-1] > 1 and (values != values[..., :1]).any():
        if values.dtype != np.uint8 or frame.channels != 3:
            raise InputError("labels must be one channel of whole numbers, or 8-bit colours")
        return Frame(values, channel_axis=-1)
    values = values[..., 0]
    if values.dtype.kind == "f":
        integers = np.rint(values)
        if not (np.abs(values - integers) < 1e-3).all():
            raise InputError("labels must be whole numbers")
        values = integers.astype(np.int32)
    return Frame(values.astype(np.uint8) if values.dtype == bool else values)


def _number_colors(images: list[Array], name: str) -> Labels:
    """Number the colors of all (*shape, 3) `images` together, so that a label is the same in each."""
    codes = [colour_codes(image) & 0xFFFFFF for image in images]
    colors = np.unique(np.concatenate([np.zeros(1, np.uint32), *map(np.unique, codes)]))
    if len(colors) > 256:
        raise InputError(
            f"{name}: {len(colors)} colours are too many for labels; draw with a hard brush and save as PNG"
        )
    palette = colors.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3]
    return Labels([np.searchsorted(colors, each).astype(np.uint8) for each in codes], palette)
