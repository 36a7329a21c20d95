import numpy as np
import pytest

import mrfcli
from mrfcli.errors import InputError, UsageError
from mrfcli.tasks.noise import add_noise
from mrfcli.terms.noise import estimate_sigma

RAMP = np.add.outer(np.linspace(20, 120, 200), np.linspace(0, 100, 300))


def test_flips_keep_the_values_and_hit_the_rate():
    clean = np.array([0, 3, 7], np.uint8)[np.arange(90_000).reshape(300, 300) % 3]
    noisy = add_noise(clean, flip=0.2)
    assert set(noisy.ravel()) == {0, 3, 7}
    assert (noisy != clean).mean() == pytest.approx(0.2, abs=0.005)
    assert (add_noise(clean, flip=0.2) == noisy).all()
    assert (add_noise(clean, flip=0.2, seed=1) != noisy).any()


def test_numeric_noise_has_the_stated_moments():
    flat = np.full((300, 300), 1000, np.uint16)
    assert add_noise(flat, gaussian=30).std() == pytest.approx(30, rel=0.01)
    assert add_noise(flat, poisson=4, gaussian=30).var() == pytest.approx(4900, rel=0.02)
    speckled = add_noise(flat, impulse=0.2)
    assert [(speckled == value).mean() for value in (0, 65535)] == pytest.approx([0.1, 0.1], abs=0.005)


def test_noise_clips_and_spares_what_is_masked_or_nan():
    assert add_noise(np.full((50, 50), 250, np.uint8), gaussian=10).min() > 200
    image, mask = RAMP.copy(), RAMP > 100
    image[-1, -1] = np.nan
    noisy = add_noise(image, poisson=1, impulse=0.5, mask=mask)
    assert (noisy[~mask] == image[~mask]).all() and np.isnan(noisy).sum() == 1


def test_meaningless_noise_is_refused():
    with pytest.raises(UsageError, match="flip"):
        add_noise(RAMP, flip=1.5)
    with pytest.raises(InputError, match="impulse"):
        add_noise(RAMP, flip=0.1)
    with pytest.raises(InputError, match="poisson"):
        add_noise(-RAMP, poisson=1)


@pytest.mark.parametrize("sigma", [3, 25, 50])
def test_sigma_is_found_through_texture_and_clipping(sigma):
    clean = RAMP.copy()
    clean[:, :150] += 40 * np.sin(np.arange(150) * 1.3)
    noisy = add_noise(np.clip(clean, 0, 255).astype(np.uint8), gaussian=sigma)[..., None]
    assert estimate_sigma(noisy)[0] == pytest.approx(sigma, rel=0.05)


def test_a_flat_background_neither_hides_noise_nor_makes_it():
    phantom = np.zeros((20, 20, 20, 1))
    phantom[3:17, 3:17, 3:17] = np.repeat([300, 600, 900], 5)[:14, None, None, None]
    assert estimate_sigma(phantom)[0] < 1e-6
    noisy = add_noise(phantom, gaussian=40, mask=phantom[..., 0], channel_axis=-1)
    assert estimate_sigma(noisy)[0] == pytest.approx(40, rel=0.1)


def test_sigma_is_found_between_missing_pixels():
    noisy = add_noise(RAMP, gaussian=10)
    usable = np.random.default_rng(0).random(RAMP.shape) > 0.3
    noisy[~usable] = np.nan
    assert estimate_sigma(noisy[..., None], usable)[0] == pytest.approx(10, rel=0.06)


def test_poisson_gain_and_offset_are_found():
    fit = mrfcli.denoise(add_noise(RAMP, poisson=3) + 100, config="grey").spec["unary"]
    assert fit == {"kind": "poisson", "gain": pytest.approx(3, rel=0.2), "offset": pytest.approx(100, abs=25)}
