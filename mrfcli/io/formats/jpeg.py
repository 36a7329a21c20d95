"""JPEG. It is read upright and in RGB, because its result is normally a PNG."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO

from msgspec.structs import replace
from PIL import Image, JpegImagePlugin

from mrfcli.io.document import CannotHoldError, Content, Document, Frame, Frames, Reading
from mrfcli.io.formats import pillow
from mrfcli.io.formats.exif import orientation_in
from mrfcli.io.orientation import reorient_frame

_FEWEST_TONES = 17  # fewer are labels or print, which JPEG's ringing would spoil again


def open_document(file: BinaryIO, reading: Reading) -> Document:
    """The main picture, without the previews and depth maps that phones append."""
    with warnings.catch_warnings(action="ignore"):  # about flaws in metadata
        image = JpegImagePlugin.JpegImageFile(file)
    orientation = orientation_in(image.info.get("exif", b""))
    order = -1 if orientation > 4 else 1

    def decode(_: int) -> Frame:
        frame = pillow.frame_of(_in_rgb(image) if image.mode == "CMYK" else image)
        return reorient_frame(replace(frame, orientation=orientation), 1)

    header = pillow.open_with(image).header
    return Document(replace(header, shape=header.shape[::order]), Frames(1, decode))


def _in_rgb(image: Image.Image) -> Image.Image:
    """CMYK as it would print, by its profile if it has one. That profile then no longer applies."""
    if profile := image.info.pop("icc_profile", None):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):  # a corrupt profile is ignored, as viewers do
            screen = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(image, BytesIO(profile), screen, outputMode="RGB")
            assert converted is not None
            converted.info["dpi"] = image.info.get("dpi")
            return converted
    return image.convert("RGB")


def write(file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
    """Only continuous tone, and only on request, at quality 95 with full colour resolution."""
    image = pillow.image_of(frame := next(frames))
    if image.getcolors(_FEWEST_TONES - 1):
        raise CannotHoldError("JPEG cannot hold an image of a few exact values; write .png instead")
    pillow.save(image, file, "JPEG", quality=95, subsampling=0, **pillow.details_of(frame))
