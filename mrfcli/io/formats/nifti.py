"""NIfTI-1 and -2 through nibabel. Voxels keep nibabel's axis order, (i, j, k)."""

import gzip
import logging
import struct
import zlib
from collections.abc import Iterator
from functools import cache
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
from msgspec.structs import replace
from nibabel.nifti1 import Nifti1Extension, Nifti1Header
from nibabel.nifti2 import Nifti2Header

from mrfcli.errors import InputError
from mrfcli.io.document import Array, Content, Document, Frame, Frames, Reading
from mrfcli.io.layout import Layout, native_order, split_alpha, stack_frames
from mrfcli.io.units import METERS, convert_length, convert_to_seconds

logging.getLogger("nibabel.global").disabled = True  # it prints each header field that it mends

_UNITS = {1: "m", 2: "mm", 3: "µm"}  # by their codes
_TIME_UNITS = {8: "s", 16: "ms", 24: "µs"}
_TEXT_FIELDS = ("descrip", "aux_file", "intent_name", "db_name", "data_type", "unused_str")
_CHANNEL_AXIS = 4  # after three of space and one of time
_LONGEST_NIFTI1_SIDE = 32767
_GZIP_FRAMING = 16 + zlib.MAX_WBITS


def open_document(file: BinaryIO, reading: Reading) -> Document:
    """Time points are separate frames. Stored values are scaled to the units that they stand for."""
    zipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file) if zipped else file
    header = _read_header(stream)
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    if dtype.names:  # RGB, a structure of bytes
        shape, dtype = (*shape, len(dtype.names)), dtype[0]
    layout = _layout(shape, coloured=bool(header.get_data_dtype().names))
    slope, intercept = _scaling(header)
    if (slope, intercept) != (1, 0):
        dtype = _scaled_type(header)

    @cache
    def stored() -> Array:
        raw = _read_voxels(stream, header)
        if raw.dtype.names:
            return np.stack([raw[name] for name in raw.dtype.names], axis=-1)
        if (slope, intercept) == (1, 0):
            return native_order(raw)
        scaled = np.multiply(raw, slope, dtype=dtype)
        scaled += intercept
        return np.asarray(scaled)

    zooms = [abs(float(size)) for size in header["pixdim"][1 : 1 + len(layout.spatial)]]
    spacing = tuple(zooms) if all(0 < size < np.inf for size in zooms) else None
    units = _UNITS.get(int(header["xyzt_units"]) % 8)

    has_alpha = len(header.get_data_dtype().names or ()) == 4

    def decode(index: int) -> Frame:
        frame = Frame(layout.frame(stored(), index), layout.channel_axis, spacing, units)
        if not has_alpha:
            return frame
        pixels, alpha = split_alpha(frame.pixels)
        return replace(frame, pixels=pixels, alpha=alpha, native="RGBA")

    summary = layout.header(dtype)
    summary = replace(summary, channels=summary.channels - has_alpha)
    time_unit = _TIME_UNITS.get(int(header["xyzt_units"]) & 0x38)
    has_time = summary.frames > 1 and time_unit is not None
    placed = header["sform_code"] or header["qform_code"]
    return Document(
        summary,
        Frames(summary.frames, decode),
        affine=header.get_best_affine() if placed else None,
        frame_axes=[("T", summary.frames)] if summary.frames > 1 else (),
        time_step=convert_to_seconds(float(header["pixdim"][4]), time_unit) if has_time else None,
        native=(header, layout),
    )


def _read_header(stream: Any) -> Any:
    start = stream.read(Nifti2Header.sizeof_hdr)
    stream.seek(0)
    for kind, at, magic in ((Nifti1Header, 344, b"n+1"), (Nifti2Header, 4, b"n+2")):
        if start.startswith(magic, at):
            header = kind.from_fileobj(stream)
            _reread_extensions(stream, header)
            return header
    raise InputError("it is compressed with gzip, but what is inside is not a whole NIfTI file")


def _reread_extensions(stream: Any, header: Any) -> None:
    """Replace the extensions by their exact bytes, since nibabel strips trailing zeros."""
    stream.seek(header.single_vox_offset)
    for index in range(len(header.extensions)):
        size, code = struct.unpack(f"{header.endianness}ii", stream.read(8))
        header.extensions[index] = Nifti1Extension(code, stream.read(size - 8))


def _read_voxels(stream: Any, header: Any) -> Array:
    """Read in pieces straight into the array: nibabel's reader holds a second copy of a .gz."""
    voxels = np.empty(header.get_data_shape()[::-1], header.get_data_dtype())
    space = voxels.reshape(-1).view(np.uint8).data
    stream.seek(max(header.get_data_offset(), header.single_vox_offset))
    for start in range(0, len(space), 1 << 20):
        piece = space[start : start + (1 << 20)]
        if stream.readinto(piece) < len(piece):
            raise InputError("the file is truncated")
    stream.read(1)  # at its end, gzip verifies the checksum
    return voxels.T


def _layout(shape: tuple[int, ...], coloured: bool) -> Layout:
    rank = len(shape) - coloured
    if rank < 2:
        raise InputError("it has fewer than two axes")
    channel = rank if coloured else None
    if not coloured and rank > _CHANNEL_AXIS and shape[_CHANNEL_AXIS] > 1:
        channel = _CHANNEL_AXIS
    return Layout(shape, (0, 1, 2) if rank > 2 and shape[2] > 1 else (0, 1), channel)


def _scaling(header: Any) -> tuple[float, float]:
    slope, intercept = header.get_slope_inter()
    return (1, 0) if slope is None or header.get_data_dtype().names else (slope, intercept or 0)


def _scaled_type(header: Any) -> np.dtype[Any]:
    """float32 where that tells every stored value apart, so that they can be written back."""
    slope, intercept = _scaling(header)
    small = header.get_data_dtype().itemsize <= 2 and abs(intercept / slope) < 1 << 20
    return np.dtype(np.float32 if small else np.float64)


def write(file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
    """Write under a copy of the source's header, so both matrices and both codes stay as they are."""
    values, first = stack_frames(frames, like)
    values = values.reshape(len(like.frames), *first.shape, -1)
    values = values[..., 0] if first.channel_axis is None else values
    source: Any
    layout: Any
    source, layout = like.native or (None, None)
    header = _new_header(first, like, values.shape) if source is None else source.copy()
    if (
        source is not None
        and content == "image"
        and values.dtype == like.header.dtype
        and first.channels == like.header.channels
    ):
        voxels = _as_stored(layout.assemble(list(values)), header)
    else:
        voxels = _new_values(values, first, header, content, was_nifti=source is not None)
        _remove_free_text(header)
    if like.strip_metadata:
        _remove_free_text(header)
    header.set_data_offset(0)  # has the header work it out again
    opening = BytesIO()
    header.write_to(opening)
    opening.write(bytes(header.get_data_offset() - opening.tell()))
    pieces = [opening.getbuffer(), _in_file_order(voxels, header.get_data_dtype()).data]
    if not like.name.lower().endswith(".gz"):
        file.writelines(pieces)
        return
    # Volumes shrink by their runs of background and of one label, so no other match is looked for.
    deflate = zlib.compressobj(1, wbits=_GZIP_FRAMING, strategy=zlib.Z_RLE)
    file.writelines([*map(deflate.compress, pieces), deflate.flush()])


def _remove_free_text(header: Any) -> None:
    """Clear the fields that may identify a patient. The geometry is kept."""
    for name in set(_TEXT_FIELDS) & set(header.keys()):
        header[name] = b""
    header.extensions.clear()


def _in_file_order(voxels: Array, dtype: np.dtype[Any]) -> Array:
    """The bytes, first axis fastest. A volume is turned plane by plane, which the cache can hold."""
    if voxels.ndim < 3 or voxels.flags.f_contiguous:
        turned = np.asfortranarray(voxels, dtype)
    else:
        turned = np.empty(voxels.shape, dtype, order="F")
        for plane in range(voxels.shape[1]):
            turned[:, plane] = np.ascontiguousarray(voxels[:, plane])
    return turned.T.reshape(-1).view(np.uint8)


def _new_header(frame: Frame, like: Document, shape: tuple[int, ...]) -> Any:
    kind: Any = Nifti1Header if max(shape) <= _LONGEST_NIFTI1_SIDE else Nifti2Header
    header = kind()
    spacing, unit = frame.spacing or (1.0, 1.0), frame.units if frame.units in METERS else None
    if unit and unit not in _UNITS.values():
        stored_unit = "µm" if METERS[unit] < METERS["µm"] else "mm" if METERS[unit] < METERS["ft"] else "m"
        spacing, unit = tuple(convert_length(size, unit, stored_unit) for size in spacing), stored_unit
    affine = np.diag([*(*spacing, 1)[:3], 1])
    header.set_data_shape((*frame.shape, 1)[:3])
    header.set_qform(affine, "unknown")
    header.set_sform(affine, "aligned" if frame.spacing else "unknown")
    unit_code = {name: code for code, name in _UNITS.items()}.get(unit or "")
    header.set_xyzt_units(unit_code, "sec" if like.time_step else None)
    header["pixdim"][4] = like.time_step or 1
    return header


def _as_stored(values: Array, header: Any) -> Array:
    """Restored values in the source's own type and scaling."""
    dtype = header.get_data_dtype()
    if dtype.names:
        return np.ascontiguousarray(values).view(dtype)[..., 0]
    slope, intercept = _scaling(header)
    if (slope, intercept) == (1, 0):
        return values
    raw = (values - intercept) / slope
    return raw if dtype.kind == "f" else raw.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


def _new_values(values: Array, frame: Frame, header: Any, content: Content, was_nifti: bool) -> Array:
    """(frames, *frame) as (i, j, k, time, channel), unscaled. The header is changed to match."""
    count, channels = len(values), frame.channels
    space = (*frame.shape, 1)[:3]
    voxels = np.moveaxis(values.reshape(count, *space, channels), 0, 3)
    if channels == 1 and was_nifti and np.prod(header.get_data_shape()) == values.size:
        shape = header.get_data_shape()  # with any trailing axes of 1
    elif channels == 1:
        shape = frame.shape if count == 1 else (*space, count)
    else:  # viewers and pipelines expect class probabilities along the fourth axis
        shape = (*space, channels) if count == 1 and content == "map" else (*space, count, channels)
    zooms = header["pixdim"].copy()
    header.set_data_shape(shape)
    header["pixdim"] = zooms
    header.set_data_dtype({"?": np.uint8, "e": np.float32}.get(values.dtype.char, values.dtype))
    header.set_slope_inter(1, 0)
    header.set_intent("label" if content == "labels" else "none")
    header["cal_min"] = header["cal_max"] = 0
    return voxels.reshape(shape)
