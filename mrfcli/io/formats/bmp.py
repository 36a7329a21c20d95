"""Windows bitmaps."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import BmpImagePlugin

from mrfcli.io.document import Content, Document, Frame, Reading
from mrfcli.io.formats import pillow


def open_document(file: BinaryIO, reading: Reading) -> Document:
    """The one frame."""
    return pillow.open_with(BmpImagePlugin.BmpImageFile(file))


def write(file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
    """1-bit, grey, indexed, RGB or RGBA."""
    frame = next(frames)
    image = pillow.image_of(frame, indexed=frame.alpha is None)
    if frame.alpha is not None:  # Pillow writes no channel masks, so readers would ignore its alpha
        import imagecodecs

        per_metre = round(frame.dpi[0] / 0.0254) if frame.dpi else None
        file.write(imagecodecs.bmp_encode(np.asarray(image.convert("RGBA")), ppm=per_metre))
        return
    if image.mode == "P":
        # Pillow takes any palette of just black and white for a 1-bit file, whatever its depth.
        image.putpalette(bytes(image.getpalette() or ()).ljust(9, b"\0"))
    pillow.save(image, file, "BMP", **pillow.details_of(frame))
