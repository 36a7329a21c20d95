"""Adds noise to a file."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from mrfcli import io
from mrfcli.batch.scoring import without_ringing
from mrfcli.model.arrays import Array
from mrfcli.tasks.noise import add_noise


def noise_file(
    source: Path,
    target: Path,
    *,
    seed: int = 0,
    mask: Path | None = None,
    volume: bool = False,
    channel_axis: int | None = None,
    has_alpha: bool | None = None,
    strip_metadata: bool = False,
    **amounts: float,
) -> None:
    """Write `source` with the noise of `add_noise`. Even equal frames get different noise."""
    document = io.open_input(source, volume=volume, channel_axis=channel_axis, has_alpha=has_alpha, mask=mask)
    document = replace(document, strip_metadata=strip_metadata)
    io.check_output(target, document)
    masks = io.read_mask(mask, document) if mask else [None] * len(document.frames)
    sources = (without_ringing(frame, document.lossy and "flip" in amounts) for frame in document.frames)

    def add_frame_noise(index: int, frame: io.Frame, inside: Array | None) -> Array:
        inside = io.restrict_to_valid(inside, frame)
        frame_seed = seed + (index << 64)
        return add_noise(
            _replace_invalid_samples(frame),
            seed=frame_seed,
            mask=inside,
            channel_axis=frame.channel_axis,
            **amounts,
        )

    io.write_image(target, map(add_frame_noise, range(len(masks)), sources, masks), document)


def _replace_invalid_samples(frame: io.Frame) -> Array:
    """Return the pixels with invalid samples copied from the first valid ones. The writer restores them."""
    valid_samples = io.get_valid_samples(frame)
    if valid_samples is None:
        return frame.pixels
    samples, is_valid = (array.reshape(-1, frame.channels) for array in (frame.samples, valid_samples))
    first_valid = samples[is_valid.argmax(axis=0), np.arange(frame.channels)]
    fill_values = np.where(is_valid.any(axis=0), first_valid, samples.dtype.type(0))
    return np.where(is_valid, samples, fill_values).reshape(frame.pixels.shape)
