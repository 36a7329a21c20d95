"""Small pictures and thinned curves of each run, to embed in a report."""

import base64
import math
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin  # noqa: F401 - importing them registers the formats

from mrfcli import io
from mrfcli.io.capacity import full_range
from mrfcli.io.document import Array, show_shape
from mrfcli.report.logs import read_log

_MOST_POINTS = 60
_SMALL_LABELS = 32


class Exhibit(NamedTuple):
    """The files of one run. `labels` says that the output and the truth hold classes, not tones."""

    input: Path | None
    output: Path | None
    truth: Path | None
    log: Path | None
    labels: bool


class View(NamedTuple):
    """A picture to make.

    Attributes:
        side: the most pixels across and down.
        reference: the image whose range of values is black to white, so that a run's pictures compare.
    """

    path: Path
    side: int
    labels: bool
    reference: Path


def picture(view: View) -> dict[str, Any]:
    """Data URLs of the whole image and, if that had to shrink, of its centre at full size."""
    if view.labels:
        arrays = io.read_labels(view.path).arrays
        frame, count = io.Frame(arrays[0]), len(arrays)
        pixels = _coloured(_plane(frame))
    else:
        frames = io.open_image(view.path).frames
        frame, count = frames[0], len(frames)
        pixels = _toned(frame, view)
    image = Image.fromarray(pixels)
    note = (
        show_shape(frame.shape)
        + ", middle slice" * (len(frame.shape) == 3)
        + f", first of {count}" * (count > 1)
    )
    if max(image.size) <= view.side:
        return {"whole": _data_url(image), "note": note}
    left, top = (max(0, (length - view.side) // 2) for length in image.size)
    centre = image.crop((left, top, min(image.width, left + view.side), min(image.height, top + view.side)))
    image.thumbnail((view.side, view.side), Image.Resampling.NEAREST if view.labels else Image.Resampling.BOX)
    return {"whole": _data_url(image), "centre": _data_url(centre), "note": note}


def _plane(frame: io.Frame) -> Array:
    """(H, W) or (H, W, 3): a volume's middle slice, and the mean of channels that are not colours."""
    pixels = frame.pixels
    if len(frame.shape) == 3:
        pixels = pixels[len(pixels) // 2]
    return pixels if frame.channels in (1, 3) else pixels.mean(axis=-1)


def _coloured(labels: Array) -> Array:
    if not 0 <= labels.min() <= labels.max() < _SMALL_LABELS:  # such as 0 and 255
        labels = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    return io.label_palette(max(3, int(labels.max()) + 1))[labels]


def _toned(frame: io.Frame, view: View) -> Array:
    pixels = _plane(full_range(frame))
    if pixels.dtype == np.uint8 and pixels.max() >= _SMALL_LABELS:
        return pixels
    reference = _plane(full_range(io.open_image(view.reference).frames[0]))
    values = (reference if reference.dtype == pixels.dtype else pixels).ravel()
    values = values[:: 1 + values.size // 100_000].astype(np.float64)
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, (0.1, 99.9)) if values.size else (0, 1)
    with np.errstate(all="ignore"):
        stretched = (pixels.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low or 1))
    return np.nan_to_num(stretched).clip(0, 255).round().astype(np.uint8)


def _data_url(image: Image.Image) -> str:
    """Exact if there are few colours; otherwise a JPEG, at a fifth of the size."""
    buffer = BytesIO()
    if colours := image.getcolors(_SMALL_LABELS):
        image.convert("RGB").quantize(len(colours), Image.Quantize.MAXCOVERAGE).save(buffer, "PNG")
    else:
        image.save(buffer, "JPEG", quality=85)
    return f"data:image/{'png' if colours else 'jpeg'};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def curve(log: Path) -> list[list[float | None]]:
    """Rows of iteration, seconds, energy and bound of the first frame, densest at the start."""
    frames = read_log(log)
    if not frames:
        return []
    columns = next(iter(frames.values()))
    count = len(columns["iteration"])
    spread = [np.geomspace(1, count, _MOST_POINTS // 2), np.linspace(1, count, _MOST_POINTS // 2)]
    kept = np.unique(np.concatenate(spread).round().astype(int)) - 1
    digits = {"iteration": 9, "seconds": 3, "energy": 10, "lower_bound": 10}
    return [[_rounded(columns[name][row], most) for name, most in digits.items()] for row in kept]


def _rounded(value: float, digits: int) -> float | None:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None
