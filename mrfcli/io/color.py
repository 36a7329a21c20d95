"""Converts a frame's samples to the brightness that a viewer displays."""

import numpy as np
from msgspec.structs import replace

from mrfcli.io.capacity import full_range
from mrfcli.io.document import Frame
from mrfcli.io.validity import get_valid_pixels
from mrfcli.model.axes import get_opaque_value
from mrfcli.model.pixels import cast_like, composite_on_white


def convert_to_brightness(frame: Frame) -> Frame:
    """Return the frame with channels in which 0 is black: RGB for CMYK, and lightness for CIELAB."""
    if frame.colour_space in ("CIELAB", "ICCLAB", "YCBCR") and frame.channels > 1:
        return replace(frame, pixels=frame.pixels[..., 0], channel_axis=None, colour_space=None)
    if frame.colour_space == "CMYK" and frame.channels == 4:
        maximum = get_opaque_value(frame.pixels.dtype)
        reflectance = maximum - frame.pixels.astype(np.float32)
        pixels = cast_like(reflectance[..., :3] * reflectance[..., 3:] / maximum, frame.pixels.dtype)
        return replace(frame, pixels=pixels, colour_space=None)
    return frame


def flatten_alpha(frame: Frame) -> Frame:
    """Return the frame composited on white, without alpha."""
    if frame.alpha is None:
        return frame
    if frame.no_data is not None:  # which would not match the composited samples
        frame = replace(frame, valid_mask=get_valid_pixels(replace(frame, alpha=None)), no_data=None)
    frame = full_range(frame)
    assert frame.alpha is not None
    samples = composite_on_white(frame.samples, frame.alpha, frame.colour_space == "premultiplied")
    return replace(frame, pixels=samples.reshape(frame.pixels.shape), alpha=None, palette=None, indices=None)
