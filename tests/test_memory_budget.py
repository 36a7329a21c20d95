"""A job over `--max-memory` is tiled, or refused before the memory is allocated."""

import re
import tracemalloc

import numpy as np
import pytest
from pages import save
from random_fields import random_field

import mrfcli
from mrfcli.model import deferred
from mrfcli.model.deferred import DeferredField

MEBIBYTE = 1 << 20


def make_disk_image(side):
    rows, columns = np.ogrid[:side, :side]
    disk = np.hypot(rows - side / 2, columns - side / 2) < side / 4
    colors = np.array([[60, 120, 70], [190, 90, 60]], np.uint8)
    seeds = np.zeros(disk.shape, np.uint8)
    seeds[5:10], seeds[-10:-5], seeds[side // 2, side * 2 // 5 : side * 3 // 5] = 1, 1, 2
    noise = np.random.default_rng(0).integers(0, 30, (side, side, 3), np.uint8)
    return colors[disk.astype(int)] + noise, seeds, disk


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("command", ["denoise", "segment", "binarize", "refine"])
def test_large_header_is_refused_before_decoding(mrf, tmp_path, command):
    (tmp_path / "slide.ppm").write_bytes(b"P6 24576 24576 255\n")
    process, peak_bytes = measure_peak_bytes(lambda: mrf(command, "slide.ppm"))
    assert (process.status, "even in tiles" in process.stderr) == (1, True)
    assert peak_bytes < 50 * MEBIBYTE


@pytest.mark.parametrize("shape", [(21, 3000, 3000), (3000, 3000, 21), (3, 200, 500, 500)])
def test_large_scores_are_refused_before_decoding(mrf, tmp_path, shape):
    with (tmp_path / "scores.npy").open("wb") as file:  # a header without data
        np.lib.format.write_array_header_1_0(file, {"shape": shape, "descr": "<f4", "fortran_order": False})
    assert "even in tiles" in mrf("refine", "scores.npy").stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["segment", "rgb.ppm", "--seeds", "seeds.png"],
        ["segment", "rgb.ppm", "-k", 2],
        ["segment", "gray.pgm", "-k", 2],
        ["binarize", "gray.pgm"],
        ["refine", "gray.pgm", "--alpha", 1],
        ["refine", "scores.npy", "--alpha", 1],
        ["denoise", "disk.png", "--alpha", 1],
    ],
)
def test_advised_budget_is_sufficient(mrf, arguments):
    image, seeds, disk = make_disk_image(1000)
    save("rgb.ppm", image), save("gray.pgm", image[..., 0]), save("seeds.png", seeds), save("disk.png", disk)
    np.save("scores.npy", np.stack([disk, ~disk]).astype(np.float16))
    refusal = mrf(*arguments, "--max-memory", 1)
    advised_budget = re.search(r"give --max-memory (\d+)", refusal.stderr)[1]
    assert (refusal.status, mrf(*arguments, "--max-memory", advised_budget).status) == (1, 0)


def test_seeded_segmentation_stays_within_the_budget():
    image, seeds, disk = make_disk_image(1500)
    result, peak_bytes = measure_peak_bytes(
        lambda: mrfcli.segment(image, seeds=seeds, channel_axis=-1, settings={"inference.max_memory": 100})
    )
    assert peak_bytes + image.nbytes + seeds.nbytes < 100 * MEBIBYTE
    assert result.details["tiles"] > 1
    assert np.array_equal(result.image, 1 + disk)


def test_segment_api_refuses_before_allocating():
    image = np.broadcast_to(np.array([1, 2, 3], np.uint8), (300, 300, 3))
    with pytest.raises(mrfcli.MrfError, match="give --max-memory"):
        mrfcli.segment(image, 2, channel_axis=-1, settings={"inference.max_memory": 1})


@pytest.mark.parametrize("shape", [(13, 9), (7, 4, 5)])
@pytest.mark.parametrize("strip_pixels", [1, 40, 10_000])
def test_deferred_energy_equals_full_energy(monkeypatch, shape, strip_pixels):
    monkeypatch.setattr(deferred, "_STRIP_PIXELS", strip_pixels)
    field = random_field(0, shape, 3)
    labels = np.random.default_rng(1).integers(0, 3, shape)
    deferred_field = DeferredField(field.grid, 3, tuple(slice(0, size) for size in shape), field.crop)
    assert deferred_field.energy(labels) == pytest.approx(field.energy(labels))
