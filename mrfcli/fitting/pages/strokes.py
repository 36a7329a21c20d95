"""Measures a page's ink: how wide its strokes are, how steep their edges, and which edges are not ink."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import structs

from mrfcli.fitting.pages.filters import blurred, dilated, slopes_and_ridges, spread_peaks
from mrfcli.fitting.pages.paper import Paper, Scan
from mrfcli.model.arrays import Array, Window
from mrfcli.terms.base import Auto, known
from mrfcli.terms.page import Page
from mrfcli.threads import run_each

GRADES = 64  # steps of edge strength up to `slope`
_TILE, _TILES = 320, 16
_LEAST_BLOCK = 4
_GRAIN_REACH = 4  # Gaussian grain exceeds this many times its median slope once in 65,000 pixels
_AS_SHARP = 0.85


class Edges(NamedTuple):
    """Some tiles of a page at one blur.

    Attributes:
        grain: the median slope of bare paper.
        slope, level: the mean slope and the median darkness at the edges that stand out; 0 if none do.
    """

    smooth: list[Array]
    ridges: list[Array]
    grain: float
    slope: float
    level: float

    @property
    def clarity(self) -> float:
        return self.slope / (self.grain + 1e-9)


def fit_page(scan: Scan, page: Page) -> tuple[Page, Paper]:
    """Settle every `auto`. Values are rounded before use, so that giving them back repeats the run."""

    def paper_for(stroke: float) -> Paper:
        return Paper(scan, max(_LEAST_BLOCK, int(0.6 * stroke)), page.clear_margins)

    stroke = page.stroke
    paper = paper_for(0 if stroke == "auto" else stroke)
    tiles = _inky_tiles(paper)
    if stroke == "auto":
        stroke = _stroke_width(_edges(tiles, 1.0))
        if int(0.6 * stroke) > paper.block:
            paper = paper_for(stroke)
            tiles = _inky_tiles(paper)
    blur, edges = (
        _clearest_blur(tiles, stroke) if page.blur == "auto" else (page.blur, _edges(tiles, page.blur))
    )
    # Without these floors, a blank page's grain would pass for its ink.
    slope_of_step = 0.4 / math.hypot(blur, 0.8)
    slope = _settled(page.slope, max(edges.slope or 10 * edges.grain, page.min_contrast * slope_of_step))
    level = _settled(page.level, min(1.0, max(edges.level or slope / slope_of_step, page.min_contrast / 2)))
    grain = edges.grain / slope
    weak = _settled(page.weak, min(max(0.25, 2 * grain), 0.5))
    strong = page.strong
    if strong == "auto":
        strong = _strong_share(edges, slope, weak, stroke)
    if page.weak == "auto":
        weak = min(weak, round(max(0.6 * strong, 0.02), 3))
    fitted = {"stroke": stroke, "blur": blur, "slope": slope, "level": level, "strong": strong, "weak": weak}
    return structs.replace(page, ink=scan.ink, **fitted), paper


def graded(ridges: Array, slope: float, weak: float) -> Array:
    """uint8: each ridge's slope in GRADES, or 0 if it is below `weak`."""
    grades = np.minimum(ridges * (GRADES / slope), 127).astype(np.uint8)
    grades *= grades >= weak * GRADES
    return grades


def _settled(given: float | Auto, estimate: float) -> float:
    return float(f"{estimate:.3g}") if given == "auto" else known(given)


def _inky_tiles(paper: Paper) -> list[Array]:
    """The darkness of a small page, or of tiles drawn from a large one in proportion to their ink."""
    height, width = paper.scan.shape
    rows, columns = (
        np.linspace(0, size, -(-size // _TILE) + 1).astype(int).tolist() for size in (height, width)
    )
    windows: list[Window] = [
        (slice(top, bottom), slice(left, right))
        for top, bottom in pairwise(rows)
        for left, right in pairwise(columns)
    ]
    if len(windows) > _TILES:
        ink = np.square(paper.marks, dtype=np.float64)
        for axis, starts in enumerate((rows, columns)):
            ink = np.add.reduceat(ink, np.array(starts[:-1]) // paper.block, axis)
        running = np.cumsum(np.maximum(ink - np.quantile(ink, 0.1), 1e-9))
        picks = np.searchsorted(running, (np.arange(_TILES) + 0.5) / _TILES * running[-1])
        windows = [windows[pick] for pick in dict.fromkeys(picks.tolist())]
    return run_each(paper.darkness, windows, 4 * len(windows) * _TILE**2)


def _edges(tiles: list[Array], blur: float) -> Edges:
    def measure(tile: Array) -> tuple[Array, Array, Array, Array, Array]:
        smooth = blurred(tile, blur)
        slopes, ridges = slopes_and_ridges(smooth)
        crests = np.flatnonzero(ridges > 0)
        return smooth, ridges, slopes[::3, ::3].ravel(), ridges.ravel()[crests], smooth.ravel()[crests]

    smooth, ridges, *pooled = zip(*run_each(measure, tiles, 8 * len(tiles) * tiles[0].size))
    slopes, crests, levels = map(np.concatenate, pooled)
    # The lower quartile is paper even in dense text; Rayleigh's law gives the median from it.
    grain = 1.55 * float(np.quantile(slopes, 0.25))
    is_ink = crests > max(_otsu(crests), _GRAIN_REACH * grain, 1e-5)
    slope = float(crests[is_ink].mean(dtype=np.float64)) if is_ink.any() else 0.0
    if slope <= 1.25 * _GRAIN_REACH * grain and is_ink.sum() <= 1e-3 * len(slopes) * 9:
        return Edges(list(smooth), list(ridges), grain, 0.0, 0.0)
    return Edges(list(smooth), list(ridges), grain, slope, float(np.median(levels[is_ink])))


def _otsu(values: Array) -> float:
    """The threshold that leaves the least variance within two classes of positive values."""
    step = float(values.max(initial=1e-9)) / 255
    counts = np.bincount((values / step).astype(np.uint8), minlength=256).astype(float)
    below, moment = counts.cumsum(), (counts * np.arange(256)).cumsum()
    between = (moment[-1] * below - moment * below[-1]) ** 2 / np.maximum(below * (below[-1] - below), 1)
    return step * (int(between.argmax()) + 1)


def _stroke_width(edges: Edges) -> float:
    """The length of a short dark run, as runs across a stroke are short and those along it are long."""
    lengths = []
    for smooth in edges.smooth if edges.slope else ():
        for dark in (smooth > edges.level, edges.level < smooth.T):
            flat = np.pad(dark, ((0, 0), (1, 1))).ravel()
            changes = np.flatnonzero(flat[1:] != flat[:-1])
            lengths.append(changes[1::2] - changes[::2])
    counts = np.bincount(np.concatenate([[1], *lengths]))
    # Weighted by the root of their length, so that neither specks nor a black box decide.
    running = np.cumsum(counts * np.sqrt(np.arange(len(counts))))
    return float(np.searchsorted(running, 0.42 * running[-1]))


def _clearest_blur(tiles: list[Array], stroke: float) -> tuple[float, Edges]:
    """Little blur keeps hairlines, so more is added only while grain is near the ink and blur parts them."""
    blur = round(max(0.5, stroke / 12), 2)
    edges = _edges(tiles, blur)
    while edges.clarity < 9 and (wider := round(1.4 * blur, 2)) <= stroke / 4.5:
        smoother = _edges(tiles, wider)
        if smoother.clarity < 1.06 * edges.clarity:
            break
        blur, edges = wider, smoother
    return blur, edges


def _strong_share(edges: Edges, slope: float, weak: float, stroke: float) -> float:
    """The threshold between the edges of ink and those of bleed, stains and grain.

    Faint marks that are as sharp as the dark ones are a second ink, since what shows through paper is
    blurred. Otherwise the threshold goes where moving it would change the fewest edges.
    """

    def tally(place: int) -> Array:
        """(3, 128): by the peak of their edge, the number of ridges, their slopes and the darkness nearby."""
        ridges = edges.ridges[place]
        peaks = spread_peaks(graded(ridges, slope, weak))
        on = peaks > 0
        nearby = dilated(edges.smooth[place], max(2, round(stroke / 3)))
        return np.array([np.bincount(peaks[on], each, 128) for each in (None, ridges[on], nearby[on])])

    places = range(len(edges.ridges))
    counts, slopes, darkness = np.sum(run_each(tally, places, 6 * len(places) * _TILE**2), axis=0)
    shares = (np.arange(128) + 0.5) / GRADES
    lowest = max(0.3, 5 * edges.grain / slope)
    faint, dark = (shares > lowest) & (shares < 0.7), shares > 0.8
    if counts[faint].any() and counts[dark].any():
        sharp_faint, sharp_dark = (
            slopes[part].sum() / max(darkness[part].sum(), 1e-9) for part in (faint, dark)
        )
        # The edges of stains can be sharp too, but they are few and of every strength.
        lesser = sum(
            np.count_nonzero((each > 0.6 * lowest * slope) & (each < lowest * slope)) for each in edges.ridges
        )
        stands_apart = counts[faint].sum() > min(3 * lesser, counts[dark].sum())
        if stands_apart and sharp_faint > _AS_SHARP * sharp_dark:
            return round(lowest, 2)
    options = np.arange(10, 21) / 20
    unsettled = np.exp(-0.5 * ((options[:, None] - shares) / 0.06) ** 2) @ counts / max(counts.sum(), 1)
    return float(options[np.argmin(unsettled + 0.2 * (options - 0.7) ** 2)])
