"""The photo preset through the Python API and the command."""

import numpy as np
import pytest
from PIL import Image

from mrfcli import denoise
from mrfcli.errors import InputError, UsageError
from mrfcli.threads import thread_limit

SIGMA_20 = {"unary.sigma": 20}


def picture(height=96, width=120):
    """A ramp, a disc and a patch of stripes, between 40 and 215."""
    y, x = np.mgrid[:height, :width]
    clean = 70 + 60 * x / width + 80 * (np.hypot(y - height / 3, x - width / 3) < height / 4)
    return clean + 30 * np.sin(0.8 * x + 0.4 * y) * ((y > 0.6 * height) & (x > 0.4 * width))


def coloured():
    return picture()[..., None] * [1, 0.9, 0.7] + [0, 10, 20]


def as_bytes(values):
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def noisy(clean, sigma=20, seed=0):
    return as_bytes(np.random.default_rng(seed).normal(clean, sigma))


def error(found, clean):
    return np.sqrt(np.mean((found.astype(float) - clean) ** 2))


@pytest.mark.parametrize("sigma", [5, 25, 75])
def test_it_is_the_default_and_beats_the_pairwise_model(sigma):
    seen = noisy(picture(), sigma)
    result = denoise(seen)
    assert result.spec["preset"] == "photo" and result.image.dtype == np.uint8
    assert result.spec["unary"]["sigma"] == pytest.approx(sigma, rel=0.1)
    assert error(result.image, picture()) < 0.85 * error(denoise(seen, config="grey").image, picture())


def test_the_energy_falls_and_the_spec_repeats_the_run():
    seen = noisy(picture())
    result = denoise(seen)
    energies = [row["energy"] for row in result.log]
    assert energies[0] > energies[-1] == result.energy
    assert np.array_equal(denoise(seen, config=result.spec).image, result.image)
    assert denoise(seen, iterations=2).stop == "iteration limit"
    assert denoise(seen, iterations=50).iterations == 3


@pytest.mark.parametrize("config", ["photo", "photo-fast"])
def test_strength_runs_from_nothing_to_smooth(config):
    seen = noisy(picture())
    images = [denoise(seen, config=config, settings={"photo.strength": s}).image for s in (0, 0.5, 1, 3)]
    roughness = [np.abs(np.diff(image.astype(int))).mean() for image in images]
    assert np.array_equal(images[0], seen) and roughness == sorted(set(roughness), reverse=True)


def test_brightness_and_color_have_separate_strengths():
    seen = noisy(coloured())
    for key, basis in (("luma", [1, 1, 1]), ("chroma", [1, 0, -1])):
        result = denoise(seen, settings=SIGMA_20 | {f"photo.{key}_strength": 0})
        change = result.image - seen.astype(float)
        assert (change @ basis).std() < 1 and change.std() > 7


def test_colour_channels_help_each_other():
    seen = noisy(coloured())
    apart = np.stack([denoise(seen[..., channel]).image for channel in range(3)], axis=-1)
    together = denoise(seen, channel_axis=-1).image
    assert error(together, coloured()) < 0.9 * error(apart, coloured())
    assert np.array_equal(
        denoise(np.moveaxis(seen, -1, 0), channel_axis=0).image, np.moveaxis(together, -1, 0)
    )


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_unrelated_channels_do_not_bleed(channels):
    square = picture(96, 96)
    clean = np.stack([square, square.T[::-1], square[::-1, ::-1], square.T[:, ::-1]][:channels], axis=-1)
    seen = noisy(clean)
    found, alone = denoise(seen, channel_axis=-1).image[..., 1], denoise(seen[..., 1]).image
    assert error(found, clean[..., 1]) < 1.2 * error(alone, clean[..., 1])


def test_grey_saved_as_colour_is_grey():
    seen = noisy(picture())
    found = denoise(np.stack([seen] * 3, axis=-1), channel_axis=-1).image
    assert np.array_equal(found, np.stack([denoise(seen).image] * 3, axis=-1))


@pytest.mark.parametrize(
    ("dtype", "scale", "shift"),
    [
        (np.uint16, 16, 0),
        (np.int16, 100, -9000),
        (np.float32, 1 / 255, 0),
        (np.float64, 1e-9, 1),
        (float, 1e30, 0),
    ],
)
def test_units_do_not_matter(dtype, scale, shift):
    seen = noisy(picture())
    found = denoise((seen.astype(float) * scale + shift).astype(dtype)).image
    assert found.dtype == dtype
    assert np.abs((found.astype(float) - shift) / scale - denoise(seen).image).max() < 0.7


def test_threads_change_nothing_and_tiles_leave_no_seam():
    seen = noisy(picture(45, 700))
    with thread_limit(1):
        whole = denoise(seen)
    with thread_limit(3):
        threaded, tiled = denoise(seen), denoise(seen, settings={"inference.max_memory": 1})
    assert np.array_equal(threaded.image, whole.image) and threaded.energy == whole.energy
    # Sums are grouped differently in a tile, so a value that lies on a half can round the other way.
    differences = np.abs(tiled.image.astype(int) - whole.image)
    assert tiled.details["tiles"] == 3 and differences.max() <= 1 and differences.mean() < 1e-3
    assert tiled.energy == pytest.approx(whole.energy, rel=1e-4)


def test_a_clean_image_is_left_alone():
    clean = as_bytes(picture())
    assert error(denoise(clean, config="photo").image, clean) < 0.5
    assert denoise(clean, settings={"unary.sigma": 0.1}).stop == "nothing to change"
    assert (denoise(np.full((20, 30), 7.5), config="photo").image == 7.5).all()


def test_photon_noise_is_recognised():
    clean = (picture(160, 200) - 35) ** 2 / 20
    seen = (8 * np.random.default_rng(0).poisson(clean / 8)).astype(np.uint16)
    result = denoise(seen, config="photo", settings={"unary.kind": "poisson"})
    assert result.spec["unary"]["gain"] == pytest.approx(8, rel=0.15)
    uniform = denoise(seen, config="photo", settings={"unary.kind": "gaussian"})
    assert error(result.image, clean) < 0.8 * error(uniform.image, clean)
    assert result.image.mean() == pytest.approx(clean.mean(), rel=0.005)


def test_salt_and_pepper_is_removed():
    clean, draws = as_bytes(picture()), np.random.default_rng(0).random((96, 120))
    result = denoise(np.where(draws < 0.1, 0, np.where(draws > 0.9, 255, clean)).astype(np.uint8))
    assert result.spec["unary"]["kind"] == "impulse" and error(result.image, clean) < 3


def test_missing_pixels_are_filled_whatever_they_hold():
    seen, observed = noisy(picture(), 5).astype(np.float32), np.ones((96, 120), bool)
    observed[70:74, 60:110] = observed[5, 5] = False
    found = denoise(np.where(observed, seen, np.nan)).image
    assert np.array_equal(found, denoise(np.where(observed, seen, np.float32(1e30)), observed=observed).image)
    assert error(found[~observed], picture()[~observed]) < 10  # a smooth fill of these stripes gives about 20


def test_masked_and_kept_pixels_stay():
    seen, mask, keep = noisy(picture()), np.zeros((96, 120), bool), np.zeros((96, 120), bool)
    mask[10:80, 15:100], keep[30:40] = True, True
    found, free = denoise(seen, mask=mask, keep=keep).image, mask & ~keep
    assert np.array_equal(found[~free], seen[~free]) and error(found[free], picture()[free]) < 7
    assert np.array_equal(denoise(seen * mask, mask=mask, keep=keep).image[mask], found[mask])
    assert np.array_equal(denoise(seen, mask=mask & False, config="photo").image, seen)


def test_a_volume_is_cut_across_its_thick_slices():
    seen = noisy(np.stack([picture(24, 12)] * 16, axis=1))
    assert denoise(seen, spacing=(1, 5, 1), settings=SIGMA_20).details["slice_axis"] == 1


@pytest.mark.parametrize("config", ["photo", "photo-fast"])
@pytest.mark.parametrize(("depth", "is_color"), [(2, False), (4, False), (7, False), (4, True)])
def test_slices_help_each_other(config, depth, is_color):
    clean = np.stack([coloured() if is_color else picture()] * depth)
    seen, options = noisy(clean), {"config": config, "channel_axis": -1 if is_color else None}
    apart = np.stack([denoise(frame, **options).image for frame in seen])
    assert error(denoise(seen, **options).image, clean) < 0.92 * error(apart, clean)


def test_an_isotropic_volume_gives_the_same_bytes_on_any_thread_count():
    z, y, x = np.indices((20, 24, 28))
    clean = 100 + 60 * np.tanh(3 * (np.sin(x / 3) + np.sin(y / 4) + np.sin(z / 3)))
    results = []
    for thread_count in (1, 3):
        with thread_limit(thread_count):
            results.append(denoise(noisy(clean), settings=SIGMA_20))
    assert np.array_equal(results[0].image, results[1].image) and results[0].energy == results[1].energy
    assert error(results[0].image, clean) < 8


def test_a_slice_without_data_is_filled_from_its_neighbours():
    clean = np.stack([picture(40, 48)] * 5)
    seen = noisy(clean, 5).astype(float)
    seen[2] = np.nan
    assert error(denoise(seen).image[2], clean[2]) < 15


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (2, 3), (9, 7), (1, 1, 1), (3, 5, 4)])
def test_tiny_images_stay_in_range(shape):
    seen = np.random.default_rng(0).random(shape)
    found = denoise(seen, config="photo").image
    assert found.shape == shape and seen.min() <= found.min() and found.max() <= seen.max()


def test_what_it_cannot_do_is_refused():
    seen = noisy(picture(16, 16))
    for options in ({"method": "lbp"}, {"probabilities": True}, {"settings": {"unary.kind": "laplace"}}):
        with pytest.raises(UsageError, match="--config grey"):
            denoise(seen, config="photo", **options)
    with pytest.raises(InputError, match="no pixel is observed"):
        denoise(np.full((8, 8), np.nan), config="photo")


def test_the_command_writes_the_image_and_its_log(mrf, tmp_path):
    Image.fromarray(noisy(coloured())).save(tmp_path / "in.png")
    [summary] = mrf("denoise", tmp_path / "in.png", "--json").summaries
    assert error(np.asarray(Image.open(summary["output"])), coloured()) < 5
    assert len((tmp_path / "in.denoised.png.log.csv").read_text().splitlines()) == 1 + summary["iterations"]
