"""Scores a file against its truth."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from mrfcli import io
from mrfcli.batch.naming import companion_path
from mrfcli.batch.recipes import TAGS
from mrfcli.batch.sources import Source
from mrfcli.errors import InputError
from mrfcli.fitting.content import two_values_under_ringing
from mrfcli.io.reading import separate_array_alpha
from mrfcli.model.arrays import Array
from mrfcli.model.values import few_values
from mrfcli.tasks.label_scores import format_values
from mrfcli.tasks.score import ScoreKind, score, score_labels

Scores = dict[str, Any]
FramePair = tuple[int, io.Frame, io.Frame, Array | None]  # the index, the image, its truth and its mask
_MAX_PALETTE_COLORS = 256


def score_files(
    result: Path,
    truth: Path,
    *,
    kind: ScoreKind = "auto",
    mask: Path | None = None,
    ignore: float | None = None,
    match: bool = False,
    data_range: float | None = None,
    volume: bool = False,
    channel_axis: int | None = None,
    has_alpha: bool | None = None,
) -> dict[str, Any]:
    """Return the scores of `tasks.score`. Several frames give their means, and their own under `frames`."""
    document = separate_array_alpha(
        io.open_image(result, volume=volume, channel_axis=channel_axis), has_alpha
    )
    is_truth_lossy = io.open_image(truth).lossy

    def score_frame(frames: FramePair, frame_kind: ScoreKind) -> Scores:
        index, frame, truth_frame, frame_mask = frames
        if frame_kind != "tone":
            frame = without_ringing(frame, document.lossy)
            truth_frame = without_ringing(truth_frame, is_truth_lossy)
        scores = _score_frame(
            frame, truth_frame, frame_kind, data_range, mask=frame_mask, ignore=ignore, match=match
        )
        return scores | {"frame": index + 1} if len(document.frames) > 1 else scores

    frame_scores = [score_frame(frames, kind) for frames in paired_frames(document, truth, mask, has_alpha)]
    if len(document.frames) == 1:
        return frame_scores[0]
    common_kind = select_common_kind(frame_scores)
    if any(scores["kind"] != common_kind for scores in frame_scores):
        frame_scores = [
            convert_scores(scores, common_kind, partial(score_frame, frames))
            for scores, frames in zip(frame_scores, paired_frames(document, truth, mask, has_alpha))
        ]
    summary: Scores = {"kind": common_kind}
    for name in ("error_rate", "dice", "psnr", "ssim"):
        if values := [scores[name] for scores in frame_scores if scores.get(name) is not None]:
            summary[name] = sum(values) / len(values)
    if recoded := next((scores for scores in frame_scores if scores.get("pairs")), None):
        summary["pairing"] = recoded["pairing"]
    warnings = dict.fromkeys(warning for scores in frame_scores for warning in scores.get("warnings", ()))
    return summary | {"warnings": list(warnings), "frames": frame_scores}


def select_common_kind(all_scores: Iterable[Scores]) -> ScoreKind:
    """Return the kind of score for a whole directory or file: tone if most images are, else a kind of labels.

    An instance mask with few objects looks like classes, so one that has many decides for all.
    """
    kinds = [scores["kind"] for scores in all_scores]
    if 2 * kinds.count("tone") > len(kinds):
        return "tone"
    return "instances" if "instances" in kinds else "labels"


def convert_scores(scores: Scores, kind: ScoreKind, compute_scores: Callable[[ScoreKind], Scores]) -> Scores:
    """Return an image's scores in the common `kind` or, if that cannot apply, `scores` with a warning."""
    if scores["kind"] == kind:
        return scores
    with suppress(InputError):
        converted = compute_scores(kind)
        if kind == "tone":
            return scores | converted
        frames = converted.get("frames", [converted])
        if scores["kind"] != "tone" or all(each["soft_edge_pixels"] for each in frames):
            return converted
    warning = f"scored as {scores['kind']}, unlike the other images, which are {kind}"
    return scores | {"warnings": list(dict.fromkeys([*scores.get("warnings", ()), warning]))}


def _score_frame(
    frame: io.Frame, truth: io.Frame, kind: ScoreKind, data_range: float | None, **options: Any
) -> Scores:
    """Score palette indices if they are labels with unrelated colors, and otherwise what the frames show."""
    has_palette = frame.indices is not None or truth.indices is not None
    if has_palette and kind != "tone" and not _has_subset_of_colors(frame, truth, _MAX_PALETTE_COLORS):
        images = labels_of(frame), labels_of(truth)
        if scores := score_labels(*images, kind=kind, **options):
            return scores
    span = data_range or truth.max_value
    if not span and truth.bits and truth.palette is None:
        span = (1 << truth.bits) - 1
    images = channels_last(frame), channels_last(truth)
    return score(*images, kind=kind, data_range=span, channel_axis=-1, **options)


def _has_subset_of_colors(image: io.Frame, truth: io.Frame, max_count: int) -> bool:
    values, truth_values = (few_values(channels_last(each), max_count) for each in (image, truth))
    if values is None or truth_values is None:
        return False
    return set(format_values(values.table)) <= set(format_values(truth_values.table))


def partner_path(place: str, source: Source) -> Path:
    """A file's truth or mask. If there is none under its own name, that of the file it was made from."""
    stem, suffix = io.split_name(source.path)
    paths = [companion_path(place, source)]
    while "." in stem and stem.rpartition(".")[2] in (*TAGS.values(), "noisy"):
        stem = stem.rpartition(".")[0]
        paths.append(companion_path(place, source._replace(path=source.path.with_name(stem + suffix))))
    return next((path for path in paths if path.exists()), paths[-1])


def paired_frames(
    document: io.Document, truth: Path, mask: Path | None, has_alpha: bool | None
) -> Iterator[FramePair]:
    """Yield each frame with its truth and its mask, which excludes the invalid pixels of both.

    A frame without a finite pixel in that mask is skipped. Raises InputError if all are.
    """
    masks = io.read_mask(mask, document) if mask else [None] * len(document.frames)
    is_any_valid = False
    truth_frames = io.read_aligned(truth, document, has_alpha)
    for index, (frame, truth_frame, frame_mask) in enumerate(zip(document.frames, truth_frames, masks)):
        valid_mask = io.restrict_to_comparable(frame_mask, frame, truth_frame)
        has_data = np.isfinite(frame.samples).all(axis=-1) & np.isfinite(truth_frame.samples).all(axis=-1)
        if has_data.any(where=True if valid_mask is None else valid_mask):
            is_any_valid = True
            yield index, frame, truth_frame, valid_mask
    if not is_any_valid:
        raise InputError(f"{document.name}: no pixel is both valid and inside the mask")


def has_comparable_colors(image: io.Frame, truth: io.Frame, max_count: int) -> bool:
    """Return whether to compare the displayed colors, as opposed to the palette indices."""
    if image.indices is None and truth.indices is None:
        return True
    is_tone = any(few_values(channels_last(each), max_count) is None for each in (truth, image))
    return is_tone or _has_subset_of_colors(image, truth, max_count)


def without_ringing(frame: io.Frame, lossy: bool) -> io.Frame:
    """A two-valued picture as it was before it became a JPEG; any other as it is."""
    values = two_values_under_ringing(channels_last(frame), None) if lossy else None
    if values is None:
        return frame
    return replace(frame, pixels=values.image(values.index).reshape(frame.pixels.shape))


def channels_last(frame: io.Frame) -> Array:
    """(*shape, C)."""
    return frame.pixels.reshape(*frame.shape, -1)


def labels_of(frame: io.Frame) -> Array:
    """(*shape, C): the palette's indices, if there is one."""
    if frame.indices is None:
        return channels_last(frame)
    return frame.indices[..., None]
