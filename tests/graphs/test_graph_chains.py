"""Hidden Markov chains, the Kalman filter, continuous samplers and points, against independent answers."""

import itertools
import math

import numpy as np
import pytest

from mrfcli import graphs
from mrfcli.errors import InputError


def path_probabilities(start, transition, likelihoods):
    joint = start * likelihoods[0]
    for row in likelihoods[1:]:
        joint = joint[..., None] * transition * row
    return joint


@pytest.mark.parametrize("seed", range(30))
def test_a_hidden_chain_equals_enumeration(seed):
    random, size = np.random.default_rng(seed), 1 + seed % 5
    transition = random.random((size, size)) * (random.random((size, size)) < 0.7) + 0.1 * np.eye(size)
    transition /= transition.sum(axis=1, keepdims=True)
    start, emission = random.dirichlet(np.ones(size)), random.dirichlet(np.ones(4), size)
    symbols = random.integers(-1, 4, 1 + seed % 6)
    likelihoods = np.where(symbols[:, None] < 0, 1, emission.T[symbols])
    joint = path_probabilities(start, transition, likelihoods)
    for chain, seen in (
        (graphs.HiddenMarkov(start, transition, emission), symbols),
        (graphs.HiddenMarkov(start, transition), np.log(likelihoods)),
    ):
        filtered, smoothed, best = chain.filter(seen), chain.smooth(seen), chain.viterbi(seen)
        assert smoothed.log_likelihood == pytest.approx(np.log(joint.sum()))
        assert best.log_probability == pytest.approx(np.log(joint.max()))
        assert joint[tuple(best.states)] == pytest.approx(joint.max())
        for step in range(len(symbols)):
            so_far = (
                path_probabilities(start, transition, likelihoods[: step + 1]).reshape(-1, size).sum(axis=0)
            )
            np.testing.assert_allclose(filtered.probabilities[step], so_far / so_far.sum())
            np.testing.assert_allclose(
                smoothed.probabilities[step], np.einsum(joint, range(joint.ndim), [step]) / joint.sum()
            )


def test_a_state_that_was_long_unlikely_can_return():
    chain = graphs.HiddenMarkov([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    np.testing.assert_allclose(
        chain.smooth([0] * 5000 + [1] * 5001).probabilities, [[0.1, 0.9]] * 10_001, rtol=1e-6
    )


def test_wrong_chains_and_observations_are_named():
    chain = graphs.HiddenMarkov([1, 0], np.eye(2), np.eye(2))
    for method in (chain.filter, chain.viterbi):
        with pytest.raises(InputError, match="step 2"):
            method([0, 0, 1])
    with pytest.raises(InputError, match="one is 2"):
        chain.smooth([0, 2])
    with pytest.raises(InputError, match=r"transition: the row \(1\) adds up to 0.5"):
        graphs.HiddenMarkov([1, 0], [[1, 0], [0.2, 0.3]])


@pytest.mark.parametrize("process_rank", [0, 1, 3])
def test_the_kalman_filter_equals_conditioning_the_whole_gaussian(process_rank):
    random, steps, n, m = np.random.default_rng(process_rank), 6, 3, 2
    move, see, mean = random.normal(size=(n, n)) / 2, random.normal(size=(m, n)), random.normal(size=n)
    roots = (random.normal(size=shape) for shape in ((n, process_rank), (m, m), (n, max(1, process_rank))))
    process, noise, first = (root @ root.T for root in roots)
    readings = random.normal(size=(steps, m))
    readings[2], readings[4, 0] = np.nan, np.nan
    mixing = np.block(
        [[np.linalg.matrix_power(move, abs(t - s)) * (s <= t) for s in range(steps)] for t in range(steps)]
    )
    shocks = np.kron(np.eye(steps), process)
    shocks[:n, :n] = first
    means, states = mixing[:, :n] @ mean, mixing @ shocks @ mixing.T

    def conditioned(last):
        used = np.isfinite(readings.ravel()) & (np.arange(steps * m) < (last + 1) * m)
        seen = np.kron(np.eye(steps), see)[used]
        spread = seen @ states @ seen.T + np.kron(np.eye(steps), noise)[used][:, used]
        surprise, gain = readings.ravel()[used] - seen @ means, states @ seen.T @ np.linalg.inv(spread)
        fit = -(np.linalg.slogdet(2 * np.pi * spread)[1] + surprise @ np.linalg.solve(spread, surprise)) / 2
        return (
            (means + gain @ surprise).reshape(steps, n),
            (states - gain @ seen @ states).reshape(steps, n, steps, n),
            fit,
        )

    model = graphs.LinearGaussian(
        transition=move,
        observation=see,
        process_noise=process,
        observation_noise=noise,
        mean=mean,
        covariance=first,
    )
    for step in range(steps):
        for track, last in ((model.filter(readings), step), (model.smooth(readings), steps - 1)):
            centre, spread, _ = conditioned(last)
            np.testing.assert_allclose(track.means[step], centre[step], atol=1e-6)
            np.testing.assert_allclose(track.covariances[step], spread[step, :, step], atol=1e-6)
            assert track.log_likelihood == pytest.approx(conditioned(steps - 1)[2])


def test_a_constant_under_a_vague_prior_is_the_running_mean():
    readings = np.random.default_rng(0).normal(size=50)
    model = graphs.LinearGaussian(
        transition=1, observation=1, process_noise=0, observation_noise=1e-3, mean=0, covariance=1e15
    )
    np.testing.assert_allclose(
        model.filter(readings).means[:, 0], readings.cumsum() / np.arange(1, 51), atol=1e-9
    )


def largest_gap(draws, cumulative):
    return abs(cumulative(np.sort(draws)) - np.linspace(0, 1, len(draws))).max()


@pytest.mark.parametrize(
    ("log_density", "bounds", "cumulative"),
    [
        (lambda x: -x, (0, math.inf), lambda x: 1 - np.exp(-x)),
        (lambda x: -np.log1p(x**2), (), lambda x: 0.5 + np.arctan(x) / np.pi),
        (lambda x: -np.log(x) / 2, (0, 1), np.sqrt),
        (
            lambda x: -abs(x - 5000) * 10,
            (),
            lambda x: 0.5 + np.sign(x - 5000) * -np.expm1(-abs(x - 5000) * 10) / 2,
        ),
    ],
)
def test_inverse_transform(log_density, bounds, cumulative):
    assert largest_gap(graphs.inverse_transform(log_density, 40_000, *bounds), cumulative) < 0.01


def test_rejection_measures_the_integral_and_checks_its_envelope():
    arguments = (lambda x: -x, 20_000, lambda random, count: random.exponential(2, count))
    result = graphs.rejection(*arguments, np.log(2), lambda x: -x / 2 - np.log(2))
    assert largest_gap(result.draws, lambda x: 1 - np.exp(-x)) < 0.015
    assert (result.acceptance, result.log_z) == pytest.approx((0.5, 0), abs=0.02)
    with pytest.raises(InputError, match=r"log_bound must be at least 0\.69"):
        graphs.rejection(*arguments, 0, lambda x: -x / 2 - np.log(2))


def test_metropolis_hastings_corrects_for_a_lopsided_proposal():
    walk = graphs.metropolis_hastings(
        lambda x: -x,
        40_000,
        1.0,
        propose=lambda random, x: x * random.lognormal(size=x.shape),
        log_proposal=lambda to, start: -np.log(to) - np.log(to / start) ** 2 / 2,
        chains=100,
        burn_in=100,
    )
    assert largest_gap(walk.draws, lambda x: 1 - np.exp(-x)) < 0.025


def test_the_walk_tunes_itself_to_axes_of_any_scale():
    scales = np.array([1e-4, 1, 1e4])
    walk = graphs.metropolis_hastings(
        lambda x: -((x / scales) ** 2).sum(axis=1) / 2, 30_000, [0, 0, 0], chains=30
    )
    np.testing.assert_allclose(walk.draws.std(axis=0), scales, rtol=0.08)
    assert 0.15 < walk.acceptance < 0.6


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_nearest_neighbors_equal_a_full_search(dimensions):
    points = np.random.default_rng(dimensions).normal(size=(80, dimensions))
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1:5]
    expected = {tuple(sorted((i, j))) for i, row in enumerate(nearest.tolist()) for j in row}
    assert sorted(map(tuple, graphs.nearest_neighbors(points, 4).tolist())) == sorted(expected)
    assert graphs.nearest_neighbors(np.zeros((3, 2)), 9).tolist() == [
        *map(list, itertools.combinations(range(3), 2))
    ]


def test_points_are_segmented_better_with_their_neighbours():
    random = np.random.default_rng(0)
    places = random.random((1500, 2))
    truth = (3 * places[:, 0]).astype(int)
    values, edges = 100 + 20 * truth + random.normal(0, 12, len(truth)), graphs.nearest_neighbors(places)
    result = graphs.segment_points(values, edges, 3)
    assert (
        (result.labels == truth).mean()
        > 0.93
        > 0.8
        > (graphs.segment_points(values, edges, 3, alpha=0).labels == truth).mean()
    )
    assert np.ravel([parts[0].mean for parts in result.classes.given()]) == pytest.approx(
        [100, 120, 140], abs=2.5
    )
    both_ways = graphs.segment_points(values, np.vstack([edges, edges[:, ::-1]]), 3)
    assert (both_ways.labels == result.labels).all()
    shuffled = random.permutation(len(truth))
    assert (
        graphs.segment_points((100 + 20 * truth + random.normal(0, 4, len(truth)))[shuffled], edges, 3).alpha
        < 0.15
    )


@pytest.mark.parametrize("log_density", [lambda x: -x, np.zeros_like])
def test_a_density_without_a_finite_integral_is_refused(log_density):
    with pytest.raises(InputError, match="give low and high"):
        graphs.inverse_transform(log_density, 10)
