"""Finds and reads the images and truths that `learn` fits to."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrfcli import io
from mrfcli.batch.naming import is_folder, is_pattern
from mrfcli.batch.scoring import channels_last, has_comparable_colors, labels_of, paired_frames, partner_path
from mrfcli.batch.sources import find_sources
from mrfcli.errors import InputError, UsageError
from mrfcli.model.values import few_values
from mrfcli.tasks.learn import MOST_LABELS, Example


class ExampleFiles(NamedTuple):
    image: Path | None
    truth: Path
    mask: Path | None


def find_examples(
    images: Sequence[str], truths: Sequence[str], mask: str | None, recursive: bool
) -> list[ExampleFiles]:
    """Each image with its truth or, if there are no images, each truth alone."""
    sources, failures = find_sources(images or truths, recursive)
    for failure in failures.values():
        raise InputError(failure.message)
    masks = [partner_path(mask, source) if mask else None for source in sources]
    if not images:
        return [ExampleFiles(None, source.path, inside) for source, inside in zip(sources, masks)]
    if len(truths) == 1 and (is_folder(truths[0]) or is_pattern(truths[0])):
        paths = [partner_path(truths[0], source) for source in sources]
    elif len(truths) in (1, len(sources)):
        paths = [Path(truths[place % len(truths)]) for place in range(len(sources))]
    else:
        raise UsageError(
            f"{len(truths)} truths for {len(sources)} images; give one each, a folder or a pattern"
        )
    return [ExampleFiles(source.path, truth, inside) for source, truth, inside in zip(sources, paths, masks)]


def read_examples(
    files: ExampleFiles, ignore: float | None, volume: bool, channel_axis: int | None, has_alpha: bool | None
) -> Iterator[Example]:
    """An example for each frame. A palette's indices are the labels, unless the image is in its colours."""
    document = io.open_input(
        files.image or files.truth,
        volume=volume,
        channel_axis=channel_axis,
        has_alpha=has_alpha,
        mask=files.mask,
    )
    for _, frame, truth, known in paired_frames(document, files.truth, files.mask, has_alpha):
        is_tone = few_values(channels_last(truth), MOST_LABELS) is None
        is_few = files.image is not None and few_values(channels_last(frame), MOST_LABELS) is not None
        by_colour = is_tone or (is_few and has_comparable_colors(frame, truth, MOST_LABELS))
        labels = channels_last(truth) if by_colour else labels_of(truth)
        if ignore is not None:
            labelled = (labels != ignore).any(axis=-1)
            known = labelled if known is None else np.logical_and(known, labelled)
        yield Example(labels, channels_last(frame) if files.image else None, known, frame.spacing)
