"""Start-up, batches, large pages and tiles, all through the command."""

import json
import subprocess
import sys

import numpy as np
from harness import MRF, Row, main, time_command
from PIL import Image

Image.MAX_IMAGE_PIXELS = None


def write_page(path, height, width, seed=0):
    """A 1-bit page of blocks 6 pixels wide, with a tenth of its pixels flipped."""
    random = np.random.default_rng(seed)
    blocks = random.random((height // 6 + 1, width // 6 + 1), np.float32) < 0.7
    page = blocks.repeat(6, 0).repeat(6, 1)[:height, :width]
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(page ^ (random.integers(0, 10, page.shape, np.uint8) == 0)).save(path, compress_level=1)
    return path


def write_pages(folder, count, side):
    return [write_page(folder / f"{number}.png", side, side, number) for number in range(count)]


def startup(setting):
    """The whole command, beside a Python that only imports click, NumPy, Pillow and PyYAML."""
    page = write_page(setting.scratch / "in.png", 512, 512)
    commands = {
        "imports": (sys.executable, "-c", "import click, numpy, PIL.Image, yaml"),
        "denoise 512 x 512": (MRF, "denoise", page, "--alpha", 1.5),
        "--help": (MRF, "--help"),
    }
    rounds = [[time_command(*words, runs=1) for words in commands.values()] for _ in range(15)]
    (floor, _), *ours = np.median(rounds, axis=0)
    for case, (seconds, mebibytes) in zip(list(commands)[1:], ours):
        yield Row(case, seconds, "the imports alone", floor, mebibytes)


def many_small(setting):
    """Images of 128 x 128 in one call, beside a shell loop, whose time is scaled up from 50 of them."""
    pages = write_pages(setting.scratch / "in", 1000, 128)
    out = f"{setting.scratch}/out/"
    loop = 'mrf=$1 out=$2; shift 2; for page; do "$mrf" denoise "$page" -o "$out"; done'
    looped = time_command("sh", "-c", loop, "sh", MRF, out, *pages[:50], runs=1)[0] * len(pages) / 50
    for case, flags in (("1,000 images", []), ("1,000 images, all done, --resume", ["--resume"])):
        seconds, mebibytes = time_command(MRF, "denoise", setting.scratch / "in", "-o", out, *flags)
        yield Row(case, seconds, "a shell loop", looped, mebibytes)


def two_cores(setting):
    """`--jobs 2` beside `--jobs 1`."""
    for count, side in ((1000, 128), (100, 1024)):
        folder = write_pages(setting.scratch / str(side), count, side)[0].parent
        command = (MRF, "denoise", folder, "-o")
        # Each run gets a new folder: replacing files makes some file systems wait for the disk.
        rounds = [
            [time_command(*command, f"{folder}-{turn}-{jobs}/", "-j", jobs, runs=1)[0] for jobs in (1, 2)]
            for turn in range(3)
        ]
        one, two = np.median(rounds, axis=0)
        yield Row(f"{count:,} images of {side} x {side}", two, "one core", one)


def large_pages(setting):
    """Binary A4 pages with no options. Time and memory should grow as the pixels do, and stay under 2 GiB."""
    for dpi in (300, 600, 950, 1200):
        height, width = round(11.69 * dpi), round(8.27 * dpi)
        seconds, mebibytes = time_command(
            MRF, "denoise", write_page(setting.scratch / "in.png", height, width), runs=1
        )
        pixels = height * width
        note = f"{1e9 * seconds / pixels:.1f} ns and {mebibytes * 2**20 / pixels:.1f} bytes a pixel"
        yield Row(f"{dpi} dpi, {pixels / 1e6:.0f} megapixels", seconds, mebibytes=mebibytes, note=note)


def tiles(setting):
    """A small `--max-memory` beside the default. A seam would be a line in which many pixels differ."""
    random = np.random.default_rng(0)
    regions = random.integers(0, 6, (100, 100)).repeat(15, 0).repeat(15, 1)
    labels = np.where(random.random(regions.shape) < 0.3, random.integers(0, 6, regions.shape), regions)
    grey = np.clip(regions * 30 + 50 + random.normal(0, 20, regions.shape), 0, 255)
    write_page(setting.scratch / "binary.png", 4096, 4096)
    for preset, pixels in (("labels", labels * 50), ("grey", grey)):
        Image.fromarray(pixels.astype(np.uint8)).save(setting.scratch / f"{preset}.png")
    for preset, budget in (("binary", "128"), ("labels", "48"), ("grey", "48")):
        command = (MRF, "denoise", setting.scratch / f"{preset}.png", "--config", preset, "--json")
        whole, whole_pixels = _solved(command)
        tiled, tiled_pixels = _solved((*command, "--max-memory", budget))
        differing = whole_pixels != tiled_pixels
        worst_line = max(differing.mean(axis=0).max(), differing.mean(axis=1).max())
        note = (
            f"energy {tiled['energy'] / whole['energy'] - 1:+.4%}; {differing.mean():.4%} of pixels differ, "
            f"{worst_line:.2%} in the worst line"
        )
        seconds = [sum(each["seconds"].values()) for each in (tiled, whole)]
        yield Row(f"{preset}, {tiled.get('tiles', 1)} tiles", seconds[0], "untiled", seconds[1], note=note)


def _solved(command):
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return summary, np.array(Image.open(summary["output"]))


if __name__ == "__main__":
    main(startup, many_small, two_cores, large_pages, tiles)
