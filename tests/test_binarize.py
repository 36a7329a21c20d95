"""`binarize` on pages that the tests draw and then spoil."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import mrfcli
from mrfcli.fitting.pages import filters, paper
from mrfcli.threads import thread_limit


def lettering(scale=1, lines=5):
    """Ink's coverage, from 0 to 1."""
    sheet = Image.new("L", (420 * scale, 260 * scale))
    text = "\n".join(
        ["Quickly, brown foxes jump", "over a dozen lazy dogs"][line % 2] for line in range(lines)
    )
    font = ImageFont.load_default(32 * scale)
    ImageDraw.Draw(sheet).text(
        (12 * scale, 20 * scale), text, 255, font, spacing=12 * scale, stroke_width=scale / 2
    )
    return np.array(sheet) / 255


def softened(coverage, radius):
    return np.array(Image.fromarray(np.uint8(255 * coverage)).filter(ImageFilter.GaussianBlur(radius))) / 255


def scanned(darkness, grain=3):
    noise = np.random.default_rng(0).normal(0, grain, darkness.shape)
    return np.clip(np.rint(220 * (1 - darkness) + noise), 0, 255).astype(np.uint8)


def spoiled(scale=1):
    """A page with a shadow, a stain and bleed-through, and its ink."""
    ink = lettering(scale)
    y, x = np.indices(ink.shape) / scale
    light = (0.4 + 0.6 * x / 420) * (1 - 0.4 * np.exp(-((x - 300) ** 2 + (y - 100) ** 2) / 50**2))
    bleed = softened(np.roll(ink[:, ::-1], 19 * scale, 0), 1.8 * scale)
    return scanned(1 - light * (1 - 0.7 * softened(ink, 0.5 * scale)) * (1 - 0.3 * bleed)), ink > 0.5


def f_measure(result, ink):
    return 2 * (~result.image & ink).sum() / ((~result.image).sum() + ink.sum())


@pytest.mark.parametrize("scale", [1, 3])
def test_beats_every_single_threshold_at_any_resolution(scale):
    page, ink = spoiled(scale)
    best = max(2 * ((page < t) & ink).sum() / ((page < t).sum() + ink.sum()) for t in range(10, 200, 10))
    assert f_measure(mrfcli.binarize(page), ink) > max(0.9, best + 0.02)


def test_depth_colour_order_threads_and_the_fitted_spec_give_the_same_page():
    page, _ = spoiled(2)
    with thread_limit(1):
        first = mrfcli.binarize(page)
    for same in (
        page * np.uint16(16),
        np.float32(page / 255),
        np.dstack([page] * 3),
        np.asfortranarray(page),
    ):
        with thread_limit(4):
            assert np.array_equal(mrfcli.binarize(same).image, first.image)
    assert "auto" not in first.spec["page"].values()
    assert np.array_equal(mrfcli.binarize(page, config=first.spec).image, first.image)


@pytest.mark.parametrize("value", [np.nan, np.inf, 30000])
def test_one_wild_pixel_does_not_spread(value):
    page = spoiled()[0].astype(np.float32)
    before = mrfcli.binarize(page).image
    page[5, 200] = value
    result = mrfcli.binarize(page)
    assert np.count_nonzero(result.image != before) <= 3
    assert result.details.get("non_finite_pixels", 0) == (not np.isfinite(value))


def test_a_missing_pixel_leaves_no_hole_in_a_stroke():
    darkness = 0.8 * lettering()
    darkness[240:250, 20:400] = 0.8
    page = scanned(darkness).astype(float)
    page[245, 100] = np.nan
    assert not mrfcli.binarize(page).image[240:250, 20:400].any()


@pytest.mark.parametrize("grain", [0, 1, 6, 20])
def test_a_blank_page_stays_blank(grain):
    assert mrfcli.binarize(scanned(np.tile(np.linspace(0.1, 0.5, 300), (300, 1)), grain)).image.all()


@pytest.mark.parametrize("page", [np.zeros((1, 1)), np.zeros((9, 9), np.uint8), np.full((4, 70), np.nan)])
def test_degenerate_pages_are_paper(page):
    assert mrfcli.binarize(page).image.all()


def test_one_word_on_a_large_grainy_page_is_found():
    ink = np.zeros((1700, 1700))
    ink[900:960, 1000:1130] = lettering()[10:70, :130]
    assert f_measure(mrfcli.binarize(scanned(0.5 * ink, 6)), ink > 0.5) > 0.9


def test_dots_rules_grey_text_and_black_boxes_are_kept():
    ink = lettering(lines=4)
    darkness = 0.9 * ink
    darkness[105:] *= 0.45
    solid = np.pad(np.zeros(ink.shape, bool), ((0, 140), (0, 0)))
    solid[230, 20:400] = solid[245:247, 50:52] = solid[270:370, 100:300] = True
    result = mrfcli.binarize(scanned(np.pad(darkness, ((0, 140), (0, 0))) + 0.9 * solid, 2))
    assert np.array_equal(~result.image[220:], solid[220:])
    assert (~result.image[105:220])[ink[105:220] > 0.6].mean() > 0.97


def test_a_scanners_black_margin_goes_unless_wanted():
    ink = np.pad(lettering(), 70)
    page = scanned(np.pad(0.7 * lettering(), 70, constant_values=0.93))
    assert f_measure(mrfcli.binarize(page), ink > 0.5) > 0.95
    assert not mrfcli.binarize(page, settings={"page.clear_margins": False}).image[:60].any()


def test_a_negative_comes_out_as_black_on_white():
    result = mrfcli.binarize(255 - scanned(0.8 * lettering()))
    assert result.spec["page"]["ink"] == "light"
    assert f_measure(result, lettering() > 0.5) > 0.95


def test_a_two_valued_page_is_unchanged():
    white = np.random.default_rng(0).random((40, 50)) > 0.2
    for page in (white, white * np.uint8(255), np.where(white[..., None], (250, 240, 200), (0, 0, 90))):
        assert np.array_equal(mrfcli.binarize(page).image, white)


def test_outside_a_mask_is_paper():
    page, ink = spoiled()
    mask = np.indices(page.shape)[1] > 200
    result = mrfcli.binarize(page, mask=mask)
    assert result.image[~mask].all()
    assert f_measure(result, ink & mask) > 0.9


def test_strips_and_tiles_change_next_to_nothing(monkeypatch):
    page, _ = spoiled(2)
    whole = mrfcli.binarize(page)
    monkeypatch.setattr(paper, "_STRIP_PIXELS", 1)
    tiled = mrfcli.binarize(page, settings={"inference.max_memory": 16})
    assert tiled.details["tiles"] > 1
    assert np.mean(tiled.image != whole.image) < 1e-4
    assert tiled.energy == pytest.approx(whole.energy, rel=1e-3)


def test_filters_match_their_definitions():
    image = np.random.default_rng(0).random((9, 11), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 3, "edge"), (7, 7))
    bell = np.exp(-0.5 * np.arange(-3, 4) ** 2)
    assert np.array_equal(filters.dilated(image, 3), windows.max(axis=(2, 3)))
    assert np.allclose(filters.blurred(image, 1), windows @ bell @ bell / bell.sum() ** 2, atol=1e-6)
    groups = np.array([[1, 0, 0, 3], [0, 5, 0, 2], [0, 0, 0, 0], [4, 0, 0, 0]], np.uint8)
    assert filters.spread_peaks(groups).tolist() == [[5, 0, 0, 3], [0, 5, 0, 3], [0, 0, 0, 0], [4, 0, 0, 0]]


def test_the_command_writes_one_bit_with_the_scans_resolution(mrf, tmp_path):
    page, ink = spoiled()
    Image.fromarray(page).convert("RGB").save(tmp_path / "letter.jpg", quality=90, dpi=(300, 300))
    assert mrf("binarize", "letter.jpg").status == 0
    written = Image.open(tmp_path / "letter.binarized.png")
    assert (written.mode, round(written.info["dpi"][0])) == ("1", 300)
    assert np.mean(np.array(written) == ink) < 0.03


def test_every_page_of_a_deep_tiff_is_done(mrf, tmp_path):
    page, _ = spoiled()
    with tifffile.TiffWriter(tmp_path / "book.tif") as book:
        book.write(page * np.uint16(257), metadata=None)
        book.write(np.full((30, 40), 50000, np.uint16), metadata=None)
    assert mrf("binarize", "book.tif").status == 0
    with Image.open(tmp_path / "book.binarized.tif") as written:
        assert (written.n_frames, written.mode) == (2, "1")
        assert np.array_equal(written, mrfcli.binarize(page).image)


def test_a_volume_and_a_foreign_preset_are_refused():
    with pytest.raises(mrfcli.MrfError, match="segment"):
        mrfcli.binarize(np.zeros((8, 8, 8)))
    with pytest.raises(mrfcli.MrfError, match="sections"):
        mrfcli.binarize(np.zeros((8, 8)), config="binary")
