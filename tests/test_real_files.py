"""Commands on files whose meaning is more than their pixels."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import mrfcli
from mrfcli.tasks.noise import add_noise

Y, X = np.indices((64, 80))
PAGE = np.sin(X / 9) + np.cos(Y / 11) > 0.4
HILLS = 120 + 50 * np.sin(X / 17) * np.cos(Y / 23)
ROUGH = add_noise(HILLS, gaussian=8)


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_label_map_with_a_clear_background_keeps_its_indices(mrf, tmp_path, suffix):
    labels = (PAGE * np.where(X < 40, 3, 7)).astype(np.uint8)
    picture = Image.fromarray(add_noise(labels, flip=0.05))
    picture.putpalette([0, 0, 0] * 3 + [255, 0, 0] * 4 + [0, 0, 255])
    picture.save(tmp_path / f"map.{suffix}", transparency=0, optimize=False)
    assert mrf("denoise", f"map.{suffix}").status == 0
    with Image.open(tmp_path / f"map.denoised.{suffix}") as result:
        assert result.mode == "P"
        assert np.mean(np.array(result) != labels) < 0.01
        assert np.array_equal(np.array(result.convert("RGBA"))[..., 3] == 0, np.array(result) == 0)


@pytest.mark.parametrize(("gap", "dtype"), [(-9999, "i2"), (-9999, "f4"), (np.nan, "f4")])
def test_a_maps_no_data_is_neither_filled_nor_smoothed(mrf, tmp_path, gap, dtype):
    heights = np.where(X < 30, gap, ROUGH).astype(dtype)
    tifffile.imwrite(tmp_path / "map.tif", heights, extratags=[(42113, "s", 0, str(gap), True)])
    assert mrf("denoise", "map.tif", "--config", "grey").status == 0
    result = tifffile.imread(tmp_path / "map.denoised.tif")
    assert np.array_equal(result[:, :30], heights[:, :30], equal_nan=True)
    assert np.std(result[:, 30:] - HILLS[:, 30:]) < 4


@pytest.mark.parametrize("config", ["grey", "photo"])
@pytest.mark.parametrize("fill", [np.finfo(np.float64).min, 9.96921e36])
def test_fill_values_stay_and_disturb_nothing(config, fill):
    result = mrfcli.denoise(np.where(X < 30, fill, ROUGH), config=config).image
    assert (result[:, :30] == fill).all()
    assert np.std(result[:, 30:] - HILLS[:, 30:]) < 4


def test_a_region_without_data_is_not_painted_over():
    assert np.array_equal(mrfcli.denoise(ROUGH, mask=PAGE, observed=~PAGE).image, ROUGH)


def test_rounding_a_few_photons_is_reported():
    counts = np.random.default_rng(0).poisson(np.tile(HILLS, (2, 2)) / 200).astype(np.uint16)
    assert "floats" in mrfcli.denoise(counts).details["warnings"][0]


def test_tiff_tags_of_fractions_come_back(mrf, tmp_path):
    tags = [(318, 5, 2, (3127, 10000, 329, 1000), True), (286, 5, 1, (1, 2), True)]
    tifffile.imwrite(tmp_path / "a.tif", ROUGH.astype(np.uint8), extratags=tags)
    mrf("denoise", "a.tif", "--alpha", 0)
    with tifffile.TiffFile(tmp_path / "a.denoised.tif") as result:
        assert [result.pages[0].tags[tag[0]].value for tag in tags] == [tag[3] for tag in tags]


def test_a_page_saved_as_jpeg_is_scored_and_flipped_as_two_values(mrf, tmp_path):
    Image.fromarray(PAGE).save(tmp_path / "page.png")
    Image.fromarray(PAGE).convert("L").save(tmp_path / "page.jpg", quality=90)
    for pair in (("page.jpg", "page.png"), ("page.png", "page.jpg")):
        assert mrf("score", *pair, "--json").summaries[0]["error_rate"] == 0
    mrf("noise", "page.jpg", "--flip", 0.1)
    scores = mrf("score", "page.noisy.png", "page.png", "--json").summaries[0]
    assert scores["error_rate"] == pytest.approx(0.1, abs=0.02)


def test_tone_on_another_scale_is_converted_if_plain_and_otherwise_refused(mrf, tmp_path):
    grey = add_noise(PAGE * np.uint8(255), gaussian=20)
    Image.fromarray(PAGE).save(tmp_path / "page.png")
    Image.fromarray(grey).save(tmp_path / "grey.png")
    np.save(tmp_path / "unit.npy", grey / 255)
    expected = 10 * np.log10(255**2 / np.mean((grey - 255.0 * PAGE) ** 2))
    assert mrf("score", "grey.png", "page.png", "--json").summaries[0]["psnr"] == pytest.approx(expected)
    assert "one scale" in mrf("score", "unit.npy", "grey.png").stderr
    assert "use flip" in mrf("noise", "page.png", "--gaussian", 25).stderr


def test_a_dry_run_counts_what_it_would_do(mrf, tmp_path):
    for name in ("a.png", "b.png"):
        Image.fromarray(PAGE).save(tmp_path / name)
    mrf("denoise", "a.png")
    assert "3 inputs: 2 to do, 1 skipped" in mrf("denoise", ".", "--dry-run").stderr
