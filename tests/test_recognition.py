"""What `denoise` makes of images that mislead an estimate of their noise or of their kind."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import mrfcli
from mrfcli.tasks.noise import add_noise

Y, X = np.indices((160, 200))
SCENE = 120 + 50 * np.sin(X / 17) * np.cos(Y / 23) + 40 * (np.hypot(X - 90, Y - 70) < 45)
COLOUR = np.dstack([SCENE, 0.8 * SCENE + X / 5, 0.7 * SCENE + Y / 4]).astype(np.uint8)


def small_print(size, paper=255):
    page = Image.new("L", (300, 200), paper)
    for line in range(30):
        words = ("Sphinx of black quartz, judge my vow. " * 4)[line:]
        ImageDraw.Draw(page).text((0, line * size * 1.3), words, 0, ImageFont.load_default(size))
    return np.array(page)


def as_jpeg(pixels, quality):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return np.array(Image.open(file))


def rms(found, truth):
    return np.sqrt(np.mean((found.astype(float) - truth) ** 2))


@pytest.mark.parametrize("size", [8, 10, 12, 16])
@pytest.mark.parametrize("paper", [200, 255])
def test_a_screenshot_of_text_is_not_noise(size, paper):
    page = small_print(size, paper)
    assert np.array_equal(mrfcli.denoise(page, config="grey").image, page)


@pytest.mark.parametrize("size", [8, 12, 16])
def test_print_on_paper_that_a_scanner_saturated_survives(size):
    scan = add_noise(small_print(size) * 1.04, gaussian=10).clip(0, 255).astype(np.uint8)
    assert mrfcli.denoise(scan, config="grey").spec["unary"]["sigma"] < 12


def test_a_noisy_object_on_a_blank_background_is_still_noisy():
    image = add_noise(SCENE.astype(np.uint8), gaussian=15) * (np.hypot(X - 90, Y - 70) < 60)
    assert mrfcli.denoise(image, config="grey").spec["unary"]["sigma"] == pytest.approx(15, rel=0.1)


@pytest.mark.parametrize("rate", [0, 0.002])
def test_slanting_strokes_one_pixel_wide_are_not_specks(rate):
    page = np.pad(small_print(10) > 128, 60, constant_values=True)
    noisy = add_noise(page, flip=rate)
    assert np.count_nonzero(mrfcli.denoise(noisy).image != page) <= 2 * np.count_nonzero(noisy != page)


@pytest.mark.parametrize("config", ["grey", "photo"])
@pytest.mark.parametrize("photon", [1, 0.37])
def test_a_few_photons_keep_their_mean(config, photon):
    light = SCENE / 200
    counts = np.random.default_rng(0).poisson(light) * float(photon)
    result = mrfcli.denoise(counts, config=config)
    assert result.spec["unary"] == {"kind": "poisson", "gain": photon, "offset": 0}
    assert rms(result.image, light * photon) < rms(counts, light * photon) / 2
    assert result.image.mean() == pytest.approx(counts.mean(), rel=0.3 if config == "grey" else 0.025)


@pytest.mark.parametrize("quality", [75, 92, 100])
def test_noise_is_found_after_compression(quality):
    noisy = as_jpeg(add_noise(COLOUR, gaussian=14, channel_axis=-1), quality)
    result = mrfcli.denoise(noisy, channel_axis=-1, lossy=True)
    assert rms(result.image, COLOUR) < rms(noisy, COLOUR) / 2.2


def demosaiced(image, sigma):
    """What a camera makes of a noisy sensor that has one colour at each pixel."""
    noisy = np.random.default_rng(0).normal(image, sigma)
    sites = np.dstack([(Y % 2 == 0) & (X % 2 == 0), (X + Y) % 2 == 1, (Y % 2 == 1) & (X % 2 == 1)])

    def blurred(planes):
        planes = np.pad(planes, [(1, 1), (1, 1), (0, 0)], "reflect")
        planes = planes[:-2] + 2 * planes[1:-1] + planes[2:]
        return planes[:, :-2] + 2 * planes[:, 1:-1] + planes[:, 2:]

    return np.where(sites, noisy, blurred(noisy * sites) / blurred(sites * 1.0))


def test_grain_is_found_after_demosaicing():
    noisy = demosaiced(COLOUR, 12)
    assert rms(mrfcli.denoise(noisy, channel_axis=-1).image, COLOUR) < rms(noisy, COLOUR) / 1.5


def test_grain_is_found_after_resampling_on_each_channels_scale():
    def enlarged(plane):
        return np.array(
            Image.fromarray(plane.astype(np.float32)).resize((300, 240), Image.Resampling.BICUBIC)
        )

    noise = np.random.default_rng(0).normal(0, 10, (2, *SCENE.shape))
    noisy = np.dstack([enlarged(SCENE + noise[0]), enlarged(SCENE + noise[1]) / 50])
    found = mrfcli.denoise(noisy, channel_axis=-1).image * [1, 50]
    for channel, scale in enumerate((1, 50)):
        assert (
            rms(found[..., channel], enlarged(SCENE)) < rms(noisy[..., channel] * scale, enlarged(SCENE)) / 2
        )


@pytest.mark.parametrize("lossy", [False, True])
def test_a_texture_all_over_is_not_grain(lossy):
    frequency = np.hypot(np.fft.fftfreq(160)[:, None], np.fft.fftfreq(200))
    white = np.fft.fft2(np.random.default_rng(0).normal(size=SCENE.shape))
    sand = np.fft.ifft2(white * np.exp(-8 * frequency**2) / (frequency + 0.05)).real
    clean = (0.6 * COLOUR + 50 + 20 * sand[..., None] / sand.std()).clip(0, 255).astype(np.uint8)
    seen = as_jpeg(clean, 95) if lossy else clean
    assert rms(mrfcli.denoise(seen, channel_axis=-1, lossy=lossy).image, seen) < 2.55  # 40 dB


def test_a_photograph_with_a_palette_is_tone_and_coloured_regions_are_labels():
    noisy = Image.fromarray(add_noise(COLOUR, gaussian=2, channel_axis=-1))
    photograph = np.array(noisy.quantize(64).convert("RGB"))
    assert mrfcli.denoise(photograph, channel_axis=-1).spec["preset"] == "photo"
    regions = np.random.default_rng(0).integers(0, 256, (20, 3), np.uint8)[Y // 40 * 5 + X // 40]
    speckled = add_noise(regions, flip=0.1, channel_axis=-1)
    assert mrfcli.denoise(speckled, channel_axis=-1).spec["preset"] == "labels"


@pytest.mark.parametrize("config", ["grey", "photo"])
def test_an_image_without_noise_is_returned_as_it_is(config):
    numbers = np.random.default_rng(0).permutation(30000)[:320].reshape(16, 20)
    numbers[:, 1::2] = numbers[:, ::2] + 2
    regions = numbers.astype(np.uint16)[Y // 10, X // 10]
    result = mrfcli.denoise(regions, config=config)
    assert np.array_equal(result.image, regions)
    assert "no noise" in result.details["warnings"][0]
    assert np.array_equal(mrfcli.denoise(regions, config=result.spec).image, regions)


def test_a_dim_channel_is_measured_on_its_own_scale():
    noise = np.random.default_rng(0).normal(0, [1, 500], (*SCENE.shape, 2))
    image = (np.dstack([SCENE / 3, SCENE * 250]) + noise).round().astype(np.uint16)
    assert mrfcli.denoise(image, channel_axis=-1).spec["unary"]["sigma"] == pytest.approx([1, 500], rel=0.15)


def test_filling_holes_does_not_count_against_removing_specks():
    page, observed = SCENE > 130, np.random.default_rng(0).random(SCENE.shape) > 0.3
    result = mrfcli.denoise(add_noise(page, flip=0.02) & observed, observed=observed)
    assert np.mean(result.image != page) < 0.008
