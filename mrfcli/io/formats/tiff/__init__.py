"""TIFF through tifffile: scanned pages, and the stacks of ImageJ and OME."""

import logging
import math
import struct
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import tifffile

from mrfcli.errors import InputError
from mrfcli.io.document import Content, Document, Frame, Reading, show_shape
from mrfcli.io.formats import is_ome_name
from mrfcli.io.formats.tiff import encoding, pages, stacks

# tifffile logs what it finds odd and carries on. What matters is checked here and refused.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_CLASSIC_BYTES = 2**32 - 2**25
_DESCRIPTION = 270


def open_document(file: BinaryIO, reading: Reading) -> Document:
    """A stack if the file names its axes, else separate pages."""
    tiff = tifffile.TiffFile(file, _multifile=False)
    _check_directories(tiff)
    series = stacks.named_series(tiff)
    if max(map(_end_of_series, series) if series else map(_end_of_page, tiff.pages)) > tiff.filehandle.size:
        raise InputError("the file is truncated")  # tifffile would leave the lost strips blank
    return stacks.open_document(tiff, series) if series else pages.open_document(tiff)


def _end_of_page(page: Any) -> int:
    if len(page.dataoffsets) < math.prod(page.chunked) and not page.is_contiguous:
        raise InputError(f"its header claims {show_shape(page.shape)} pixels, but it is too short")
    return max(offset + length for offset, length in zip(page.dataoffsets, page.databytecounts, strict=True))


def _end_of_series(series: Any) -> int:
    return series.dataoffset + series.nbytes if series.dataoffset else max(map(_end_of_page, series))


def _check_directories(tiff: Any) -> None:
    """tifffile would pass over the pages and tags that a truncated file has lost."""
    handle = tiff.filehandle
    if not tiff.pages:
        raise InputError("the file is truncated")
    if _DESCRIPTION not in tiff.pages[0].tags and _DESCRIPTION in _listed_tags(tiff):
        raise InputError("the file is truncated: the description of its axes is cut off")
    handle.seek(tiff.pages.next_page_offset)
    if any(handle.read(tiff.tiff.offsetsize)):
        raise InputError(f"the file is truncated or damaged after page {len(tiff.pages)}")


def _listed_tags(tiff: Any) -> list[int]:
    """The codes in the first page's directory, whether or not their values could be read."""
    handle, form = tiff.filehandle, tiff.tiff
    handle.seek(tiff.pages[0].offset)
    (count,) = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))
    entries = struct.iter_unpack(f"{form.byteorder}H{form.tagsize - 2}x", handle.read(count * form.tagsize))
    return [code for (code,) in entries]


def _needs_stack(first: Frame, like: Document) -> bool:
    needs_calibration = first.spacing and not first.placement  # a TIFF page keeps its own tags
    has_axes = like.native or like.frame_axes or len(first.shape) == 3
    return bool(has_axes or needs_calibration or is_ome_name(like.name))


def check_mask_directories(like: Document) -> None:
    """Raise CannotHoldError if the restored frames of `like` need both a stack and a mask directory."""
    for frame in like.frames if _needs_stack(like.frames[0], like) else ():
        stacks.check_valid_mask(frame)


def write(file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
    """Write a stack if there are axes or a calibration to record, else page by page."""
    if like.strip_metadata:
        frames = map(pages.strip_metadata, frames)
    first = next(frames)
    frames = chain([first], frames)
    frame_bytes = first.pixels.nbytes + (0 if first.alpha is None else first.alpha.nbytes)
    if first.pixels.dtype == bool:
        frame_bytes //= 8
    is_stack = _needs_stack(first, like)
    options: dict[str, Any] = {
        "bigtiff": len(like.frames) * frame_bytes > _CLASSIC_BYTES
        or bool(first.placement and first.placement.bigtiff),
        # Tags are carried as raw bytes, so the source's byte order must stay.
        "byteorder": first.placement.byte_order if first.placement else None,
    }
    del first
    with tifffile.TiffWriter(file, ome=False, shaped=False, **options) as writer:
        if is_stack:
            corrections = stacks.write(writer, frames, like, content)
        else:
            corrections = [tags for frame in frames for tags in encoding.write_page(writer, frame, content)]
    if any(corrections):
        file.seek(0)
        with tifffile.TiffFile(file) as written:
            for page, tags in zip(written.pages, corrections, strict=False):
                for code, value in tags.items():
                    page.aspage().tags[code].overwrite(value)
