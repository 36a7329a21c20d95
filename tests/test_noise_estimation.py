"""The noise profile: estimated from an image, learned from pairs, saved, and applied to other images."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mrfcli
from mrfcli.errors import InputError, UsageError
from mrfcli.tasks.learn import Example, learn
from mrfcli.tasks.noise import add_noise

Y, X = np.indices((160, 200))
SCENE = 120 + 50 * np.sin(X / 17) * np.cos(Y / 23) + 40 * (np.hypot(X - 90, Y - 70) < 45)
COLOR = np.dstack([SCENE, 0.8 * SCENE + X / 5, 0.7 * SCENE + Y / 4]).astype(np.uint8)
PHOTO = np.array(Image.open(Path(__file__).parents[1] / "sample_images/clean/photo.png"))


def denoise(image, **options):
    return mrfcli.denoise(image, **{"config": "photo-fast"} | options)


def compute_rms(found, expected):
    return np.sqrt(np.mean((found.astype(float) - expected) ** 2))


@pytest.mark.parametrize("clean", [SCENE.astype(np.uint8), COLOR, PHOTO], ids=["gray", "color", "photograph"])
@pytest.mark.parametrize("sigma", [10, 25])
def test_uniform_white_noise_gets_one_sigma(clean, sigma):
    noisy = np.random.default_rng(sigma).normal(clean, sigma)
    assert denoise(noisy).spec["unary"] == {"kind": "gaussian", "sigma": pytest.approx(sigma, rel=0.08)}


@pytest.mark.parametrize("correlation", [0.3, 0.6])
@pytest.mark.parametrize("config", ["photo", "photo-fast", "grey"])
def test_correlated_noise_is_measured_and_removed(correlation, config):
    noisy = add_noise(SCENE, gaussian=12, correlation=correlation)
    result = denoise(noisy, config=config)
    # The coarsest part of such noise cannot be told from the scene, so the estimate errs on the low side.
    assert 0.6 * 12 < result.spec["unary"]["sigma"] < 1.1 * 12
    assert result.details["noise"]["neighbor_correlation"] == pytest.approx(correlation, abs=0.17)
    assert compute_rms(result.image, SCENE) < 12 / (1.4 if config == "grey" else 1.75)
    assert np.array_equal(denoise(noisy, config=result.spec).image, result.image)


@pytest.mark.parametrize("quality", [None, 90, 75])
def test_camera_noise_is_removed_without_a_color_cast(quality):
    noisy = add_noise(COLOR, camera=10, channel_axis=-1)
    if quality:
        Image.fromarray(noisy).save(file := io.BytesIO(), "JPEG", quality=quality)
        noisy = np.array(Image.open(file))
    restored = denoise(noisy, config="photo").image
    assert compute_rms(restored, COLOR) < compute_rms(noisy, COLOR) / 2
    assert restored.mean(axis=(0, 1)) == pytest.approx(noisy.mean(axis=(0, 1)), abs=0.5)


def test_noise_that_varies_with_position_is_followed():
    sigma = 5 + 20 * X / 200
    noisy = np.random.default_rng(0).normal(SCENE, sigma)
    result = denoise(noisy)
    position = np.array(result.spec["unary"]["shapes"][0]["position"])
    assert 2 < position[:, -1].mean() / position[:, 0].mean() < 6
    uniform = denoise(noisy, settings={"unary.kind": "gaussian"})
    assert compute_rms(result.image, SCENE) < 0.8 * compute_rms(uniform.image, SCENE)


def draw_photon_image(gain=20, read_sigma=30, black=500):
    clean = gain * 60 * np.maximum(SCENE / 100 - 0.9, 0) ** 2
    rng = np.random.default_rng(0)
    return black + clean, black + rng.normal(gain * rng.poisson(clean / gain), read_sigma)


@pytest.mark.parametrize("config", ["photo-fast", "grey"])
def test_photon_gain_is_found_under_read_noise(config):
    _, noisy = draw_photon_image()
    unary = denoise(noisy, config=config, settings={"unary.kind": "poisson"}).spec["unary"]
    assert unary["gain"] == pytest.approx(20, rel=0.2)
    assert unary["offset"] == pytest.approx(500 - 30**2 / 20, abs=25)


@pytest.mark.parametrize("config", ["photo-fast", "grey"])
@pytest.mark.parametrize("offset", [455, 500])
def test_a_calibration_above_the_darkest_pixel_is_accepted(config, offset):
    clean, noisy = draw_photon_image()
    result = denoise(
        noisy, config=config, settings={"unary": {"kind": "poisson", "gain": 20, "offset": offset}}
    )
    assert noisy.min() < offset and compute_rms(result.image, clean) < compute_rms(noisy, clean) / 2.2


@pytest.mark.parametrize("fill", [0, 128, 255])
def test_a_margin_influences_no_estimate(fill):
    noisy = add_noise(SCENE.astype(np.uint8), gaussian=10, correlation=0.5)
    framed = denoise(np.pad(noisy, [(100, 60), (37, 90)], constant_values=fill))
    assert framed.spec["unary"]["sigma"] == pytest.approx(denoise(noisy).spec["unary"]["sigma"], rel=0.07)
    assert np.abs(framed.image[:80].astype(int) - fill).max() == 0


def test_scattered_missing_pixels_keep_the_profile():
    noisy = add_noise(SCENE, gaussian=12, correlation=0.6)
    noisy[np.random.default_rng(0).random(noisy.shape) < 0.02] = np.nan
    assert compute_rms(denoise(noisy).image, SCENE) < 12 / 1.8


def test_a_blank_channel_with_a_missing_pixel_has_no_noise():
    image = np.dstack([add_noise(SCENE, gaussian=10), 0 * SCENE])
    image[0, 3] = np.nan
    assert not denoise(image, channel_axis=-1).image[..., 1].any()


def test_a_saved_profile_applies_unchanged_to_another_image(mrf, tmp_path):
    for name, clean in (("a", COLOR), ("b", COLOR[::-1, :150])):
        Image.fromarray(add_noise(clean, camera=10, channel_axis=-1)).save(tmp_path / f"{name}.png")
    [first] = mrf("denoise", tmp_path / "a.png", "--save-spec", tmp_path / "camera.yaml", "--json").summaries
    [second] = mrf("denoise", tmp_path / "b.png", "--config", tmp_path / "camera.yaml", "--json").summaries
    assert first["spec"]["unary"]["kind"] == "profile" and second["spec"] == first["spec"]
    assert compute_rms(np.array(Image.open(second["output"])), COLOR[::-1, :150]) < 5
    with pytest.raises(InputError, match="describes 3 channels, but the image has 1"):
        denoise(SCENE, config=first["spec"])


def test_learn_measures_a_profile_from_pairs():
    cleans = [SCENE[..., None], SCENE.T[..., None]]
    examples = [
        Example(clean, add_noise(clean, gaussian=8, correlation=0.5, channel_axis=-1)) for clean in cleans
    ]
    spec = learn(examples, config="photo-fast", tune=False).spec
    assert spec["unary"]["sigma"] == pytest.approx(8, rel=0.05)
    result = denoise(add_noise(SCENE, gaussian=8, correlation=0.5, seed=1), config=spec)
    assert result.details["noise"]["neighbor_correlation"] == pytest.approx(0.5, abs=0.15)
    assert compute_rms(result.image, SCENE) < 8 / 2.2


def test_alpha_uses_the_same_estimate_and_the_summary_says_so(mrf, tmp_path):
    noisy = add_noise(COLOR, camera=10, channel_axis=-1)
    Image.fromarray(noisy).save(tmp_path / "in.png")
    [summary] = mrf("denoise", tmp_path / "in.png", "--alpha", 1.5, "--json").summaries
    assert summary["spec"]["unary"] == denoise(noisy).spec["unary"]
    assert summary["estimated_alpha"] == denoise(noisy, config="grey").alpha
    assert compute_rms(np.array(Image.open(summary["output"])), COLOR) < 10 / 1.8
    line = mrf("denoise", tmp_path / "in.png", "--alpha", 1.5).stderr
    assert f"--alpha selected the pairwise model (estimated alpha {summary['estimated_alpha']:g})" in line
    assert "neighbor correlation 0." in line


@pytest.mark.parametrize(
    "shape",
    [
        {"spectrum": [[1] * 11]},
        {"spectrum": [[1] * 12] * 2},
        {"spectrum": [[0] * 12]},
        {"spectrum": [[1] * 12], "brightness": [5, 1], "factors": [1, 1]},
        {"spectrum": [[1] * 12], "position": [[1, 1], [1]]},
        {"spectrum": [[1] * 12], "gain": 2},
    ],
)
def test_a_malformed_shape_is_refused(shape):
    with pytest.raises(UsageError, match=r"unary\.shapes"):
        denoise(SCENE, settings={"unary": {"kind": "profile", "sigma": 5, "shapes": [shape]}})


@pytest.mark.parametrize("correlation", [0.2, 0.9])
def test_added_noise_has_the_requested_correlation(correlation):
    noise = add_noise(np.zeros((500, 400)), gaussian=3, correlation=correlation)
    assert noise.std() == pytest.approx(3, rel=0.05)
    for lines in (noise, noise.T):
        assert (lines[1:] * lines[:-1]).mean() / noise.var() == pytest.approx(correlation, abs=0.02)


def test_added_camera_noise_is_correlated_and_depends_on_brightness():
    clean = np.broadcast_to(np.where(X < 100, 40, 200)[..., None], (*X.shape, 3)).astype(np.uint8)
    noise = add_noise(clean, camera=6, channel_axis=-1) - clean.astype(float)
    assert noise.std() == pytest.approx(6, rel=0.02) and noise[:, :100].std() > 1.2 * noise[:, 100:].std()
    assert (noise[1:] * noise[:-1]).mean() / noise.var() > 0.4
