"""Netpbm's PBM, PGM and PPM, with any maxval and any number of images."""

import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from msgspec.structs import replace

from mrfcli.errors import InputError
from mrfcli.io.capacity import full_range
from mrfcli.io.document import CannotHoldError, Content, Document, Frame, Frames, Header, Reading

_COMMENT = rb"#[^\r\n]*+"
_NUMBER = rb"(?:\s|" + _COMMENT + rb")++(\d+)"
_HEADER = re.compile(
    rb"\s*+P(?:([14])|([2356]))" + 2 * _NUMBER + rb"(?(2)" + _NUMBER + rb")(?:#[^\r\n]*+)?\s"
)
_TEXT_RASTER = re.compile(rb"(?:[\d\s]++|" + _COMMENT + rb")*+")
_NEXT_MAGIC = re.compile(rb"\s*+P[1-6]")
_MAX_HEADER_BYTES = 1 << 16
# The maxvals that PNG or TIFF can store as a bit depth without changing a value.
_GRAY_DEPTHS = {1: 1, 3: 2, 15: 4, 4095: 12}


class _Raster(NamedTuple):
    kind: int  # the digit of the magic number
    header: Header
    max_value: int
    offset: int
    byte_count: int


def open_document(file: BinaryIO, reading: Reading) -> Document:
    """Read every image's header. Values are kept as stored, and not rescaled by maxval."""
    rasters = [_read_header(file, 0)]
    file_size = file.seek(0, 2)
    while (offset := rasters[-1].offset + rasters[-1].byte_count) < file_size:
        file.seek(offset)
        if not _NEXT_MAGIC.match(file.read(_MAX_HEADER_BYTES)):
            break
        rasters.append(_read_header(file, offset))
    header = max((raster.header for raster in rasters), key=lambda header: header.nbytes)
    frames = Frames(len(rasters), lambda index: _decode_raster(file, rasters[index]))
    return Document(replace(header, frames=len(rasters)), frames)


def _read_header(file: BinaryIO, offset: int) -> _Raster:
    file.seek(offset)
    if not (match := _HEADER.match(file.read(_MAX_HEADER_BYTES))):
        raise InputError("the file is truncated or damaged: a PNM header is incomplete")
    kind, width, height, max_value = (
        int(match[1] or match[2]),
        int(match[3]),
        int(match[4]),
        int(match[5] or 1),
    )
    if not 0 < max_value < 1 << 16:
        raise InputError(f"its maximum value, {max_value}, is outside 1 to 65535")
    dtype = np.dtype(bool) if match[1] else np.min_scalar_type(max_value)
    header = Header((height, width), dtype, 3 if kind in (3, 6) else 1)
    offset = file.seek(offset + match.end())
    byte_count = height * -(-width // 8) if kind == 4 else header.nbytes
    if kind < 4 and (text := _TEXT_RASTER.match(file.read())):
        byte_count = text.end()
    return _Raster(kind, header, max_value, offset, byte_count)


def _decode_raster(file: BinaryIO, raster: _Raster) -> Frame:
    header, (height, width) = raster.header, raster.header.shape
    file.seek(raster.offset)
    if len(body := file.read(raster.byte_count)) < raster.byte_count:
        raise InputError("the file is truncated")
    if raster.kind == 4:
        packed = ~np.frombuffer(body, np.uint8).reshape(height, -1)
        return Frame(np.unpackbits(packed, axis=1, count=width).view(bool))
    if raster.kind == 1:
        values = np.frombuffer(re.sub(_COMMENT + rb"|\s", b"", body), np.uint8) == ord("0")
    elif raster.kind < 4:
        values = np.fromstring(re.sub(_COMMENT, b"", body), np.uint16, sep=" ")
    else:
        values = np.frombuffer(body, header.dtype.newbyteorder(">"))
    if len(values) < (sample_count := header.pixels * header.channels):
        raise InputError("the file is truncated")
    pixels = values[:sample_count].astype(header.dtype).reshape(height, width, -1)
    max_value = None if raster.kind == 1 else raster.max_value
    if header.channels > 1:
        return Frame(pixels, -1, max_value=max_value)
    return Frame(pixels[..., 0], bits=_GRAY_DEPTHS.get(max_value or 0), max_value=max_value)


def write(file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
    """Write the binary form of the kind that the suffix names; `.pnm` selects it by the frame."""
    for frame in frames:
        _write_image(file, frame, like.name.lower()[-4:])


def _write_image(file: BinaryIO, frame: Frame, suffix: str) -> None:
    height, width = frame.shape
    if suffix == ".pbm" or (suffix == ".pnm" and frame.pixels.dtype == bool):
        if frame.channels > 1 or not np.isin(frame.pixels, (0, frame.pixels.max())).all():
            raise CannotHoldError("PBM cannot hold grey or colour; write .png instead")
        file.write(b"P4\n%d %d\n" % (width, height))
        file.write(np.packbits(frame.pixels == 0, axis=1).tobytes())
        return
    if suffix == ".pgm" and frame.channels > 1:
        raise CannotHoldError("PGM cannot hold colour; write .ppm instead")
    if frame.pixels.dtype == bool:
        frame = full_range(frame)
    if suffix == ".ppm" and frame.channels == 1:
        frame = replace(frame, pixels=np.dstack([frame.pixels] * 3), channel_axis=-1)
    max_value = frame.max_value or (1 << (frame.bits or 8 * frame.pixels.itemsize)) - 1
    file.write(b"P%d\n%d %d\n%d\n" % (5 if frame.channels == 1 else 6, width, height, max_value))
    file.write(np.ascontiguousarray(frame.pixels, frame.pixels.dtype.newbyteorder(">")).data)
