"""Whether a format can hold a frame, and the exact conversions that help it to."""

import numpy as np
from msgspec.structs import replace

from mrfcli.io.document import CannotHoldError, Content, Frame
from mrfcli.io.formats import Format
from mrfcli.model.axes import get_opaque_value


def fitted(frame: Frame, count: int, target: Format, content: Content) -> Frame:
    """The frame, one of `count`, in a type that `target` stores. Refuses what would be lost."""
    if target.depth:
        frame = _convert_mask_to_alpha(frame)
    is_rgba_nifti = target.name == "NIfTI" and frame.native is not None
    if frame.alpha is not None and not target.alpha and not is_rgba_nifti:
        if frame.alpha.min() < get_opaque_value(frame.alpha.dtype):
            raise CannotHoldError(f"{target.name} cannot hold transparency; write .png or .tif instead")
        frame = replace(frame, alpha=None)
    if target.depth is None:
        return frame
    frame = _narrowed(frame)
    if obstacle := _obstacle(frame, count, target, content):
        raise CannotHoldError(f"{target.name} cannot hold {obstacle}; write .tif or .npy instead")
    return frame


def _convert_mask_to_alpha(frame: Frame) -> Frame:
    """Return the frame with `valid_mask` as transparency. A 1-bit page stays 1-bit, without the mask."""
    valid_mask = frame.valid_mask
    if valid_mask is None or valid_mask.all() or frame.pixels.dtype == bool:
        return frame
    frame = _narrowed(frame)
    dtype = frame.pixels.dtype
    alpha = dtype.type(get_opaque_value(dtype)) if frame.alpha is None else frame.alpha
    return replace(frame, alpha=alpha * valid_mask, valid_mask=None, palette=None, indices=None)


def _narrowed(frame: Frame) -> Frame:
    """Wide or signed integers as uint8 or uint16, if their values allow."""
    pixels = frame.pixels
    wide = pixels.dtype.kind in "iu" and pixels.dtype not in (np.uint8, np.uint16)
    if wide and frame.alpha is None and pixels.min() >= 0 and (top := pixels.max()) < 1 << 16:
        return replace(frame, pixels=pixels.astype(np.min_scalar_type(top)), bits=None)
    return frame


def _obstacle(frame: Frame, count: int, target: Format, content: Content) -> str | None:
    dtype = frame.pixels.dtype
    if len(frame.shape) == 3:
        return "a volume"
    if count > 1 and not target.frames:
        return f"{count} pages or frames"
    if dtype.kind not in "bu" or 8 * dtype.itemsize > (target.depth or 0):
        return f"{dtype} values"
    if frame.colour_space:
        return f"{frame.colour_space} colours"
    if max(frame.shape) > target.side:
        return f"more than {target.side} pixels on a side"
    if frame.channels not in (1, 3):
        return f"{frame.channels} channels"
    if target.lossy and content != "image":
        return "exact labels"
    return None


def full_range(frame: Frame) -> Frame:
    """1-, 2- and 4-bit values stretched to 0..255, so that they look the same in 8 bits."""
    bits = 1 if frame.pixels.dtype == bool else frame.bits
    if bits is None or bits >= 8:
        return replace(frame, bits=None)
    stretched = np.round(np.arange(1 << bits) * (255 / ((1 << bits) - 1))).astype(np.uint8)
    return replace(frame, pixels=stretched[frame.pixels.astype(np.uint8)], bits=None, max_value=None)
