"""Hot pixels, stripes and Bayer mosaics are removed, and content that resembles them is not."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import mrfcli
from mrfcli.estimation.sensor_defects import estimate_row_sigma, find_hot_pixels, is_mosaic

Y, X = np.indices((128, 160))
SCENE = 120 + 40 * np.sin(X / 17) * np.cos(Y / 23) + 40 * (np.hypot(X - 80, Y - 60) < 35)
FILTER_GAINS = np.array([0.5, 0.9, 0.35])[Y % 2 + X % 2]
PRESETS = ["photo-fast", "grey"]


def add_noise(clean, sigma=5, seed=0):
    return np.random.default_rng(seed).normal(clean, sigma)


def compute_rms(found, expected):
    return np.sqrt(np.mean((found.astype(float) - expected) ** 2))


@pytest.mark.parametrize("config", PRESETS)
@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.float32])
def test_unsaturated_hot_pixels_are_removed(config, dtype):
    rng = np.random.default_rng(1)
    is_hot = rng.random(SCENE.shape) < 0.002
    noisy = (add_noise(SCENE) + is_hot * rng.uniform(100, 400, SCENE.shape)).astype(dtype)
    result = mrfcli.denoise(noisy, config=config)
    assert result.spec["unary"]["hot_pixels"] and result.spec["unary"]["sigma"] == pytest.approx(5, rel=0.15)
    assert np.mean((result.image - SCENE)[is_hot] > 25) < 0.05
    assert np.array_equal(mrfcli.denoise(noisy, config=result.spec).image, result.image)
    assert np.array_equal(mrfcli.denoise(noisy, config=config, keep=is_hot).image[is_hot], noisy[is_hot])


@pytest.mark.parametrize("width", [0.5, 1.0])
def test_stars_are_not_hot_pixels(width):
    stars = 3000 * np.exp(-((Y % 16 - 8) ** 2 + (X % 16 - 8) ** 2) / (2 * width**2)) * (X < 32)
    assert not find_hot_pixels(add_noise(stars), None)[1].size


def test_two_highlights_are_not_hot_pixels():
    portrait = add_noise(SCENE, 2)
    portrait[50, [60, 90]] += 100
    assert mrfcli.denoise(portrait, config="photo-fast").image[50, 60] > SCENE[50, 60] + 80


@pytest.mark.parametrize("mean", [0.002, 0.05, 1, 30])
def test_photons_are_not_hot_pixels(mean):
    counts = np.random.default_rng(0).poisson(np.where(X < 100, mean, 5))
    assert not find_hot_pixels(add_noise(20.0 * counts, 1), None)[1].size


@pytest.mark.parametrize("config", PRESETS)
@pytest.mark.parametrize("axis", [0, 1])
def test_stripes_are_removed(config, axis):
    offsets = np.expand_dims(np.random.default_rng(1).normal(0, 4, SCENE.shape[axis]), 1 - axis)
    result = mrfcli.denoise(add_noise(SCENE + offsets), config=config)
    stripes = result.spec["unary"]["stripes"]
    assert stripes[axis] == pytest.approx(4, rel=0.3) and stripes[1 - axis] == 0
    assert np.diff((result.image - SCENE).mean(axis=1 - axis)).std() < np.diff(offsets.ravel()).std() / 5


@pytest.mark.parametrize(
    "content",
    [
        0,
        20 * np.sin(1.3 * Y),
        -60 * (Y % 16 == 0),
        40 * (Y > 50),
        100 * np.random.default_rng(0).integers(0, 2, (128, 1)),
    ],
    ids=["nothing", "grating", "ruled lines", "horizon", "bar code"],
)
def test_horizontal_content_is_not_stripes(content):
    assert [estimate_row_sigma(add_noise(SCENE + content, seed=seed), None) for seed in range(5)] == [0] * 5


@pytest.mark.parametrize("size", [8, 11, 16])
def test_a_noisy_scan_of_small_print_has_no_defects(size):
    page = Image.new("L", (300, 200), 230)
    for line in range(30):
        words = ("Sphinx of black quartz, judge my vow. " * 4)[line:]
        ImageDraw.Draw(page).text((0, line * size * 1.3), words, 20, ImageFont.load_default(size))
    scan = add_noise(np.array(page), 4)
    assert estimate_row_sigma(scan, None) == 0 and not find_hot_pixels(scan, None)[1].size


@pytest.mark.parametrize("config", PRESETS)
def test_a_mosaic_is_restored_as_four_planes(config):
    clean = (SCENE * FILTER_GAINS)[1:-2, :-1]
    noisy = add_noise(clean, 8)
    result = mrfcli.denoise(noisy, config=config)
    assert result.spec["unary"]["mosaic"] and {row["plane"] for row in result.log} == {0, 1, 2, 3}
    assert compute_rms(result.image, clean) < compute_rms(noisy, clean) / 1.8
    assert np.array_equal(mrfcli.denoise(noisy, config=result.spec).image, result.image)
    assert np.array_equal(mrfcli.denoise(noisy, alpha=0).image, noisy)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (SCENE * FILTER_GAINS, True),
        (SCENE * np.array([0.5, 0.6, 0.5])[Y % 2 + X % 2], True),
        (SCENE, False),
        (20.0 * (X + Y), False),
        (SCENE + 30 * (Y % 2), False),
    ],
    ids=["colored", "gray object", "plain", "steep ramp", "interlaced"],
)
def test_only_a_mosaic_is_taken_for_one(image, expected):
    assert is_mosaic(add_noise(image), None) == expected
