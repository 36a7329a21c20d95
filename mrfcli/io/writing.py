"""Writing results on a source's geometry, in its format or another."""

from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
from msgspec.structs import replace

from mrfcli.io.atomic import atomic_write
from mrfcli.io.capacity import fitted
from mrfcli.io.document import Array, CannotHoldError, Content, Document, Frame, document_of
from mrfcli.io.formats import Format, format_named, is_ome_name, output_suffix
from mrfcli.io.palette import PaletteIndices, label_palette, reindexed, replace_indices
from mrfcli.io.validity import get_valid_pixels, preserve_validity
lazy from mrfcli.io.formats.tiff import check_mask_directories
lazy from mrfcli.io.orientation import reorient_frame

Target = Path | BinaryIO
Arrays = Array | Iterable[Array]


def write_image(
    target: Target, arrays: Arrays, like: Document | None = None, *, suffix: str | None = None
) -> None:
    """Write restored pixels with the source's depth, palette, alpha, profile and geometry.

    `arrays` has an array for each frame of `like`, and may be a generator: pages are then
    written as they come. With no `like`, it is one (H, W) or (H, W, 3) array or a list of them.
    A path is written atomically. An open file gets the format of `suffix`, or else the source's.
    """
    _write(target, arrays, like, suffix, "image", _restored)


def write_labels(
    target: Target,
    arrays: Arrays,
    like: Document | None = None,
    *,
    palette: Array | None = None,
    zero_is_no_data: bool = False,
    suffix: str | None = None,
) -> None:
    """Write integer labels unscaled, with a palette ((N, 3) uint8) where the format has one.

    `zero_is_no_data` declares label 0 as a TIFF's no-data value, or as a transparent palette entry.
    """
    has_many_frames = like is not None and len((like.slices or like).frames) > 1
    min_palette_size = 256 if has_many_frames else 0  # so that every frame has the same palette

    def build_frame(labels: Array, source: Frame) -> Frame:
        return _build_label_frame(labels, source, palette, min_palette_size, zero_is_no_data)

    _write(target, arrays, like, suffix, "labels", build_frame)


def write_map(
    target: Target, arrays: Arrays, like: Document | None = None, *, suffix: str | None = None
) -> None:
    """Write values of a new kind on the source's grid, such as probabilities or a bool mask.

    Each array has the frame's spatial shape, then optionally a class axis.
    """
    _write(target, arrays, like, suffix, "map", _on_grid)


def check_output(name: Path | str, like: Document, content: Content = "image") -> None:
    """Refuse, before any solving, an output name or suffix whose format cannot hold the result."""
    source = _select_layout(like, str(name))
    frame = source.frames[0]
    if content != "image":
        dtype = np.uint8 if content == "labels" else np.float32
        frame = _on_grid(np.broadcast_to(dtype(0), frame.shape), frame)
    target = format_named(name)
    try:
        fitted(frame, len(source.frames), target, content)
        if target.name == "TIFF" and content == "image" and like.has_validity_tags:
            check_mask_directories(_adapt_document(source, str(name), like.format))
    except CannotHoldError as error:
        raise CannotHoldError(f"{name}: {error}") from error


def _write(
    target: Target,
    arrays: Arrays,
    like: Document | None,
    suffix: str | None,
    content: Content,
    build: Callable[[Array, Frame], Frame],
) -> None:
    arrays = [arrays] if isinstance(arrays, np.ndarray) else arrays
    if like is None:
        arrays = list(arrays)
        like = document_of(*(_bare_frame(array, content) for array in arrays))
    name = str(target) if isinstance(target, Path) else suffix or output_suffix(like, content)
    if like.slices and (layout := _select_layout(like, name)) is like.slices:
        like = replace(layout, format=like.format, strip_metadata=like.strip_metadata)
        arrays = (page for volume in arrays for page in volume)
    found = format_named(name)
    frames = _results(arrays, like, found, content, build)
    model = _adapt_document(like, name, like.format)

    def encode(file: BinaryIO) -> None:
        try:
            found.codec.write(file, frames, model, content)
        except CannotHoldError as error:
            raise CannotHoldError(f"{name}: {error}") from error

    if isinstance(target, Path):
        with atomic_write(target) as file:
            encode(file)
    else:  # encoders seek, and a pipe cannot
        encode(buffer := BytesIO())
        target.write(buffer.getbuffer())


def _adapt_document(like: Document, name: str, source_format: str) -> Document:
    """Return `like` as the codec of the output `name` is to see it."""
    return replace(like, name=name, native=like.native if source_format == format_named(name).name else None)


def _select_layout(like: Document, name: str) -> Document:
    """Return `like`, or its `slices` if pages that were read as a volume are written as pages again."""
    if like.slices is None:
        return like
    target = format_named(name)
    if target.name == like.format == "TIFF" and like.native is None:
        has_new_spacing = like.frames[0].spacing is not None and like.slices.frames[0].spacing is None
        return like if has_new_spacing or is_ome_name(name) else like.slices
    return like.slices if target.depth or target.name == like.format else like


def _results(
    arrays: Iterable[Array],
    like: Document,
    target: Format,
    content: Content,
    build: Callable[[Array, Frame], Frame],
) -> Iterator[Frame]:
    for array, source in zip(arrays, like.frames, strict=True):
        if array.shape[: len(source.shape)] != source.shape:
            raise ValueError(f"a result of shape {array.shape} for a frame of {source.shape}")
        frame = build(array, source if like.format == target.name else _foreign(source))
        frame = frame if target.orientation_tag else reorient_frame(frame, 1)
        yield fitted(frame, len(like.frames), target, content)


def _foreign(frame: Frame) -> Frame:
    return replace(frame, placement=None, native=None)


def _bare_frame(array: Array, content: Content) -> Frame:
    coloured = array.ndim == 3 and content != "labels" and array.shape[-1] <= 4
    return Frame(array, -1 if coloured or array.ndim == 4 else None)


def _restored(pixels: Array, source: Frame) -> Frame:
    if isinstance(pixels, PaletteIndices):
        return replace_indices(source, np.asarray(pixels))
    if (pixels.shape, pixels.dtype) != (source.pixels.shape, source.pixels.dtype):
        # A binarized scan: its depth, colors, alpha and profile no longer apply.
        return replace(_on_grid(pixels, source), valid_mask=get_valid_pixels(replace(source, alpha=None)))
    if pixels.dtype.kind == "u" and (source.bits or source.max_value):
        pixels = np.minimum(pixels, source.max_value or (1 << (source.bits or 0)) - 1)
    frame = replace(source, pixels=preserve_validity(pixels, source))
    return frame if source.indices is None else reindexed(frame, get_valid_pixels(source))


def _on_grid(values: Array, source: Frame) -> Frame:
    """New values with only the geometry of the source."""
    return Frame(
        values,
        channel_axis=-1 if values.ndim > len(source.shape) else None,
        spacing=source.spacing,
        units=source.units,
        dpi=source.dpi,
        orientation=source.orientation,
        duration=source.duration,
        placement=source.placement,
    )


def _build_label_frame(
    labels: Array, source: Frame, palette: Array | None, min_palette_size: int, zero_is_no_data: bool
) -> Frame:
    min_label, max_label = int(labels.min()), int(labels.max())
    labels = labels.astype(np.int32 if min_label < 0 else np.min_scalar_type(max_label), copy=False)
    frame = replace(_on_grid(labels, source), no_data=0 if zero_is_no_data else None)
    if labels.dtype != np.uint8:
        return frame
    if palette is None or len(palette) <= max_label:
        palette = label_palette(max(max_label + 1, min_palette_size))
    palette = palette[:256, :3]
    if zero_is_no_data:
        palette = np.insert(palette, 3, 255 * (np.arange(len(palette)) > 0), axis=1)
    return replace(frame, palette=palette, indices=labels)
