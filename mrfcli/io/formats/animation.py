"""Composites the partial frames of GIF and APNG into the frames that a viewer displays."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from mrfcli.errors import InputError
from mrfcli.io.capacity import full_range
from mrfcli.io.document import Array, CannotHoldError, Document, Frame, Frames
from mrfcli.io.palette import colour_codes, look_up
from mrfcli.model.axes import get_opaque_value

DEFAULT_DURATION = 100  # milliseconds


class Patch(NamedTuple):
    """A stored frame: a rectangle that is drawn on the canvas and disposed of before the next one."""

    decode: Callable[[], Frame]
    top: int
    left: int
    duration: float | None
    blends: bool  # composited over the canvas; otherwise it replaces the rectangle
    disposal: Literal["keep", "clear", "restore"]


def composite_patches(patches: Sequence[Patch], shape: tuple[int, ...]) -> Frames[Frame]:
    """Return the displayed frames. All have the same channels, and alpha or a palette if any has."""

    @cache
    def scan_frames() -> tuple[bool, bool, bool]:
        is_gray, has_alpha, is_indexed = True, False, True
        for frame in _render_frames(patches, shape):
            assert frame.alpha is not None
            is_gray = is_gray and bool((frame.samples == frame.samples[..., :1]).all())
            has_alpha = has_alpha or bool(frame.alpha.min() < get_opaque_value(frame.alpha.dtype))
            is_indexed = is_indexed and frame.indices is not None
        return is_gray, has_alpha, is_indexed

    renderer, next_index = _render_frames(patches, shape), 0

    def get_frame(index: int) -> Frame:
        nonlocal renderer, next_index
        is_gray, has_alpha, is_indexed = scan_frames()
        if index < next_index:
            renderer, next_index = _render_frames(patches, shape), 0
        while next_index <= index:
            frame, next_index = next(renderer), next_index + 1
        if is_gray:
            frame = replace(frame, pixels=np.ascontiguousarray(frame.samples[..., 0]), channel_axis=None)
        if not is_indexed:
            frame = replace(frame, palette=None, indices=None)
        return frame if has_alpha else replace(frame, alpha=None)

    return Frames(len(patches), get_frame)


def _render_frames(patches: Sequence[Patch], shape: tuple[int, ...]) -> Iterator[Frame]:
    """Yield each displayed frame with alpha, and with indices if the first patch's palette suffices."""
    first = patches[0].decode()
    palette = first.palette
    alpha_dtype = np.dtype(np.uint16 if first.pixels.dtype == np.uint16 else np.uint8)
    opaque_value = get_opaque_value(alpha_dtype)
    samples = np.zeros((*shape, first.channels if palette is None else 3), first.pixels.dtype)
    alpha = np.zeros(shape, alpha_dtype)
    indices = np.full(shape, -1, np.int16)  # -1: no entry of `palette` has this color
    clear_index = -1
    if palette is not None and palette.shape[1] == 4 and not palette[:, 3].all():
        clear_index = indices[...] = int(palette[:, 3].argmin())
        samples[...] = palette[clear_index, :3]
    canvases, clear_values = (samples, alpha, indices), (samples[0, 0].copy(), 0, clear_index)
    for patch in patches:
        source = patch.decode()
        height, width = source.shape
        window = np.s_[patch.top : patch.top + height, patch.left : patch.left + width]
        if alpha[window].shape != source.shape:
            raise InputError(f"the file is damaged: a frame extends beyond the canvas of shape {shape}")
        previous = [canvas[window].copy() for canvas in canvases] if patch.disposal == "restore" else None
        source_alpha = (
            np.full(source.shape, opaque_value, alpha_dtype) if source.alpha is None else source.alpha
        )
        replaced = (source_alpha == opaque_value) | (alpha[window] == 0) | (not patch.blends)
        blended = ~replaced & (source_alpha != 0)
        if blended.any():
            source_weight = source_alpha[blended, None] / opaque_value
            canvas_weight = alpha[window][blended, None] / opaque_value * (1 - source_weight)
            total_weight = source_weight + canvas_weight
            weighted = source.samples[blended] * source_weight + samples[window][blended] * canvas_weight
            samples[window][blended] = np.rint(weighted / total_weight)
            alpha[window][blended] = np.rint(total_weight[:, 0] * opaque_value)
            indices[window][blended] = -1
        np.copyto(samples[window], source.samples, where=replaced[..., None])
        np.copyto(alpha[window], source_alpha, where=replaced)
        if palette is not None and source.palette is not None and source.indices is not None:
            table = _match_entries(source.palette, palette, clear_index)
            np.copyto(indices[window], look_up(table, source.indices), where=replaced)
        frame_indices = indices.astype(np.uint8) if indices.min() >= 0 else None
        yield replace(
            first,
            pixels=samples.copy(),
            channel_axis=-1,
            alpha=alpha.copy(),
            indices=frame_indices,
            duration=patch.duration,
        )
        if patch.disposal != "keep":
            for canvas, value in zip(canvases, previous or clear_values):
                canvas[window] = value


def _match_entries(source: Array, target: Array, clear_index: int) -> Array:
    """Return for each entry of palette `source` an equal entry of `target`, at the same index if possible."""
    source_codes, target_codes = colour_codes(source), colour_codes(target)
    is_equal = source_codes[:, None] == target_codes
    table = np.where(is_equal.any(axis=1), is_equal.argmax(axis=1), -1).astype(np.int16)
    if source.shape[1] == 4:
        table[source[:, 3] == 0] = clear_index
    unchanged = np.flatnonzero(is_equal.diagonal())
    table[unchanged] = unchanged
    return table


def collect_frames(frames: Iterator[Frame], format_name: str) -> list[Frame]:
    """Return the frames of an animation. Raises CannotHoldError if they differ in size."""
    collected = list(frames)
    if len({frame.shape for frame in collected}) > 1:
        raise CannotHoldError(f"{format_name} cannot hold pages that differ in size; write .tif")
    return collected


def unify_frames(frames: list[Frame]) -> list[Frame]:
    """Return the frames with one palette, or else with one depth and the same channels."""
    palettes = [frame.palette for frame in frames if frame.palette is not None]
    if len(palettes) == len(frames):
        longest = max(palettes, key=len)
        if all(np.array_equal(palette, longest[: len(palette)]) for palette in palettes):
            return [replace(frame, palette=longest) for frame in frames]
    frames = [replace(frame, palette=None, indices=None) for frame in frames]
    if len({(frame.pixels.dtype, frame.bits, frame.channels, frame.alpha is None) for frame in frames}) == 1:
        return frames
    frames = [full_range(frame) for frame in frames]
    dtype = np.result_type(*(frame.pixels for frame in frames))
    has_alpha = any(frame.alpha is not None for frame in frames)
    has_color = any(frame.channels == 3 for frame in frames)
    opaque_value = get_opaque_value(dtype)

    def convert_frame(frame: Frame) -> Frame:
        pixels = np.broadcast_to(frame.samples, (*frame.shape, 3)) if has_color else frame.pixels
        alpha = np.full(frame.shape, opaque_value, dtype) if has_alpha else None
        if frame.alpha is not None:
            alpha = frame.alpha.astype(dtype) * (opaque_value // get_opaque_value(frame.alpha.dtype))
        return replace(
            frame, pixels=pixels.astype(dtype), channel_axis=-1 if has_color else None, alpha=alpha
        )

    return list(map(convert_frame, frames))


def get_duration(frame: Frame) -> float:
    """Return the milliseconds for which the frame is displayed."""
    return DEFAULT_DURATION if frame.duration is None else frame.duration


def get_loop_count(like: Document) -> int:
    """Return how often the animation plays, or 0 for indefinitely."""
    return like.loop or 0
