"""PNG at every depth.

Pillow and libpng decode the pixels. The chunks are listed and written here, because neither
library writes 2- or 4-bit grey, or 16-bit colour with its profile, or keeps chunks it ignores.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO, NamedTuple

import numpy as np
from msgspec.structs import replace
from PIL import Image

from mrfcli.errors import InputError
from mrfcli.io.capacity import full_range
from mrfcli.io.document import Array, Content, Document, Frame, Frames, Header, Reading
from mrfcli.io.formats.exif import exif_with, orientation_in
from mrfcli.io.formats.pillow import array_of
from mrfcli.io.layout import samples_of, split_alpha
from mrfcli.io.palette import palette_frame

Chunks = list[tuple[bytes, bytes]]

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_MODES = {_GREY: "L", _RGB: "RGB", _PALETTE: "P", _GREY_ALPHA: "LA", _RGBA: "RGBA"}
_METRES_PER_INCH = 0.0254
_MOST_PROFILE_BYTES = 1 << 26
_DEFLATE_RATIO = 1032  # the most that deflate can shrink anything
# Chunks that stay true of new pixels in the same colours.
_CARRIED = frozenset(b"gAMA cHRM sRGB cICP mDCV cLLI tEXt zTXt iTXt eXIf oFFs sCAL pHYs".split())
_PRIVATE = frozenset(b"tEXt zTXt iTXt eXIf".split())


class ImageHeader(NamedTuple):
    """The IHDR chunk."""

    width: int
    height: int
    depth: int
    colour: int
    compression: int = 0
    filtering: int = 0
    interlaced: int = 0


_IHDR = struct.Struct(">IIBBBBB")


def open_document(file: BinaryIO, reading: Reading) -> Document:
    """Read the chunks that come before the pixels."""
    opening = dict(read_chunks(file, until=b"IDAT"))
    layout = ImageHeader(*_IHDR.unpack(opening[b"IHDR"]))
    dtype = {1: "?", 16: "u2"}.get(layout.depth, "u1") if layout.colour != _PALETTE else "u1"
    entries = np.frombuffer(opening.get(b"PLTE", b""), np.uint8).reshape(-1, 3)
    coloured = layout.colour in (_RGB, _RGBA) or (entries != entries[:, :1]).any()
    header = Header((layout.height, layout.width), np.dtype(dtype), 3 if coloured else 1)
    if b"acTL" in opening:
        from mrfcli.io.formats import apng

        return apng.open_document(file, layout, header)
    return Document(header, Frames(1, lambda _: _decode(file, layout)))


def read_chunks(file: BinaryIO, until: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = file.seek(0, 2)
    file.seek(len(_SIGNATURE))
    while len(start := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", start)
        if kind == until:
            return
        if file.tell() + length + 4 > end:
            break
        body = file.read(length)
        if zlib.crc32(body, zlib.crc32(kind)) == int.from_bytes(file.read(4), "big"):
            yield kind, body
        elif kind[:1].isupper():  # the others may be dropped without harm to the pixels
            raise InputError(f"the file is damaged: wrong checksum in {kind.decode('latin-1')}")
    raise InputError("the file is truncated")


def _decode(file: BinaryIO, layout: ImageHeader) -> Frame:
    chunks = list(read_chunks(file, until=b"IEND"))
    stream = b"".join(body for kind, body in chunks if kind == b"IDAT")
    chunks = [chunk for chunk in chunks if chunk[0] != b"IDAT"]
    return decode_frame(stream, layout, chunks)


def decode_frame(stream: bytes, layout: ImageHeader, chunks: Chunks) -> Frame:
    """Return the frame of the zlib `stream`, with the colors and metadata that `chunks` give."""
    named = dict(chunks)
    carried = [chunk for chunk in chunks if chunk[0] in _CARRIED or chunk[0] == b"tRNS"]
    if layout.width * layout.height * layout.depth > 8 * _DEFLATE_RATIO * len(stream):
        raise InputError(f"its header claims {layout.height} x {layout.width} pixels, but it is too short")
    samples = _samples(stream, layout)
    if layout.colour == _PALETTE:
        frame = palette_frame(samples.view(np.uint8), _palette(named))
    else:
        frame = _direct_frame(samples, layout, named.get(b"tRNS"))
    return replace(_with_details(frame, named), native=carried)


def _samples(stream: bytes, layout: ImageHeader) -> Array:
    """The stored values: (H, W) or (H, W, C), with any alpha as the last channel."""
    width, height, depth, colour = layout[:4]
    mode = raw_mode = _MODES[colour]
    if depth == 16 and colour != _GREY:  # Pillow would drop the low byte
        import logging

        import imagecodecs

        logging.getLogger("imagecodecs").disabled = True  # libpng's remarks on harmless things
        (file := BytesIO()).write(_SIGNATURE)
        for kind, body in ((b"IHDR", _IHDR.pack(*layout)), (b"IDAT", stream), (b"IEND", b"")):
            write_chunk(file, kind, body)
        return np.asarray(imagecodecs.png_decode(file.getvalue()))
    if depth == 1 and not layout.interlaced:
        # Filters act on whole bytes, so the packed rows decode as a grey image an eighth as wide.
        packed = np.asarray(Image.frombytes("L", (-(-width // 8), height), stream, "zip", "L"))
        return np.unpackbits(packed, axis=1, count=width).view(bool)
    if depth != 8:
        mode, raw_mode = ("I;16", "I;16B") if depth == 16 else ("P", f"P;{depth}")
    image = Image.frombytes(mode, (width, height), stream, "zip", raw_mode, layout.interlaced)
    return array_of(image).view(bool) if depth == 1 else array_of(image)


def _palette(named: dict[bytes, bytes]) -> Array:
    colours = np.frombuffer(named[b"PLTE"], np.uint8).reshape(-1, 3)
    if b"tRNS" not in named:
        return colours
    opacity = named[b"tRNS"].ljust(len(colours), b"\xff")[: len(colours)]
    return np.column_stack([colours, np.frombuffer(opacity, np.uint8)])


def _direct_frame(samples: Array, layout: ImageHeader, key: bytes | None) -> Frame:
    alpha = None
    if layout.colour in (_GREY_ALPHA, _RGBA):
        samples, alpha = split_alpha(samples)
    elif key is not None:
        dtype = np.uint16 if layout.depth == 16 else np.uint8
        alpha = _opaque(samples, key) * dtype(np.iinfo(dtype).max)
    bits = layout.depth if layout.depth in (2, 4) else None
    return Frame(samples, -1 if samples.ndim == 3 else None, alpha=alpha, bits=bits)


def _opaque(pixels: Array, key: bytes) -> Array:
    """Where the pixels differ from the one colour that a tRNS chunk makes transparent."""
    return np.asarray((np.atleast_3d(pixels) != np.frombuffer(key, ">u2")).any(axis=-1))


def _with_details(frame: Frame, named: dict[bytes, bytes]) -> Frame:
    if len(named.get(b"pHYs", b"")) == 9:
        across, down, metric = struct.unpack(">IIB", named[b"pHYs"])
        if metric and across and down:
            frame = replace(frame, dpi=(across * _METRES_PER_INCH, down * _METRES_PER_INCH))
    if b"iCCP" in named:
        packed = named[b"iCCP"].partition(b"\0")[2][1:]
        with suppress(zlib.error):  # a corrupt profile is ignored, as viewers do
            profile = (inflate := zlib.decompressobj()).decompress(packed, _MOST_PROFILE_BYTES)
            frame = replace(frame, icc_profile=profile if inflate.eof else None)
    if b"eXIf" in named:
        frame = replace(frame, orientation=orientation_in(named[b"eXIf"]))
    return frame


def write(file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
    """Write the frame at its own depth, or an animated PNG if there are several."""
    if len(like.frames) > 1:
        from mrfcli.io.formats import apng

        apng.write(file, frames, like, content)
        return
    frame = next(frames)
    samples, layout, colour_chunks = get_stored_form(frame)
    write_header(file, frame, layout, colour_chunks, like.strip_metadata)
    for body in compress_rows(samples, layout):
        write_chunk(file, b"IDAT", body)
    write_chunk(file, b"IEND", b"")


def write_header(
    file: BinaryIO, frame: Frame, layout: ImageHeader, color_chunks: Chunks, strip_metadata: bool
) -> None:
    """Write the signature and the chunks that precede the pixels."""
    if strip_metadata:
        frame = replace(frame, native=[chunk for chunk in frame.native or () if chunk[0] not in _PRIVATE])
    file.write(_SIGNATURE)
    for kind, body in [(b"IHDR", _IHDR.pack(*layout)), *_detail_chunks(frame), *color_chunks]:
        write_chunk(file, kind, body)


def write_chunk(file: BinaryIO, kind: bytes, body: bytes) -> None:
    file.write(struct.pack(">I4s", len(body), kind))
    file.write(body)
    file.write(struct.pack(">I", zlib.crc32(body, zlib.crc32(kind))))


def get_stored_form(frame: Frame, allow_color_key: bool = True) -> tuple[Array, ImageHeader, Chunks]:
    """The samples to store, their layout, and the chunks that give them their colours."""
    height, width = frame.shape
    palette = frame.palette
    if palette is not None and palette.shape[1] == 3 and frame.no_data is not None:
        opacity = 255 * (np.arange(len(palette)) != frame.no_data)
        frame = replace(frame, palette=np.insert(palette, 3, opacity, axis=1))
    has_separate_alpha = frame.alpha is not None and palette is not None and palette.shape[1] == 3
    if frame.palette is not None and frame.indices is not None and not has_separate_alpha:
        depth = next(bits for bits in (1, 2, 4, 8) if len(frame.palette) <= 1 << bits)
        chunks = [(b"PLTE", frame.palette[:, :3].tobytes())]
        if frame.palette.shape[1] == 4:
            chunks.append((b"tRNS", frame.palette[:, 3].tobytes()))
        return frame.indices, ImageHeader(width, height, depth, _PALETTE), chunks
    chunks = []
    key = dict(frame.native or ()).get(b"tRNS") if allow_color_key else None
    is_full_depth = frame.pixels.dtype != bool and frame.bits is None
    if is_full_depth and frame.alpha is None and _is_sample_value(frame.no_data, frame.pixels.itemsize):
        chunks = [(b"tRNS", struct.pack(">H", int(frame.no_data or 0)) * frame.channels)]
    if key and frame.alpha is not None and len(key) == 2 * frame.channels:
        opaque = _opaque(frame.pixels, key) * np.iinfo(frame.alpha.dtype).max
        if np.array_equal(opaque, frame.alpha):
            frame, chunks = replace(frame, alpha=None), [(b"tRNS", key)]
    if frame.alpha is not None or frame.channels > 1 or frame.bits not in (None, 2, 4):
        frame = full_range(frame)
    samples = samples_of(frame)
    depth = 1 if samples.dtype == bool else frame.bits or 8 * samples.itemsize
    colour = (_GREY, _GREY_ALPHA, _RGB, _RGBA)[np.atleast_3d(samples).shape[2] - 1]
    return samples, ImageHeader(width, height, depth, colour), chunks


def _is_sample_value(value: float | None, byte_count: int) -> bool:
    return value is not None and 0 <= value < 1 << 8 * byte_count and value == int(value)


def _detail_chunks(frame: Frame) -> Chunks:
    chunks = [chunk for chunk in frame.native or () if chunk[0] in _CARRIED]
    carried = dict(chunks)
    if frame.icc_profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(frame.icc_profile)))
    if frame.dpi and b"pHYs" not in carried:
        per_metre = (min(round(dpi / _METRES_PER_INCH), 2**31 - 1) for dpi in frame.dpi)
        chunks.append((b"pHYs", struct.pack(">IIB", *per_metre, 1)))
    if frame.orientation != 1 and b"eXIf" not in carried:
        chunks.append((b"eXIf", exif_with(frame.orientation).removeprefix(b"Exif\0\0")))
    return chunks


def compress_rows(samples: Array, layout: ImageHeader) -> Iterator[bytes]:
    """The zlib stream, made from bands of rows that stay in the cache.

    Each row is stored as its difference from the row above, and only runs are matched: on
    restored images that is about as small as a full search for matches, and much faster.
    """
    deflate = zlib.compressobj(1, strategy=zlib.Z_RLE)
    band_rows = max(1, (1 << 20) // samples[0].nbytes)
    above: Array | int = 0
    for top in range(0, layout.height, band_rows):
        rows = _row_bytes(samples[top : top + band_rows], layout.depth)
        filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
        filtered[:, 0] = 2  # the filter "Up"
        np.subtract(rows[0], above, out=filtered[0, 1:])
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        above = rows[-1]
        if body := deflate.compress(filtered.data):
            yield body
    yield deflate.flush()


def _row_bytes(samples: Array, depth: int) -> Array:
    """(rows, bytes per row) uint8, big-endian and packed."""
    if depth == 1:
        return np.packbits(samples, axis=1)
    if depth >= 8:
        stored = np.ascontiguousarray(samples, f">u{depth // 8}")
        return stored.reshape(len(samples), -1).view(np.uint8)
    per_byte = 8 // depth
    packed = np.zeros((len(samples), -(-samples.shape[1] // per_byte)), np.uint8)
    for slot in range(per_byte):
        values = samples[:, slot::per_byte]
        packed[:, : values.shape[1]] |= values * np.uint8(1 << (8 - depth * (slot + 1)))
    return packed
