"""Animated PNG at every depth. Pillow is not used, as it merges equal frames and drops chunks."""

import struct
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import BinaryIO, Literal, NamedTuple

from msgspec.structs import replace

from mrfcli.errors import InputError
from mrfcli.io.document import Content, Document, Frame, Header
from mrfcli.io.formats import animation, png

_ANIMATION_CONTROL, _FRAME_CONTROL = struct.Struct(">II"), struct.Struct(">IIIIIHHBB")
_DISPOSALS: tuple[Literal["keep", "clear", "restore"], ...] = ("keep", "clear", "restore")


class DefaultImage(NamedTuple):
    """A still image that is no part of the animation, for viewers that cannot play one."""

    layout: png.ImageHeader
    palette: bytes | None
    stream: bytes


def open_document(file: BinaryIO, layout: png.ImageHeader, header: Header) -> Document:
    """Read the chunks. Each frame is composited as a viewer displays it."""
    chunks = list(png.read_chunks(file, until=b"IEND"))
    metadata = [chunk for chunk in chunks if chunk[0] not in (b"IDAT", b"fdAT", b"fcTL")]
    default_parts: list[bytes] = []
    stored_frames: list[tuple[bytes, list[bytes]]] = []
    for kind, body in chunks:
        if kind == b"fcTL":
            stored_frames.append((body, []))
        elif kind in (b"IDAT", b"fdAT"):
            parts = stored_frames[-1][1] if stored_frames else default_parts
            parts.append(body if kind == b"IDAT" else body[4:])
    frame_count, loop_count = _ANIMATION_CONTROL.unpack(dict(metadata)[b"acTL"])
    if not stored_frames or len(stored_frames) != frame_count:
        raise InputError(
            f"the file is damaged: it declares {frame_count} frames and has {len(stored_frames)}"
        )
    patches = []
    for control, parts in stored_frames:
        _, width, height, left, top, numerator, denominator, disposal, blend = _FRAME_CONTROL.unpack(control)
        if left + width > layout.width or top + height > layout.height:
            raise InputError("the file is damaged: a frame extends beyond the canvas")
        frame_layout = layout._replace(width=width, height=height)
        decode = partial(png.decode_frame, b"".join(parts), frame_layout, metadata)
        duration = 1000 * numerator / (denominator or 100)
        patches.append(animation.Patch(decode, top, left, duration, bool(blend), _DISPOSALS[disposal]))
    default_image = None
    if default_parts:
        default_image = DefaultImage(layout, dict(metadata).get(b"PLTE"), b"".join(default_parts))
    frames = animation.composite_patches(patches, header.shape)
    return Document(replace(header, frames=frame_count), frames, loop=loop_count, native=default_image)


def write(file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
    """Write every frame whole, under the first frame's metadata."""
    unified = animation.unify_frames(animation.collect_frames(frames, "PNG"))
    forms = [png.get_stored_form(frame, allow_color_key=False) for frame in unified]
    _, layout, color_chunks = forms[0]
    png.write_header(file, unified[0], layout, color_chunks, like.strip_metadata)
    png.write_chunk(file, b"acTL", _ANIMATION_CONTROL.pack(len(unified), animation.get_loop_count(like)))
    default_image = like.native if content == "image" and not like.strip_metadata else None
    has_default = default_image is not None and default_image[:2] == (layout, dict(color_chunks).get(b"PLTE"))
    if default_image and has_default:
        png.write_chunk(file, b"IDAT", default_image.stream)
    sequence_number = 0
    for index, (frame, (samples, _, _)) in enumerate(zip(unified, forms)):
        seconds = min(animation.get_duration(frame) / 1000, 0xFFFF)
        delay = Fraction(seconds).limit_denominator(int(0xFFFF / max(seconds, 1))).as_integer_ratio()
        control = _FRAME_CONTROL.pack(sequence_number, layout.width, layout.height, 0, 0, *delay, 0, 0)
        png.write_chunk(file, b"fcTL", control)
        sequence_number += 1
        for body in png.compress_rows(samples, layout):
            if index == 0 and not has_default:
                png.write_chunk(file, b"IDAT", body)
            else:
                png.write_chunk(file, b"fdAT", struct.pack(">I", sequence_number) + body)
                sequence_number += 1
    png.write_chunk(file, b"IEND", b"")
