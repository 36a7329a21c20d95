"""What a file holds, in the same terms for every format."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, overload

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from mrfcli.errors import InputError

Array = NDArray[Any]
Content = Literal["image", "labels", "map"]


class CannotHoldError(InputError):
    """The output's format would lose part of the result."""


class Reading(Struct, frozen=True):
    """The user's word on axes, for files that leave them open."""

    volume: bool = False  # pages, time points or frames are the slices of one volume
    channel_axis: int | None = None  # of a bare array
    spatial_rank: int | None = None  # of a bare array, if a mask or a spacing gives it
    stack_shape: tuple[int, ...] | None = None  # (frames, *shape): a bare array that starts so is frames


class Header(Struct, frozen=True):
    """The size of a file's largest frame, known before any pixel is decoded."""

    shape: tuple[int, ...]  # (H, W) or (D, H, W)
    dtype: np.dtype[Any]
    channels: int = 1  # without alpha
    frames: int = 1
    streamed: bool = True  # whether one frame can be decoded without the others

    @property
    def pixels(self) -> int:
        """Pixels or voxels in the frame."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Memory that the decoded pixels take while one frame is worked on."""
        held = 1 if self.streamed else self.frames
        return held * self.pixels * self.channels * self.dtype.itemsize


class Frame(Struct, frozen=True):
    """One image or volume, to be solved on its own.

    `pixels` is (H, W) or (D, H, W), then (C,) if `channel_axis` is -1. Higher is always
    brighter: a 1-bit image is bool with True for white, and a palette is already looked up.
    """

    pixels: Array
    channel_axis: int | None = None
    spacing: tuple[float, ...] | None = None  # per spatial axis
    units: str | None = None
    alpha: Array | None = None  # spatial shape
    bits: int | None = None  # stored depth, where it is less than the dtype's: 2, 4, 12
    palette: Array | None = None  # (N, 3) uint8, or (N, 4) with alpha
    indices: Array | None = None  # spatial shape, into `palette`
    dpi: tuple[float, float] | None = None  # (x, y)
    icc_profile: bytes | None = None
    orientation: int = 1  # the EXIF code that turns the stored pixels upright
    colour_space: str | None = None  # such as "CMYK"; None for grey, RGB or plain channels
    negated: bool = False  # `pixels` is the negation of the bool array that was saved
    no_data: float | None = None  # the value of an invalid sample, or its index if there is a palette
    valid_mask: Array | None = None  # spatial shape, from a TIFF mask directory
    max_value: int | None = None  # the value of white, in a PNM
    duration: float | None = None  # milliseconds, in an animation
    placement: Any = None  # the source format's own geometry, which labels and maps keep too
    native: Any = None  # whatever else the source format's own writer puts back

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return self.pixels.shape if self.channel_axis is None else self.pixels.shape[:-1]

    @property
    def channels(self) -> int:
        """Values per pixel, without alpha."""
        return 1 if self.channel_axis is None else int(self.pixels.shape[-1])

    @property
    def samples(self) -> Array:
        """`pixels` as (*shape, C)."""
        return self.pixels[..., None] if self.channel_axis is None else self.pixels


def map_arrays(frame: Frame, convert: Callable[[Array], Array]) -> Frame:
    """Return the frame with `convert` applied to every array that lies on its grid."""
    arrays = {name: getattr(frame, name) for name in ("pixels", "alpha", "indices", "valid_mask")}
    return replace(frame, **{name: convert(array) for name, array in arrays.items() if array is not None})


class Frames[Item](Sequence[Item]):
    """Frames decoded on demand. Only the latest is kept, so a long scan takes one page's memory."""

    def __init__(self, count: int, decode: Callable[[int], Item]) -> None:
        self._count = count
        self._decode = decode
        self._latest: tuple[int, Item] | None = None

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(self._count))

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return [self[each] for each in range(self._count)[index]]
        index = range(self._count)[index]
        if self._latest is None or self._latest[0] != index:
            self._latest = None  # frees the old frame before the new one is allocated
            self._latest = index, self._decode(index)
        return self._latest[1]


class Document(Struct, frozen=True):
    """An opened file: separate frames (pages, time points), and what is needed to write its like."""

    header: Header
    frames: Sequence[Frame]
    name: str = ""
    format: str = ""
    lossy: bool = False
    affine: Array | None = None  # (4, 4), voxel index to the format's world coordinates
    frame_axes: Sequence[tuple[str, int]] = ()  # such as [("T", 7)]; empty for pages
    time_step: float | None = None  # seconds between time points
    axes: str | None = None  # of a bare array, as it was read: see `format_axes`
    axes_error: str | None = None  # why a bare array's axes are ambiguous, if they are
    has_validity_tags: bool = False  # some TIFF page has alpha, a no-data value or a mask directory
    strip_metadata: bool = False  # outputs get no free text, dates or EXIF data
    loop: int | None = None  # how often an animation plays; 0 for ever
    slices: Document | None = None  # the pages as stored, if they were read as one volume
    native: Any = None  # whatever else the source format's own writer puts back


def map_frames(document: Document, convert: Callable[[Frame], Frame]) -> Document:
    """Return the document with `convert` applied to each frame when it is decoded."""
    frames = document.frames
    return replace(document, frames=Frames(len(frames), lambda index: convert(frames[index])))


def header_of(frame: Frame, frames: int = 1) -> Header:
    """The header of a file made of frames like this one."""
    return Header(frame.shape, frame.pixels.dtype, frame.channels, frames)


def document_of(*frames: Frame) -> Document:
    """A document for pixels that came from no file, to pass to a writer as `like`."""
    return Document(header_of(frames[0], len(frames)), frames)


def show_shape(shape: Sequence[int]) -> str:
    """A shape as messages give it."""
    return " x ".join(map(str, shape))
