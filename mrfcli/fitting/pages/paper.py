"""Takes stains, shadows and the units of a scan out of it, leaving how dark each pixel is for its paper."""

import numpy as np
from PIL import Image

from mrfcli.fitting.pages.filters import dilated, eroded, spread_peaks
from mrfcli.model.arrays import Array, Window, cropped
from mrfcli.model.pixels import centred_sums
from mrfcli.model.scene import Scene
from mrfcli.threads import run_each

_LUMA = (0.299, 0.587, 0.114)
_TONES = 4096  # rounding to these makes the result the same at any depth
_SAMPLES = 1 << 17
_BLOCKS_OF_CLOSING = 7  # on each side
_BLACK = 0.35  # of the page's usual paper; wide areas darker than this are not stains
_STRIP_PIXELS = 1 << 18


def strips(shape: tuple[int, ...], multiple: int = 1) -> list[slice]:
    """Runs of rows that fit in the cache, each a multiple of some height."""
    rows = -(-max(_STRIP_PIXELS // shape[1], 64) // multiple) * multiple
    return [slice(first, min(first + rows, shape[0])) for first in range(0, shape[0], rows)]


class Scan:
    """A page as brightness from 0 to about 1, with dark ink, computed a window at a time.

    Attributes:
        ink: `dark`, or `light` if the page is a negative and is turned over.
    """

    def __init__(self, scene: Scene, ink: str) -> None:
        self.image, self.shape, self.known = scene.image, scene.shape, scene.informative
        picks = np.unravel_index(
            np.arange(0, scene.image[..., 0].size, scene.image[..., 0].size // _SAMPLES | 1), self.shape
        )
        sample = self.image[picks] if self.known is None else self.image[picks][self.known[picks]]
        sample = np.sort(_grey(sample, np.float64)) if len(sample) else np.ones(1)
        spare = min(4, len(sample) // 100)  # a few wild pixels must not set the scale
        self._black = min(0.0, float(sample[spare]))
        self._range = float(sample[-1 - spare]) - self._black or 1.0
        self._median = (float(sample[len(sample) // 2]) - self._black) / self._range
        self.ink = "dark"
        if ink == "light" or (ink == "auto" and self._median < 0.5 and self._has_bright_marks()):
            self.ink = "light"

    def brightness(self, window: Window) -> Array:
        """float32; 1 where nothing is known."""
        with np.errstate(invalid="ignore", over="ignore"):
            tones = _grey(self.image[window], np.result_type(self.image, np.float32))
            if self._black:
                tones -= self._black
            tones /= self._range / _TONES
            tones = np.rint(np.clip(tones, 0, 1.5 * _TONES, out=tones), out=tones).astype(
                np.float32, copy=False
            )
        tones *= 1 / _TONES
        if self.ink == "light":
            tones = np.maximum(1 + min(self._median, 0.25) - tones, 0)
        if self.known is not None:
            tones[~self.known[window]] = 1
        return tones

    def _has_bright_marks(self) -> bool:
        """Whether, in small blocks, the exceptions are mostly brighter than the rule."""
        height, width = self.shape
        side = min(height, width, 48)
        tops = range(0, height - side + 1, max(side, height // 24))
        rows = np.stack(
            [self.brightness((slice(top, top + side), slice(width // side * side))) for top in tops]
        )
        blocks = rows.reshape(len(tops), side, -1, side).transpose(0, 2, 1, 3).reshape(-1, side * side)
        low, middle, high = np.quantile(blocks, (0.02, 0.5, 0.98), axis=1)
        lean = (high + low - 2 * middle) ** 3
        return bool(lean[lean > 0].sum() > -4 * lean[lean < 0].sum() + 0.02)


def _grey(pixels: Array, dtype: type | np.dtype) -> Array:
    count = pixels.shape[-1]
    grey = pixels[..., 0].astype(dtype, order="C")
    if count > 1:
        weights = _LUMA if count == 3 else (1 / count,) * count
        grey *= weights[0]
        for channel in range(1, count):
            grey += np.multiply(pixels[..., channel], weights[channel], dtype=dtype)
    return grey


class Paper:
    """The brightness that a page would have without its ink, on a coarse grid of blocks.

    Attributes:
        block: the side of a block in pixels.
        marks: for each block, roughly how dark it is.
    """

    def __init__(self, scan: Scan, block: int, clear_margins: bool) -> None:
        self.scan, self.block = scan, block

        def reduce(rows: slice) -> Array:
            return np.asarray(Image.fromarray(scan.brightness((rows,))).reduce(block))

        means = np.concatenate(run_each(reduce, strips(scan.shape, block), 2 * scan.shape[0] * scan.shape[1]))
        closed = eroded(dilated(means, _BLOCKS_OF_CLOSING), _BLOCKS_OF_CLOSING)
        usual = max(float(np.quantile(closed[::2, ::2], 0.9)), 1 / _TONES)
        self._least = _BLACK * usual
        # One block more, so that the dark side of a step in the paper never looks like a line.
        paper = eroded(closed, 1)
        if (black := closed < self._least).any():
            margin = _touching_border(black) & clear_margins
            # Other black areas are ink, so they get the usual paper, by degrees.
            lift = np.clip(2 * usual - 5 * closed, 0, usual) * (black & ~margin)
            paper = np.maximum(paper, dilated(lift, 2))
            rim = eroded(np.where(margin, closed, np.float32(np.inf)), 3)
            paper = np.where(2 * rim < paper, rim, paper)
        self._paper = Image.fromarray(paper)
        self.marks = self._darkness(paper, means)

    def darkness(self, window: Window) -> Array:
        """float32: the share of the paper's light that each pixel lacks."""
        rows, columns = (range(*part.indices(size)) for part, size in zip(window, self.scan.shape))
        box = (columns.start, rows.start, columns.stop, rows.stop)
        left, top, right, bottom = (side / self.block for side in box)
        paper = self._paper.resize(
            (len(columns), len(rows)), Image.Resampling.BILINEAR, (left, top, right, bottom)
        )
        darkness = self._darkness(np.asarray(paper), self.scan.brightness(window))
        known = cropped(self.scan.known, window)
        if known is not None and not known.all():
            # A hole takes its neighbours' darkness, or it would have edges of its own.
            sums, counts = (centred_sums(each, (3, 3)) for each in (darkness * known, known.view(np.uint8)))
            darkness = np.where(known, darkness, sums / np.maximum(counts, 1))
        return darkness

    def _darkness(self, paper: Array, brightness: Array) -> Array:
        darkness = np.subtract(paper, brightness, out=brightness)
        darkness /= np.maximum(paper, self._least)
        # What is brighter than the paper is paper, and must have no edges.
        return np.maximum(darkness, -0.03, out=darkness)


def _touching_border(region: Array) -> Array:
    marks = np.ascontiguousarray(region, np.uint8) * 2
    marks[1:-1, 1:-1] //= 2
    return spread_peaks(marks) == 2
