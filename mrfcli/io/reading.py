"""Opening a file of any format."""

import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from mrfcli.errors import InputError
from mrfcli.io.document import Document, Frame, Frames, Header, Reading, map_frames, show_shape
from mrfcli.io.formats import format_of
from mrfcli.io.layout import split_alpha
from mrfcli.machine import memory_limit
from mrfcli.model.axes import has_alpha_channel
lazy from mrfcli.io.volume import stack_pages

Source = str | os.PathLike[str] | bytes


def open_image(source: Source, *, volume: bool = False, channel_axis: int | None = None) -> Document:
    """Read the header of a file, or of its bytes. Each frame is decoded when it is first used.

    `volume` takes pages or time points as the slices of one volume. `channel_axis` says where a
    bare array has its channels. Every failure, now or in decoding, is an `InputError` that
    starts with the file's name.
    """
    return open_source(source, Reading(volume, channel_axis))


def open_input(
    source: Source,
    *,
    volume: bool = False,
    channel_axis: int | None = None,
    has_alpha: bool | None = None,
    spacing: Sequence[float] | None = None,
    mask: Source | None = None,
) -> Document:
    """Open the main input of a command: `open_image`, with a bare array read as the Python API reads it.

    `spacing` or else `mask` gives the number of spatial axes. Raises InputError if the axes remain
    ambiguous. `spacing` also calibrates the outputs of a file that has no calibration.
    """
    reading = Reading(volume, channel_axis, len(spacing) if spacing else None)
    document = open_source(source, reading)
    if document.axes is not None and not spacing and isinstance(mask, os.PathLike) and Path(mask).is_file():
        mask_rank = len(open_image(mask, volume=True).header.shape)
        document = open_source(source, replace(reading, spatial_rank=mask_rank))
    if document.axes_error:
        raise InputError(f"{document.name}: {document.axes_error}")
    document = separate_array_alpha(document, has_alpha)
    if not spacing:
        return document

    def apply_spacing(frame: Frame) -> Frame:
        is_calibrated = document.slices is None and (frame.spacing or (frame.dpi and len(frame.shape) == 2))
        if is_calibrated or len(spacing) != len(frame.shape):
            return frame
        return replace(frame, spacing=tuple(spacing), units=None)

    return map_frames(document, apply_spacing)


def separate_array_alpha(document: Document, has_alpha: bool | None) -> Document:
    """Read the last channel of a bare array as alpha if `has_alpha`, or if that is None and it looks so."""
    if document.axes is None or has_alpha is False:
        return document
    if not document.axes.endswith("C"):
        if has_alpha:
            raise InputError(
                f"{document.name}: --has-alpha needs channels on the last axis, but the axes are "
                f"{document.axes}"
            )
        return document

    def separate_alpha(frame: Frame) -> Frame:
        if not (has_alpha or has_alpha_channel(frame.samples)):
            return frame
        pixels, alpha = split_alpha(frame.pixels)
        return replace(frame, pixels=pixels, channel_axis=-1 if frame.channels > 2 else None, alpha=alpha)

    return map_frames(document, separate_alpha)


def open_source(source: Source, reading: Reading) -> Document:
    """Open a file with its format's codec. Every file that is read passes through here."""
    name = "standard input" if isinstance(source, bytes) else os.fspath(source)
    with _prefix_errors(name):
        file = _seekable(source)
        try:
            found = format_of(file)
            opened = found.codec.open_document(file, reading)
            _check_header(opened.header)
            if reading.volume and len(opened.frames) > 1:
                opened = stack_pages(opened)
        except BaseException:
            file.close()
            raise
    header, stored = opened.header, opened.frames

    def decode(index: int) -> Frame:
        with _prefix_errors(name):
            _require_memory(header.nbytes, f"{show_shape(header.shape)} pixels of {header.dtype}")
            return stored[index]

    frames = Frames(len(stored), decode)
    weakref.finalize(frames, file.close)
    lossy = opened.lossy or found.lossy
    return replace(opened, frames=frames, name=name, format=found.name, lossy=lossy)


def read_image(source: Source, *, volume: bool = False, channel_axis: int | None = None) -> Document:
    """`open_image`, with the first frame decoded."""
    document = open_image(source, volume=volume, channel_axis=channel_axis)
    document.frames[0]
    return document


def _seekable(source: Source) -> BinaryIO:
    if isinstance(source, bytes):
        return BytesIO(source)
    file = Path(source).open("rb")  # noqa: SIM115 - closed with the frames
    if file.seekable():
        return file
    with file:
        return BytesIO(file.read())


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except MemoryError as error:
        raise InputError(f"{name}: there is not enough memory to read it") from error
    except Exception as error:  # decoders raise errors of every type on damaged bytes
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: {error.strerror.lower()}") from error
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        problem = (
            "of a kind that cannot be read"
            if isinstance(error, NotImplementedError)
            else "truncated or damaged"
        )
        raise InputError(f"{name}: the file is {problem} ({cause})") from error


def _check_header(header: Header) -> None:
    if header.dtype.kind not in "biuf":
        raise InputError(f"it holds {header.dtype} values, not real numbers")
    if min(*header.shape, header.channels, header.frames) < 1:
        raise InputError("it holds no pixels")


def _require_memory(nbytes: int, what: str) -> None:
    """Refuse to decode what cannot fit. Decoders hold about two copies at their peak."""
    if 2 * nbytes > memory_limit():
        raise InputError(
            f"its header claims {what}, which takes {2 * nbytes / 2**30:,.1f} GiB to read, and "
            f"there are {memory_limit() / 2**30:,.1f} GiB; if the file is not damaged, split it "
            "or use a larger machine"
        )
