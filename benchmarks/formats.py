"""Reading and writing files, beside the bare library call for the same job."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import harness
import imagecodecs
import nibabel
import numpy as np
import tifffile
from harness import Row, Setting, time_call
from PIL import Image

from mrfcli import io

Image.MAX_IMAGE_PIXELS = None
RUNS = 5


def _tiled(path: Path, mode: str, height: int, width: int) -> np.ndarray:
    tile = np.array(Image.open(path).convert(mode))
    repeats = (height // tile.shape[0] + 1, width // tile.shape[1] + 1, 1)[: tile.ndim]
    return np.ascontiguousarray(np.tile(tile, repeats)[:height, :width])


def _pillow(**options: Any) -> tuple[str, Callable, Callable]:
    return (
        "Pillow",
        lambda path: np.array(Image.open(path)),
        lambda path, pixels: Image.fromarray(pixels).save(path, **options),
    )


def _tifffile(**options: Any) -> tuple[str, Callable, Callable]:
    return "tifffile", tifffile.imread, lambda path, pixels: tifffile.imwrite(path, pixels, **options)


_NIBABEL = (
    "nibabel",
    lambda path: np.asarray(nibabel.load(path, mmap=False).dataobj),
    lambda path, voxels: nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), path),
)
_LIBPNG = (
    "imagecodecs",
    lambda path: imagecodecs.png_decode(path.read_bytes()),
    lambda path, pixels: path.write_bytes(imagecodecs.png_encode(pixels, level=1)),
)


def _cases(data: Path) -> Iterator[tuple[str, str, np.ndarray, tuple[str, Callable, Callable]]]:
    text = min(data.glob("documents/*_target.png"))
    page = _tiled(text, "L", 4096, 4096) > 0
    speckled = page ^ (np.random.default_rng(0).random(page.shape) < 0.1)
    photos = [np.array(Image.open(path).convert("RGB")) for path in sorted(data.glob("kodak/*"))]
    rgb = np.vstack([np.hstack(photos[first : first + 6]) for first in range(0, 24, 6)])
    cells = np.stack([tifffile.imread(path) for path in sorted(data.glob("nuclei/images/*.tif"))])
    brain = np.asarray(nibabel.load(min(data.glob("brains/IBSR*[0-9].nii.gz"))).dataobj)
    quick_png = _pillow(compress_level=1)
    yield "1-bit page, 4096 x 4096", ".png", page, quick_png
    yield "the same with 10% speckle", ".png", speckled, quick_png
    yield "1-bit A4 page at 1200 dpi", ".png", _tiled(text, "L", 14031, 9921) > 0, quick_png
    yield "1-bit page, 512 x 512", ".png", speckled[:512, :512], quick_png
    yield "grey, 6 megapixels", ".png", rgb[..., 1].copy(), quick_png
    yield "RGB, 6 megapixels", ".png", rgb, quick_png
    yield "16-bit RGB, 1.5 megapixels", ".png", rgb[:1000, :1500] * np.uint16(251), _LIBPNG
    yield "RGB, 6 megapixels", ".jpg", rgb, _pillow(quality=95, subsampling=0)
    yield "RGB, 6 megapixels", ".bmp", rgb, _pillow()
    yield "RGB, 6 megapixels", ".ppm", rgb, _pillow()
    yield "grey, 6 megapixels", ".gif", rgb[..., 1].copy(), _pillow(optimize=False)
    yield (
        "RGB, 1.5 megapixels",
        ".webp",
        rgb[:1000, :1500].copy(),
        _pillow(lossless=True, quality=25, method=1),
    )
    yield "Group 4 page, 4096 x 4096", ".tif", page, (fax := _pillow(compression="group4"))
    yield "the same page", ".tif", page, ("tifffile to read, Pillow to write", tifffile.imread, fax[2])
    yield "LZW RGB, 6 megapixels", ".tif", rgb, _tifffile(compression="lzw")
    stack = np.tile(cells, (100 // len(cells) + 1, 1, 1))[:100]
    yield "ImageJ stack of 100 slices", ".tif", stack, _tifffile(imagej=True, metadata={"axes": "ZYX"})
    yield "T1 volume", ".nii.gz", brain, _NIBABEL
    yield "T1 volume", ".nii", brain, _NIBABEL
    yield "float32, 6 megapixels x 3", ".npy", rgb.astype(np.float32), ("NumPy", np.load, np.save)


def _time_writing(path: Path, write: Callable[[], Any]) -> float:
    """Into a new file each time, since replacing an old one times the file system instead."""
    readings = []
    for _ in range(RUNS):
        path.unlink(missing_ok=True)
        readings.append(time_call(write, runs=1)[0])
    return min(readings)


def _compare(case: str, pixels: np.ndarray, library: tuple, theirs: Path, ours: Path) -> Iterator[Row]:
    name, read, write = library
    peer_writing = _time_writing(theirs, lambda: write(theirs, pixels))
    peer_reading, _ = time_call(lambda: read(theirs), RUNS)
    reading, document = time_call(lambda: io.read_image(theirs), RUNS)
    writing = _time_writing(ours, lambda: io.write_image(ours, document.frames[0].pixels, document))
    size = f"file {ours.stat().st_size / theirs.stat().st_size:.2f}x the peer's"
    yield Row(f"read {case}", reading, name, peer_reading)
    yield Row(f"write {case}", writing, name, peer_writing, note=size)


def formats(setting: Setting) -> Iterator[Row]:
    """File to array and array to file. Pillow and libpng write PNG at their fastest level."""
    for case, suffix, pixels, library in _cases(setting.data):
        theirs, ours = (setting.scratch / f"{name}{suffix}" for name in ("theirs", "ours"))
        yield from _compare(f"{suffix}, {case}", pixels, library, theirs, ours)


if __name__ == "__main__":
    harness.main(formats)
