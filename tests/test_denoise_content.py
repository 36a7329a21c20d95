"""`denoise` on content that resembles noise or tone: fine detail, dithers and instance ids."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import mrfcli
from mrfcli.fitting.dots import has_dotted_line
from mrfcli.fitting.rehearsal import AlphaSearch

Y, X = np.indices((256, 384))
PICTURE = (128 + 70 * np.sin(X / 40) * np.cos(Y / 30) + 50 * (np.hypot(X - 200, Y - 120) < 60)).astype(
    np.uint8
)
DOTS = (Y % 32 >= 30) & (X % 8 < 2) & (X > 130)


def add_flips(labels, rate, label_count=2, seed=0):
    rng = np.random.default_rng(seed)
    other_labels = (labels + rng.integers(1, label_count, labels.shape)) % label_count
    return np.where(rng.random(labels.shape) < rate, other_labels, labels).astype(labels.dtype)


def render_text(size):
    page = Image.new("L", X.shape[::-1])
    for top in range(4, len(X), size * 3 // 2):
        ImageDraw.Draw(page).text((4, top), "the quick brown fox " * 6, 255, ImageFont.load_default(size))
    return np.array(page) > 127


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rate", [0.05, 0.06, 0.07])
@pytest.mark.parametrize("detail", [DOTS, DOTS & (Y // 64 == 1), (Y % 32 == 30) & (X > 130)])
def test_dots_and_rules_survive_moderate_speckle(detail, rate, seed):
    page = (render_text(28) & (X < 120)) | detail
    restored = mrfcli.denoise(add_flips(page, rate, seed=seed)).image
    assert restored[detail].mean() > 0.6
    assert (restored != page).mean() < rate / 4


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("top_row", [255, 500])
def test_one_dotted_line_on_a_dense_page_survives(top_row, is_transposed):
    page = np.tile(render_text(30), (3, 2))
    page[top_row - 10 : top_row + 10] = False
    dots = np.zeros_like(page)
    dots[top_row : top_row + 2, 400:] = np.arange(368) % 10 < 2
    page, dots = (page.T, dots.T) if is_transposed else (page, dots)
    assert mrfcli.denoise(add_flips(page | dots, 0.06)).image[dots].mean() > 0.6


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (50, 2), (257, 9), (1024, 1536)])
def test_speckle_on_text_is_not_a_dotted_line(shape):
    page = np.tile(render_text(30), (4, 4))[: shape[0], : shape[1]]
    assert not has_dotted_line(add_flips(page, 0.085), None)


def test_invalid_pixels_are_not_a_dotted_line():
    assert has_dotted_line(DOTS, X > 200) and not has_dotted_line(DOTS, X < 130)


@pytest.mark.parametrize("rate", [0.06, 0.1])
@pytest.mark.parametrize("font_size", [11, 40])
def test_estimated_alpha_is_near_the_best_for_any_print_size(font_size, rate):
    page = render_text(font_size)
    noisy = add_flips(page, rate)
    alphas = np.log(1 / rate - 1) * np.array([0.2, 0.29, 0.35, 0.44, 0.55, 0.7])
    options = [{"alpha": alpha, "settings": {"unary.rate": rate}} for alpha in alphas.tolist()]
    min_errors = min((mrfcli.denoise(noisy, **each).image != page).sum() for each in options)
    assert (mrfcli.denoise(noisy).image != page).sum() <= 1.1 * min_errors


@pytest.mark.parametrize("label_count", [2, 5])
def test_error_estimate_matches_the_true_difference_in_errors(label_count):
    truth = ((X // 16 + Y // 16 + 2 * (Y % 16 == 5)) % label_count).astype(np.uint8)
    noisy = add_flips(truth, 0.1, label_count)

    def restore(labels, is_filtered):
        left, right = np.roll(labels, 1, axis=1), np.roll(labels, -1, axis=1)
        return np.where(left == right, left, labels) if is_filtered else labels

    search = AlphaSearch(restore, noisy, None, label_count, 0.1)
    expected = int((restore(noisy, 1) != truth).sum()) - int((noisy != truth).sum())
    assert (search._estimate_errors(1) - search._estimate_errors(0)).sum() == pytest.approx(expected, rel=0.1)


def dither_ordered(thresholds, level_count):
    ranks = thresholds.ravel().argsort().argsort().reshape(thresholds.shape)
    offsets = (ranks[Y % len(ranks), X % len(ranks)] + 0.5) / ranks.size
    return (np.floor(PICTURE / 255 * (level_count - 1) + offsets) * (255 // (level_count - 1))).astype(
        np.uint8
    )


def dither_by_diffusion(level_count):
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.linspace(0, 255, level_count).astype(int).repeat(3).tolist())
    return np.array(Image.fromarray(PICTURE).convert("RGB").quantize(palette=palette).convert("L"))


BAYER = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])
CLUSTERED = np.add.outer(np.cos((np.arange(8) + 0.3) * np.pi / 4), np.cos((np.arange(8) + 0.1) * np.pi / 4))
DITHERS = {
    **{f"diffused-{count}": dither_by_diffusion(count) for count in (2, 3, 4, 16)},
    **{f"bayer-{count}": dither_ordered(BAYER, count) for count in (2, 4, 16)},
    "clustered": dither_ordered(CLUSTERED, 2),
    "highlight": np.array(Image.fromarray(np.full(X.shape, 248, np.uint8)).convert("1")),
    "color": np.array(
        Image.fromarray(np.dstack([PICTURE, PICTURE[::-1], ~PICTURE])).convert("P").convert("RGB")
    ),
}


@pytest.mark.parametrize("name", DITHERS)
def test_a_clean_dither_is_unchanged(name):
    image = DITHERS[name]
    result = mrfcli.denoise(image, channel_axis=-1 if image.ndim == 3 else None)
    assert np.array_equal(result.image, image) and not result.warnings


def test_a_noisy_dither_is_not_made_worse():
    clean = DITHERS["bayer-2"] > 0
    result = mrfcli.denoise(add_flips(clean, 0.06))
    assert result.spec["unary"]["rate"] == pytest.approx(0.06, rel=0.25)
    assert (result.image != clean).mean() < 0.065


@pytest.mark.parametrize("rate", [0.003, 0.02])
def test_noise_on_a_periodic_pattern_is_removed(rate):
    board = (X // 8 + Y // 8) % 2 == 0
    assert (mrfcli.denoise(add_flips(board, rate)).image != board).mean() < rate / 2


@pytest.mark.parametrize(("rate", "warning_count"), [(0.25, 0), (0.47, 1)])
def test_a_flip_rate_near_one_half_gets_a_warning(mrf, rate, warning_count):
    Image.fromarray(add_flips(PICTURE > 128, rate)).save("page.png")
    (summary,) = mrf("denoise", "page.png", "--json").summaries
    assert sum("flip rate" in warning for warning in summary.get("warnings", [])) == warning_count


@pytest.mark.parametrize("has_background", [False, True])
def test_hundreds_of_instance_ids_are_restored_as_labels(has_background):
    y, x = np.indices((153, 153))
    ids = (1 + y // 9 * 17 + x // 9).astype(np.uint16)
    ids *= np.hypot(y % 9 - 4, x % 9 - 4) < (4.3 if has_background else 9)
    result = mrfcli.denoise(add_flips(ids, 0.03, 290))
    assert result.spec["preset"] == "labels"
    assert (result.image != ids).mean() < 0.008


def test_too_many_instance_ids_are_refused_and_not_blurred():
    ids = np.random.default_rng(0).permutation(1536).astype(np.uint16)[Y // 8 * 48 + X // 8]
    with pytest.raises(mrfcli.MrfError, match="at most 1024"):
        mrfcli.denoise(ids)


@pytest.mark.parametrize("photon_count", [0.03, 0.1, 0.5, 3, 300])
def test_dim_pictures_stay_continuous_tone(photon_count):
    counts = np.random.default_rng(0).poisson(PICTURE / 128 * photon_count).astype(np.uint16)
    assert mrfcli.denoise(counts, alpha=0).spec["preset"] == "grey"


def test_antialiased_graphics_stay_continuous_tone():
    y, x = np.indices((1024, 1024))
    shades = np.random.default_rng(0).integers(0, 65535, 72)[(y + x // 3) // 170 * 8 + (x + y // 5) // 170]
    image = shades.reshape(256, 4, 256, 4).mean(axis=(1, 3)).astype(np.uint16)
    assert mrfcli.denoise(image, alpha=0).spec["preset"] == "grey"
