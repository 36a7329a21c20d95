"""WebP, still or animated. It is always written losslessly."""

import struct
from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO

from PIL import WebPImagePlugin

from mrfcli.io.document import Content, Document, Frame, Reading
from mrfcli.io.formats import animation, pillow
from mrfcli.io.formats.exif import exif_with

_FILE_HEADER_BYTES, _FRAME_HEADER_BYTES = 12, 16
_ANIMATION_FLAG, _EXIF_FLAG, _ALPHA_FLAG, _ICC_FLAG = 0x02, 0x08, 0x10, 0x20
_NO_BLENDING = b"\2"
_ENCODER_OPTIONS = {"lossless": True, "exact": True, "quality": 25, "method": 1}  # quality is effort here


def open_document(file: BinaryIO, reading: Reading) -> Document:
    """Each frame as it is shown."""
    lossy = _is_lossy(file)
    file.seek(0)
    image = WebPImagePlugin.WebPImageFile(file)
    return pillow.open_with(image, image.n_frames, lossy)


def _is_lossy(file: BinaryIO) -> bool:
    """Whether the first picture is coded by VP8, which Pillow does not tell."""
    file.seek(_FILE_HEADER_BYTES)
    while True:
        kind, length = struct.unpack("<4sI", file.read(8))
        if kind in (b"VP8 ", b"VP8L"):
            return bool(kind == b"VP8 ")
        file.seek(_FRAME_HEADER_BYTES if kind == b"ANMF" else length + length % 2, 1)


def write(file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
    """Grey is stored as RGB, the only colours that WebP has."""
    collected = animation.collect_frames(frames, "WebP")
    first = collected[0]
    if len(collected) == 1:
        pillow.save(pillow.image_of(first), file, "WEBP", **pillow.details_of(first), **_ENCODER_OPTIONS)
        return
    # The container is written here because libwebp's animation encoder merges equal frames.
    size = _pack_24_bits(first.shape[1] - 1, first.shape[0] - 1)
    has_alpha, has_exif = any(frame.alpha is not None for frame in collected), first.orientation != 1
    flags = _ANIMATION_FLAG | _ALPHA_FLAG * has_alpha | _EXIF_FLAG * has_exif
    flags |= _ICC_FLAG * bool(first.icc_profile)
    chunks = [_pack_chunk(b"VP8X", struct.pack("<I", flags) + size)]
    if first.icc_profile:
        chunks.append(_pack_chunk(b"ICCP", first.icc_profile))
    chunks.append(_pack_chunk(b"ANIM", struct.pack("<IH", 0, min(animation.get_loop_count(like), 0xFFFF))))
    for frame in collected:
        pillow.image_of(frame).save(still := BytesIO(), "WEBP", **_ENCODER_OPTIONS)
        duration = _pack_24_bits(min(round(animation.get_duration(frame)), 0xFFFFFF))
        header = _pack_24_bits(0, 0) + size + duration + _NO_BLENDING
        chunks.append(_pack_chunk(b"ANMF", header + still.getvalue()[_FILE_HEADER_BYTES:]))
    if has_exif:
        chunks.append(_pack_chunk(b"EXIF", exif_with(first.orientation).removeprefix(b"Exif\0\0")))
    file.write(_pack_chunk(b"RIFF", b"WEBP" + b"".join(chunks)))


def _pack_chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack("<4sI", kind, len(body)) + body + bytes(len(body) % 2)


def _pack_24_bits(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)
