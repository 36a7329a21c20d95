"""Between a stored array with named axes and the frames that it holds."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from mrfcli.io.document import Array, CannotHoldError, Document, Frame, Header


class Layout(Struct, frozen=True):
    """The role of each axis of a stored array. Axes that have none count separate frames."""

    shape: tuple[int, ...]
    spatial: tuple[int, ...]
    channel: int | None = None

    @property
    def outer(self) -> tuple[int, ...]:
        """The axes that count frames."""
        return tuple(axis for axis in range(len(self.shape)) if axis not in self._inner)

    @property
    def _inner(self) -> tuple[int, ...]:
        return self.spatial if self.channel is None else (*self.spatial, self.channel)

    @property
    def channel_axis(self) -> int | None:
        """Where a frame has its channels."""
        return None if self.channel is None else -1

    def header(self, dtype: np.dtype[Any]) -> Header:
        """The header of a file that is decoded all at once."""
        return Header(
            tuple(self.shape[axis] for axis in self.spatial),
            dtype.newbyteorder("="),
            channels=1 if self.channel is None else self.shape[self.channel],
            frames=math.prod(self.shape[axis] for axis in self.outer),
            streamed=False,
        )

    def frame(self, stored: Array, index: int) -> Array:
        """A view of one frame: its spatial axes, then its channels."""
        position = np.unravel_index(index, [self.shape[axis] for axis in self.outer] or [1])
        return stored.transpose(self.outer + self._inner)[position[: len(self.outer)]]

    def assemble(self, frames: list[Array]) -> Array:
        """The stored array that holds these frames."""
        order = self.outer + self._inner
        stacked = frames[0] if len(frames) == 1 else np.stack(frames)
        return stacked.reshape([self.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


def native_order(array: Array) -> Array:
    """The array in this machine's byte order, which the kernels need."""
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def samples_of(frame: Frame) -> Array:
    """The pixels, with alpha as one more channel if there is any."""
    if frame.alpha is None:
        return frame.pixels
    return np.concatenate([frame.pixels.reshape(*frame.shape, -1), frame.alpha[..., None]], axis=-1)


def split_alpha(samples: Array) -> tuple[Array, Array]:
    """(..., C + 1) to pixels and alpha. One colour channel loses its axis."""
    colour = samples[..., 0] if samples.shape[-1] == 2 else samples[..., :-1]
    return np.ascontiguousarray(colour), np.ascontiguousarray(samples[..., -1])


def stack_frames(frames: Iterator[Frame], like: Document) -> tuple[Array, Frame]:
    """All samples as one array, with a leading axis if there are several frames; and the first."""
    first = next(frames)
    samples = samples_of(first)
    if len(like.frames) == 1:
        return samples, first
    stacked = np.empty((len(like.frames), *samples.shape), samples.dtype)
    stacked[0] = samples
    for index, frame in enumerate(frames, 1):
        samples = samples_of(frame)
        if samples.shape != stacked.shape[1:]:
            raise CannotHoldError("the pages differ in size or channels; only TIFF can hold them")
        stacked = stacked.astype(np.result_type(stacked, samples), copy=False)
        stacked[index] = samples
    return stacked, first
