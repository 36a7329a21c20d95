"""GIF, still or animated. Pillow codes the pixels; it is not used for blocks, as it merges equal frames."""

import struct
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, Literal

import numpy as np
from msgspec.structs import replace
from PIL import GifImagePlugin, Image

from mrfcli.errors import InputError
from mrfcli.io.capacity import full_range
from mrfcli.io.document import Array, CannotHoldError, Content, Document, Frame, Frames, Header, Reading
from mrfcli.io.formats import animation
from mrfcli.io.formats.pillow import array_of
from mrfcli.io.layout import samples_of
from mrfcli.io.palette import colour_codes, palette_frame

_GRAY_PALETTE = np.arange(256, dtype=np.uint8).repeat(3).reshape(-1, 3)
_SCREEN, _IMAGE, _CONTROL = struct.Struct("<6sHHBBB"), struct.Struct("<HHHHB"), struct.Struct("<BHB")
_EXTENSION_START, _IMAGE_START, _TRAILER = b"!", b",", b";"
_CONTROL_LABEL, _LOOP_LABEL = b"\xf9", b"\xff\x0bNETSCAPE2.0\x03\x01"
_HAS_PALETTE, _INTERLACED = 0x80, 0x40
_DISPOSALS: dict[int, Literal["keep", "clear", "restore"]] = {2: "clear", 3: "restore"}


def open_document(file: BinaryIO, reading: Reading) -> Document:
    """Read the block structure. Each frame is composited as a viewer displays it."""
    _, width, height, flags, _, _ = _SCREEN.unpack(_read_exactly(file, _SCREEN.size))
    global_palette = _read_palette(file, flags, _GRAY_PALETTE)
    patches, control, loop_count, has_color = [], None, 1, False
    while (introducer := file.read(1)) not in (_TRAILER, b""):
        if introducer == _EXTENSION_START:
            extension = _read_exactly(file, 1) + _read_sub_blocks(file)
            if extension.startswith(_CONTROL_LABEL):
                control = _CONTROL.unpack_from(extension, 2)
            elif extension.startswith(_LOOP_LABEL):
                repeat_count = struct.unpack_from("<H", extension, len(_LOOP_LABEL))[0]
                loop_count = repeat_count and repeat_count + 1
        elif introducer == _IMAGE_START:
            left, top, columns, rows, flags = _IMAGE.unpack(_read_exactly(file, _IMAGE.size))
            palette = _read_palette(file, flags, global_palette)
            has_color = has_color or bool((palette != palette[:, :1]).any())
            control_flags, delay, clear_index = control or (0, None, 0)
            if control_flags & 1:
                palette = np.pad(palette, ((0, max(0, clear_index + 1 - len(palette))), (0, 0)))
                palette = np.insert(palette, 3, 255 * (np.arange(len(palette)) != clear_index), axis=1)
            data = _read_exactly(file, 1) + _read_sub_blocks(file)
            decode = partial(_decode_image, data, (columns, rows), bool(flags & _INTERLACED), palette)
            disposal = _DISPOSALS.get(control_flags >> 2 & 7, "keep")
            patches.append(animation.Patch(decode, top, left, delay and 10 * delay, True, disposal))
            width, height, control = max(width, left + columns), max(height, top + rows), None
    if not patches:
        raise InputError("the file is truncated")
    header = Header((height, width), np.dtype(np.uint8), 3 if has_color else 1, len(patches))
    if len(patches) == 1 and (rows, columns) == header.shape:  # a still image needs no canvas
        return Document(header, Frames(1, lambda _: patches[0].decode()))
    return Document(header, animation.composite_patches(patches, header.shape), loop=loop_count)


def _read_exactly(file: BinaryIO, byte_count: int) -> bytes:
    if len(data := file.read(byte_count)) < byte_count:
        raise InputError("the file is truncated")
    return data


def _read_sub_blocks(file: BinaryIO) -> bytes:
    """Return the sub-blocks with their length prefixes and terminator."""
    data = bytearray()
    while (length := _read_exactly(file, 1)) != b"\0":
        data += length + _read_exactly(file, length[0])
    return bytes(data + length)


def _read_palette(file: BinaryIO, flags: int, default: Array) -> Array:
    if not flags & _HAS_PALETTE:
        return default
    return np.frombuffer(_read_exactly(file, 6 << (flags & 7)), np.uint8).reshape(-1, 3)


def _decode_image(data: bytes, size: tuple[int, int], is_interlaced: bool, palette: Array) -> Frame:
    image = Image.frombytes("P", size, data[1:], "gif", data[0], is_interlaced, -1)
    return palette_frame(array_of(image), palette)


def write(file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
    """Write every frame whole and in its exact colors, or raise CannotHoldError."""
    indexed = animation.collect_frames(map(_index_frame, frames), "GIF")
    is_animated = len(indexed) > 1
    global_palette, flags = _encode_palette(indexed[0])
    file.write(_SCREEN.pack(b"GIF89a", *indexed[0].shape[::-1], flags | 0x70, 0, 0) + global_palette)
    if is_animated and (loop_count := animation.get_loop_count(like)) != 1:
        repeat_count = min(max(loop_count - 1, 0), 0xFFFF)
        file.write(_EXTENSION_START + _LOOP_LABEL + struct.pack("<HB", repeat_count, 0))
    # A frame with transparent pixels must not show the previous frame.
    disposal = 2 if any(frame.alpha is not None for frame in indexed) else 1
    for frame in indexed:
        assert frame.palette is not None and frame.indices is not None
        clear_indices = np.flatnonzero(frame.palette[:, 3:] == 0).tolist()
        if is_animated or clear_indices:
            delay = min(round(animation.get_duration(frame) / 10), 0xFFFF) if is_animated else 0
            control = _CONTROL.pack(disposal << 2 | bool(clear_indices), delay, max(clear_indices, default=0))
            file.write(_EXTENSION_START + _CONTROL_LABEL + b"\4" + control + b"\0")
        palette, flags = _encode_palette(frame)
        if palette == global_palette:
            palette, flags = b"", 0
        encoded = b"".join(GifImagePlugin.getdata(Image.fromarray(frame.indices)))
        descriptor = _IMAGE_START + _IMAGE.pack(0, 0, *frame.shape[::-1], flags)
        file.write(descriptor + palette + encoded[len(descriptor) :])
    file.write(_TRAILER)


def _encode_palette(frame: Frame) -> tuple[bytes, int]:
    """Return the color table, padded to a power of two, and the flags that announce it."""
    assert frame.palette is not None
    exponent = max((len(frame.palette) - 1).bit_length(), 1)
    return frame.palette[:, :3].tobytes().ljust(3 << exponent, b"\0"), _HAS_PALETTE | exponent - 1


def _index_frame(frame: Frame) -> Frame:
    if frame.alpha is not None and not np.isin(frame.alpha, (0, 255)).all():
        raise CannotHoldError("GIF cannot hold partial transparency; write .png instead")
    if frame.palette is not None:
        clear_count = np.count_nonzero(frame.palette[:, 3:] == 0)
        if clear_count == 1 or (clear_count == 0 and frame.alpha is None):
            return frame
    if frame.channels == 1 and frame.alpha is None:
        return replace(frame, palette=_GRAY_PALETTE, indices=full_range(frame).pixels)
    codes = colour_codes(samples_of(full_range(frame)).reshape(*frame.shape, -1))
    if frame.alpha is not None:
        codes[frame.alpha == 0] = 0  # GIF has one transparent entry
    colors, indices = np.unique(codes, return_inverse=True)
    if len(colors) > 256:
        raise CannotHoldError(f"GIF cannot hold {len(colors)} colours; write .png instead")
    palette = colors.view(np.uint8).reshape(-1, 4)
    return replace(frame, palette=palette, indices=indices.reshape(frame.shape).astype(np.uint8))
