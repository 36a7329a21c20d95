"""The field of experts and the noise covariance against their formulas, written in double precision."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from mrfcli.estimation import weights
from mrfcli.experts.clipping import remove_clipping_bias
from mrfcli.experts.descent import Descent
from mrfcli.experts.prior import ConditionedPrior, load_prior
from mrfcli.model.bands import (
    BAND_FRACTIONS,
    compute_neighbor_correlation,
    filter_bands,
    make_band_windows,
    make_dct_matrix,
)
from mrfcli.tasks.noise import add_noise

EVERYTHING = np.s_[0:10_000, 0:10_000]
CASES = [
    ("photo", "gray", (1, 16, 16)),
    ("photo", "color", (3, 48, 112)),
    ("photo-fast", "gray", (1, 160, 96)),
    ("photo-fast", "stack", (4, 32, 208)),
    ("photo-fast", "stack", (2, 80, 16)),
]


def correlate(planes, kernels, stride=1):
    windows = sliding_window_view(planes, kernels.shape[2:], axis=(1, 2))[:, ::stride, ::stride]
    return np.tensordot(kernels, windows, ((1, 2, 3), (0, 3, 4)))


def average_blocks(planes):
    return planes.reshape(len(planes), planes.shape[1] // 2, 2, -1, 2).mean(axis=(2, 4))


def compute_reference_energy(name, mode, image, variances, sigma):
    stored = {key: array.astype(float) for key, array in weights.load_weights(name).items()}
    inputs = np.append(
        np.log(np.pad(variances, [(0, 4 - len(image)), (0, 0)], constant_values=1)) / 4,
        weights.make_mode_flags(mode, len(image)),
    )
    embedding = stored["embedding"] @ inputs + stored["embedding_bias"]
    embedding /= 1 + np.exp(-embedding)
    energy, features, sigma = 0.0, None, sigma[None].astype(float)
    for level in range(4):
        filters = stored[f"{mode}_filters_{level}"][:, : len(image)]
        filters = filters - filters.mean(axis=(2, 3), keepdims=True)
        noise = (stored[f"{mode}_band_energy_{level}"][:, : len(image)] * variances).sum(axis=(1, 2)) + 0.03
        sigma = average_blocks(sigma)
        responses = correlate(np.pad(image, [(0, 0), (2, 2), (2, 2)], "edge"), filters, 2) / sigma
        logs = np.log1p(np.tensordot(np.exp(stored[f"log_pooling_{level}"]) / noise, responses**2, 1))
        conditioning = stored[f"conditioning_{level}"] @ embedding + stored[f"conditioning_bias_{level}"]
        *biases, joint, single = conditioning[:-1].reshape(-1, len(logs))
        features = logs + (np.tensordot(stored[f"link_{level}"], average_blocks(features), 1) if level else 0)
        for layer, (mixing, bias) in enumerate(zip(stored[f"mixing_{level}"], biases)):
            activation = correlate(np.pad(features, [(0, 0), (1, 1), (1, 1)]), mixing) + bias[:, None, None]
            rectified = np.where(activation > 2, activation, np.maximum(activation + 2, 0) ** 2 / 8)
            features = rectified + (features if layer else 0)
        energy += np.exp(conditioning[-1]) * (
            single @ logs.sum(axis=(1, 2)) + joint @ features.sum(axis=(1, 2))
        )
        image, variances = 2 * average_blocks(image), np.hstack([variances[:, 3:], variances[:, -3:]])
    return energy / 2


def draw_case(shape, seed=0):
    rng = np.random.default_rng(seed)
    image = (rng.normal(size=shape) + 0.5 * rng.normal(size=shape).cumsum(axis=2)).astype(np.float32)
    return image, rng.uniform(0.4, 2, (shape[0], 12)), rng.uniform(0.7, 1.4, shape[1:]).astype(np.float32)


@pytest.mark.parametrize(("name", "mode", "shape"), CASES)
def test_energy_and_gradient_follow_the_formula(name, mode, shape):
    image, variances, sigma = draw_case(shape)
    prior = ConditionedPrior(load_prior(name), mode, variances, sigma)
    expected = compute_reference_energy(name, mode, image.astype(float), variances, sigma)
    assert prior.compute_energy(image, EVERYTHING) == pytest.approx(expected, abs=2e-4 * image.size)
    step = 1e-5 * draw_case(shape, seed=1)[0].astype(float)
    above, below = (
        compute_reference_energy(name, mode, image + sign * step, variances, sigma) for sign in (1, -1)
    )
    terms = prior.compute_gradient() * step
    assert terms.sum() == pytest.approx((above - below) / 2, abs=1e-5 * np.abs(terms).sum())


def test_a_constant_image_has_no_gradient():
    prior = ConditionedPrior(load_prior("photo"), "gray", np.ones((1, 12)), np.ones((16, 32), np.float32))
    prior.compute_energy(np.full((1, 16, 32), 3, np.float32), EVERYTHING)
    assert np.abs(prior.compute_gradient()).max() < 1e-4


@pytest.mark.parametrize("size", [1, 5, 16, 40])
def test_band_filter_is_diagonal_in_the_dct(size):
    [plane], [gains], _ = draw_case((1, size, size))
    dct, response = make_dct_matrix(size), np.tensordot(gains, make_band_windows(size), 1)
    assert filter_bands(plane, gains) == pytest.approx(
        dct.T @ (dct @ plane @ dct.T * response) @ dct, abs=1e-4
    )


def test_band_fractions_and_correlation_match_simulated_noise():
    noise = add_noise(np.zeros((256, 256)), gaussian=1, correlation=0.6)
    dct, windows = make_dct_matrix(256), make_band_windows(256)
    powers = np.tensordot(windows, (dct @ noise @ dct.T) ** 2, 2) / windows.sum(axis=(1, 2))
    assert powers @ BAND_FRACTIONS == pytest.approx(noise.var(), rel=0.01)
    assert compute_neighbor_correlation(powers) == pytest.approx(0.6, abs=0.02)


def test_logged_energy_has_the_inverse_covariance_as_its_data_term():
    noisy, variances, sigma = draw_case((1, 32, 32))
    descent = Descent(load_prior("photo-fast"), "gray", noisy, variances, sigma, EVERYTHING)
    energy, dct = descent.step().energy, make_dct_matrix(32)
    coefficients = dct @ (descent.change[0] / sigma) @ dct.T
    data_term = (coefficients**2 / np.tensordot(variances[0], make_band_windows(32), 1)).sum() / 2
    image = (noisy + descent.change).astype(float)
    prior_term = compute_reference_energy("photo-fast", "gray", image, descent.variances, descent.sigma)
    assert energy == pytest.approx(data_term + prior_term, abs=0.2)


def test_weights_are_small():
    assert 0 < sum(path.stat().st_size for path in Path(weights.__file__).parent.glob("*.npz")) < 5_000_000


@pytest.mark.parametrize("level", [2, 15, 128, 245])
def test_clipping_leaves_no_bias(level):
    mean = np.random.default_rng(0).normal(level, 25, 200_000).clip(0, 255).mean(keepdims=True)
    remove_clipping_bias(mean, (0, 255), 25)
    assert mean[0] == pytest.approx(level, abs=0.3)
