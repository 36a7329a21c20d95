"""Runs each script in examples/, and checks what it computed against a known answer."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from mrfcli import graphs

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(request, monkeypatch, tmp_path):
    """The variables of the script that the test is named after, once it has drawn its picture."""
    name = request.node.name.removeprefix("test_")
    monkeypatch.chdir(tmp_path)
    variables = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    with Image.open(f"{name}.png") as picture:
        assert np.asarray(picture).std() > 10
    return SimpleNamespace(**variables)


def test_no_example_is_left_out():
    assert {f"test_{script.stem}" for script in EXAMPLES.glob("*.py")} <= globals().keys()


def test_denoising_exercise(example):
    for alpha, image in ((0, example.noisy), (0.4, example.clean), (3, np.zeros((10, 10)))):
        assert (example.exact[alpha].labels == image.ravel()).all()
    assert example.exact[0.4].energy == pytest.approx(7 + 0.4 * 32)  # the flips, and the outline
    for alpha in (0, 0.4):
        assert (example.loopy[alpha].labels == example.exact[alpha].labels).all()


def test_explaining_away(example):
    dark, pale = 0.3 * (0.8 * 0.8 + 0.2 * 1), 0.7 * (0.8 * 0.05 + 0.2 * 0.9)
    assert example.dark_surface == pytest.approx([0.3, 0.3, dark / (dark + pale), 0.3 / (0.3 + 0.7 * 0.9)])


def test_gaussian_mixture(example):
    np.testing.assert_allclose(example.fitted_shares, example.shares, atol=0.02)
    np.testing.assert_allclose(example.fitted_means, example.means, atol=0.08)
    np.testing.assert_allclose(example.fitted_spreads, example.spreads, rtol=0.08)


def test_hidden_markov(example):
    seen = {f"throw{step}": throw for step, throw in enumerate(example.throws)}
    answer = graphs.marginals(example.network, seen)
    np.testing.assert_allclose(example.smoothed.probabilities.ravel(), answer.probabilities[:800])
    assert example.filtered.log_likelihood == pytest.approx(answer.log_z)
    assert example.decoded.log_probability == pytest.approx(
        -graphs.most_probable(example.network, seen).energy
    )
    assert (example.decoded.states == example.dice).mean() > 0.8


def test_gaussian_walk(example):
    np.testing.assert_allclose(np.cov(example.long.draws.T), example.covariance, atol=0.08)
    assert 25 < (~example.short.accepted).sum() < 70


def agree(draws, grid, density):
    spread = np.sqrt(np.cov(grid.T, aweights=density, bias=True).diagonal())
    np.testing.assert_allclose((draws.mean(axis=0) - np.average(grid, 0, density)) / spread, 0, atol=0.07)
    np.testing.assert_allclose(draws.std(axis=0), spread, rtol=0.06)


def test_robot_rejection(example):
    agree(example.result.draws, example.grid, example.density)
    assert example.result.log_z == pytest.approx(np.log(example.density.mean()), abs=0.04)


def test_robot_metropolis(example):
    agree(example.walk.draws, example.grid, example.density)


def test_texture_points(example):
    alone, together = (
        (result.labels != example.truth).mean() for result in (example.alone, example.together)
    )
    assert together < 0.1 and together < alone / 2
