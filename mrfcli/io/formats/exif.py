"""The orientation tag."""

import struct
import warnings

from PIL import Image

ORIENTATION = 0x0112


def orientation_in(exif: bytes) -> int:
    """The orientation, 1 to 8. Like a viewer, this takes a damaged block for upright."""
    tags = Image.Exif()
    try:
        with warnings.catch_warnings(action="ignore"):
            tags.load(exif)
            code = tags.get(ORIENTATION, 1)
    except SyntaxError, struct.error:
        return 1
    return int(code) if code in range(1, 9) else 1


def exif_with(orientation: int) -> bytes:
    """An EXIF block that holds only an orientation."""
    tags = Image.Exif()
    tags[ORIENTATION] = orientation
    return tags.tobytes()
