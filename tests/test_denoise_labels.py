"""`denoise` on images of two or a few values, and its choice of preset."""

import io

import numpy as np
import pytest
from PIL import Image

import mrfcli

Y, X = np.indices((120, 160))
SHAPES = np.sin(X / 9) + np.cos(Y / 11 + X / 40)
PAGE = SHAPES > 0.4


def flipped(labels, rate, count=2, seed=0):
    rng = np.random.default_rng(seed)
    others = (labels + rng.integers(1, count, labels.shape)) % count
    return np.where(rng.random(labels.shape) < rate, others, labels).astype(labels.dtype)


NOISY = flipped(PAGE, 0.1)


@pytest.mark.parametrize("rate", [0.03, 0.1, 0.3])
@pytest.mark.parametrize("count", [2, 5])
def test_defaults_find_the_rate_and_remove_most_errors(rate, count):
    truth = np.digitize(SHAPES, np.linspace(-2, 2, count + 1)[1:-1]).astype(np.uint8)
    result = mrfcli.denoise(flipped(truth, rate, count))
    assert result.spec["preset"] == ("binary" if count == 2 else "labels")
    assert result.spec["unary"]["rate"] == pytest.approx(rate, rel=0.15)
    assert (result.image != truth).mean() < rate / 4


@pytest.mark.parametrize(
    "values",
    [
        np.array([0, 1], np.uint8),
        np.array([0, 255], np.uint8),
        np.array([100, 4095], ">u2"),
        np.array([-3, 7], np.int16),
        np.array([0.25, 0.5], np.float32),
        np.array([[10, 20, 200], [250, 240, 0]], np.uint8),
    ],
)
def test_two_values_give_the_same_labels_however_they_are_stored(values):
    result = mrfcli.denoise(values[NOISY.astype(int)], channel_axis=-1 if values.ndim == 2 else None)
    assert result.image.dtype == values.dtype
    assert np.array_equal(result.image, values[mrfcli.denoise(NOISY).image.astype(int)])


def test_label_values_are_kept():
    values = np.array([0, 3, 7], np.uint8)
    result = mrfcli.denoise(values[flipped(np.digitize(SHAPES, [-0.5, 0.5]), 0.1, 3)])
    assert set(result.image.ravel()) == {0, 3, 7}


def through_jpeg(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=75)
    return np.asarray(Image.open(stream))


def test_two_values_are_found_under_jpeg_ringing():
    ringing = through_jpeg(NOISY * np.uint8(255))
    assert np.array_equal(mrfcli.denoise(ringing, lossy=True).image, mrfcli.denoise(NOISY).image * 255)
    assert np.array_equal(mrfcli.denoise(ringing, lossy=True, alpha=0).image, ringing)
    assert np.array_equal(
        mrfcli.denoise(ringing).image, mrfcli.denoise(NOISY).image * 255
    )  # since saved as PNG


@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize(("mark", "shade"), [(np.s_[60:90, 20:70], 225), (np.s_[70:72, 10:110], 190)])
def test_pale_marks_on_a_compressed_page_are_not_ringing(mark, shade, lossy):
    page = np.full((120, 120), 255, np.uint8)
    page[8:30, 8:112:6] = page[9:30, 9:112:6] = 0
    page[mark] = shade
    found = mrfcli.denoise(through_jpeg(page), lossy=lossy).image
    assert found[mark].mean() == pytest.approx(shade, abs=8)


RNG = np.random.default_rng(0)
TONES = {
    "soft-edged scan": through_jpeg(np.clip(128 + 500 * SHAPES, 0, 255).astype(np.uint8)),
    "sixteen levels": np.clip((SHAPES + 2) * 4, 0, 15).astype(np.uint8),
    "few photons": RNG.poisson(0.5 + PAGE).astype(np.uint8),
}


@pytest.mark.parametrize("name", TONES)
def test_tone_is_not_mistaken_for_labels(name):
    assert mrfcli.denoise(TONES[name], alpha=0, lossy=True).spec["preset"] == "grey"


def test_a_noisy_atlas_of_many_labels_is_not_mistaken_for_tone():
    atlas = (Y // 20 * 8 + X // 20).astype(np.uint8)
    result = mrfcli.denoise(flipped(atlas, 0.1, 48))
    assert (result.spec["preset"], result.spec["labels"]) == ("labels", 48)
    assert (result.image != atlas).mean() < 0.005


def test_thin_rules_and_small_dots_survive_light_speckle():
    page = np.ones((200, 200), bool)
    page[20::40, 10:190] = False
    page[(np.arange(200) % 40 < 2)[:, None] & (np.arange(200) % 20 // 2 == 5)] = False
    speckle = np.random.default_rng(0).random(page.shape) < 0.02
    cleaned = mrfcli.denoise(page & ~speckle).image
    assert not cleaned[~page].any()
    assert (~cleaned[page]).sum() < speckle.sum() / 10


def test_a_lone_speck_on_a_clean_page_goes():
    page = np.ones((300, 300), bool)
    page[40, 50] = False
    result = mrfcli.denoise(page, alpha=1.5)
    assert result.image.all()
    assert result.spec["unary"]["rate"] == 0.01


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (30, 40), (3, 4, 5)])
@pytest.mark.parametrize("value", [True, np.uint8(7), np.float32(0.5), np.nan])
def test_a_blank_page_comes_back_unchanged(shape, value):
    blank = np.full(shape, value)
    np.testing.assert_array_equal(mrfcli.denoise(blank).image, blank)


def test_an_empty_mask_changes_nothing():
    for image in (NOISY, NOISY * np.uint8(200), SHAPES):
        assert np.array_equal(mrfcli.denoise(image, mask=np.zeros(image.shape)).image, image)


@pytest.mark.parametrize("method", ["lbp", "graphcut", "gibbs", "mean-field", "anneal"])
def test_mask_and_keep_hold_whatever_alpha_is(method):
    inside, kept = X < 100, (Y > 50) & (Y < 60)
    result = mrfcli.denoise(NOISY, mask=inside, keep=kept, alpha=1e6, method=method)
    assert np.array_equal(result.image[~inside | kept], NOISY[~inside | kept])
    assert (result.image != NOISY).any()


def test_pixels_outside_the_mask_influence_nothing():
    inside = X < 100
    one, other = (mrfcli.denoise(np.where(inside, NOISY, fill), mask=inside).image for fill in (0, 9))
    assert np.array_equal(one[inside], other[inside])


def test_holes_and_nan_are_inpainted():
    stripes = (Y // 30 % 2).astype(np.float32)
    hole = (abs(X - 80) < 10) & (abs(Y - 45) < 8)
    damaged = np.where(hole, 0, stripes)
    damaged[100, 100] = np.nan
    result = mrfcli.denoise(damaged, observed=~hole)
    assert np.array_equal(result.image, stripes)
    assert result.details["non_finite_pixels"] == 1


def test_a_large_hole_is_filled_from_its_rim():
    page = np.ones((700, 700), bool)
    page[:20] = False
    observed = np.ones_like(page)
    observed[50:680, 20:680] = False
    assert np.array_equal(mrfcli.denoise(page & observed, observed=observed).image, page)


def test_volumes_are_smoothed_across_slices_by_their_spacing():
    volume = np.zeros((7, 20, 20), bool)
    volume[3] = True
    options = {"config": "textbook", "alpha": 0.6, "method": "graphcut"}
    assert not mrfcli.denoise(volume, **options).image.any()
    assert np.array_equal(mrfcli.denoise(volume, spacing=(5, 1, 1), **options).image, volume)


@pytest.mark.parametrize("options", [{}, {"method": "gibbs"}, {"settings": {"pairwise.kind": "linear"}}])
def test_the_resolved_spec_repeats_the_run(options):
    noisy = flipped(np.digitize(SHAPES, [-0.5, 0.5]), 0.2, 3) * 10
    first = mrfcli.denoise(noisy, **options)
    again = mrfcli.denoise(noisy, config=first.spec)
    assert np.array_equal(first.image, again.image)
    assert (first.energy, first.spec) == (again.energy, again.spec)


def test_textbook_energy_counts_changes_and_boundaries():
    result = mrfcli.denoise(NOISY, config="textbook", alpha=0.75, probabilities=True)
    boundary = np.diff(result.image, axis=0).sum() + np.diff(result.image, axis=1).sum()
    assert result.energy == (result.image != NOISY).sum() + 0.75 * boundary
    assert result.probabilities.shape == (*NOISY.shape, 2)


def test_the_binary_preset_reduces_tone_to_two_values():
    noisy = (
        (60 + 120 * PAGE + np.random.default_rng(0).normal(0, 20, PAGE.shape)).clip(0, 255).astype(np.uint8)
    )
    result = mrfcli.denoise(noisy, config="binary")
    assert np.unique(result.image) == pytest.approx([60, 180], abs=2)
    assert ((result.image > 120) != PAGE).mean() < 0.003
