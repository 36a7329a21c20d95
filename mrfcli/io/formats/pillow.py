"""What the formats that Pillow decodes have in common."""

import warnings
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
from msgspec.structs import replace
from PIL import Image

from mrfcli.io.capacity import full_range
from mrfcli.io.document import Array, Document, Frame, Frames, Header
from mrfcli.io.formats.exif import exif_with, orientation_in
from mrfcli.io.layout import samples_of, split_alpha
from mrfcli.io.palette import palette_frame

# Pillow's fixed limit would refuse an A4 page at 1200 dpi. Headers are checked against the
# machine's memory instead, before anything is decoded.
Image.MAX_IMAGE_PIXELS = None

_MOST_PIXELS_AT_ONCE = 1 << 23
_BAND_PIXELS = 1 << 18


def array_of(image: Image.Image) -> Array:
    """The pixels, writable. A large image is copied in bands, as `np.array` holds three copies at once."""
    width, height = image.size
    if width * height <= _MOST_PIXELS_AT_ONCE and image.mode != "1":
        return np.array(image)
    rows = max(1, _BAND_PIXELS // width)
    pixels = None
    for top in range(0, height, rows):
        band = np.asarray(image.crop((0, top, width, min(top + rows, height))))
        if pixels is None:
            pixels = np.empty((height, *band.shape[1:]), band.dtype.newbyteorder("="))
        # Pillow's True is the byte 255, which a kernel would not take for 1.
        pixels[top : top + rows] = band.view(np.uint8) if image.mode == "1" else band
    assert pixels is not None
    return pixels


def open_with(image: Image.Image, count: int = 1, lossy: bool = False) -> Document:
    """The document for an opened image of `count` frames."""
    channels = 1 if image.mode in ("1", "L", "LA", "I;16") else 3
    header = Header(
        image.size[::-1], np.dtype({"1": "?", "I;16": "u2"}.get(image.mode, "u1")), channels, count
    )

    def decode(index: int) -> Frame:
        if count > 1:
            image.seek(index)
        return frame_of(image)

    return Document(header, Frames(count, decode), lossy=lossy, loop=image.info.get("loop"))


def frame_of(image: Image.Image) -> Frame:
    """The image's current frame."""
    with warnings.catch_warnings(action="ignore"):  # about flaws in metadata
        image.load()
    if image.mode == "P":
        frame = palette_frame(array_of(image), _palette(image))
    else:
        keyed = "transparency" in image.info and image.mode in ("L", "RGB")
        samples = array_of(image.convert(image.mode + "A") if keyed else image)
        pixels, alpha = split_alpha(samples) if keyed or image.mode in ("LA", "RGBA") else (samples, None)
        frame = Frame(pixels, -1 if pixels.ndim == 3 else None, alpha=alpha)
    dpi = image.info.get("dpi")
    return replace(
        frame,
        dpi=(float(dpi[0]), float(dpi[1])) if dpi and min(dpi) > 0 else None,
        icc_profile=image.info.get("icc_profile") or None,
        orientation=orientation_in(image.info["exif"]) if "exif" in image.info else 1,
        duration=image.info.get("duration"),
    )


def _palette(image: Image.Image) -> Array:
    colours = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
    clear = image.info.get("transparency")
    if clear is None:
        return colours
    opacity = b"\xff" * clear + b"\0" if isinstance(clear, int) else clear
    colours = np.pad(colours, ((0, max(0, len(opacity) - len(colours))), (0, 0)))
    return np.column_stack([colours, np.frombuffer(opacity.ljust(len(colours), b"\xff"), np.uint8)])


def image_of(frame: Frame, indexed: bool = False) -> Image.Image:
    """The frame as an image: of its palette if `indexed`."""
    if indexed and frame.palette is not None and frame.indices is not None:
        image = Image.fromarray(np.ascontiguousarray(frame.indices))
        image.putpalette(frame.palette[:, :3].tobytes())
        return image
    if not (indexed and frame.pixels.dtype == bool and frame.alpha is None):
        frame = full_range(frame)
    return Image.fromarray(np.ascontiguousarray(samples_of(frame)))


def details_of(frame: Frame) -> dict[str, Any]:
    """The arguments of `Image.save` that record resolution, profile and orientation."""
    details = {
        "dpi": frame.dpi,
        "icc_profile": frame.icc_profile,
        "exif": exif_with(frame.orientation) if frame.orientation != 1 else None,
    }
    return {key: value for key, value in details.items() if value}


def save(image: Image.Image, file: BinaryIO, name: str, **options: Any) -> None:
    """Save by way of memory: given a real file, Pillow misses a write that a full disk cuts short."""
    image.save(buffer := BytesIO(), name, **options)
    file.write(buffer.getbuffer())
