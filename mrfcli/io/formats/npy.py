"""NumPy's `.npy`, and `.npz` with one array. Pickles are never loaded."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from mrfcli.errors import InputError
from mrfcli.io.document import Array, Content, Document, Frame, Frames, Reading, show_shape
from mrfcli.io.layout import Layout, native_order, stack_frames
from mrfcli.model.axes import AmbiguousAxesError, format_axes, infer_channel_axis

_SCORE_NAMES = ("probabilities", "softmax", "logits", "scores", "costs")


def open_document(file: BinaryIO, reading: Reading) -> Document:
    """Read the array's header. Axes that `reading` leaves open follow `infer_channel_axis`."""
    with _array_file(file) as member:
        version = npy.read_magic(member)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    if dtype.hasobject:
        raise InputError("it holds pickled Python objects, which are never loaded")
    try:
        layout, axes_error = _layout(shape, reading), None
    except AmbiguousAxesError as error:  # only a main input is refused: other roles have a grid to match
        fallback = Reading(volume=True, channel_axis=-1 if len(shape) > 3 else None)
        layout, axes_error = _layout(shape, fallback), str(error)
    header = layout.header(dtype)

    @cache
    def read_array() -> Array:
        with _array_file(file) as member:
            return native_order(npy.read_array(member, allow_pickle=False))

    frames = Frames(
        header.frames, lambda index: Frame(layout.frame(read_array(), index), layout.channel_axis)
    )
    channel_position = (
        None if layout.channel is None else sum(axis < layout.channel for axis in layout.spatial)
    )
    axes = format_axes(len(layout.spatial), channel_position)
    return Document(header, frames, axes=axes, axes_error=axes_error, native=layout)


@contextmanager
def _array_file(file: BinaryIO) -> Iterator[IO[Any]]:
    file.seek(0)
    zipped = file.read(2) == b"PK"
    file.seek(0)
    if not zipped:
        yield file
        return
    import zipfile

    with zipfile.ZipFile(file) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        chosen = names if len(names) == 1 else [name for name in names if name in _SCORE_NAMES]
        if len(chosen) != 1:
            raise InputError(
                f"the archive holds {len(names)} arrays ({', '.join(names[:8])}); save one alone, "
                f"or name just one of them {' or '.join(_SCORE_NAMES)}"
            )
        with archive.open(f"{chosen[0]}.npy") as member:
            yield member


def _layout(shape: tuple[int, ...], reading: Reading) -> Layout:
    rank, channel = len(shape), reading.channel_axis
    stack_rank = len(reading.stack_shape or ())
    if shape[:stack_rank] == reading.stack_shape and rank <= stack_rank + 1:
        has_channels = rank > stack_rank and shape[-1] > 1
        return Layout(shape, tuple(range(1, stack_rank)), stack_rank if has_channels else None)
    if channel is None:
        channel = infer_channel_axis(shape, 3 if reading.volume else reading.spatial_rank)
    if channel is not None:
        if not -rank <= channel < rank:
            raise InputError(f"an array of {show_shape(shape)} has no axis {channel}")
        channel %= rank
    spatial = tuple(axis for axis in range(rank) if axis != channel)
    if len(spatial) == 4 and shape[spatial[0]] == 1:  # a network's batch of one
        spatial = spatial[1:]
    if len(spatial) not in (2, 3):
        raise InputError(f"an array of shape {shape} is neither an image nor a volume")
    return Layout(shape, spatial, None if channel is None or shape[channel] == 1 else channel)


def write(file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
    """One array: frames first if there are several, channels last or where the source had them."""
    stored, _ = stack_frames(frames, like)
    layout = like.native
    if layout and content == "image" and stored.size == math.prod(layout.shape):
        stored = layout.assemble([stored])
    if like.name.lower().endswith(".npz"):
        np.savez(file, stored)
    else:
        # NumPy writes straight from the array only to a bare file; otherwise it copies.
        npy.write_array(getattr(file, "raw", file), stored, allow_pickle=False)
