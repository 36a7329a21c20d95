"""Pairwise denoising of continuous tone, against closed forms, plain formulas and exact cuts."""

import itertools

import numpy as np
import pytest

import mrfcli
from mrfcli.errors import InputError, UsageError
from mrfcli.tasks.noise import add_noise
from mrfcli.threads import thread_limit

TIGHT = {"inference.tolerance": 1e-7, "inference.iterations": 1000}


def picture(height=96, width=128):
    y, x = np.indices((height, width))
    disc = (y - height / 2) ** 2 + (x - width / 2) ** 2 < height**2 / 12
    return (40 + 70 * x / width + 30 * y / height + 70 * disc).astype(np.uint8)


CLEAN = picture()
NOISY = add_noise(CLEAN, gaussian=15)


def grey(image, settings=None, **options):
    return mrfcli.denoise(image, config="grey", settings=settings, **options)


def rms(found, truth):
    return np.sqrt(np.mean((found.astype(float) - truth) ** 2))


def plain_energy(found, seen, spec, observed=True):
    """The energy as the manual defines it, for (*shape, C) arrays."""
    x, y, unary, prior = found.astype(float), seen.astype(float), spec["unary"], spec["pairwise"]
    if unary["kind"] == "poisson":
        a, b = x - unary["offset"], y - unary["offset"]
        data = (a - b - b * np.log(a / b)) / unary["gain"]
    else:
        z = np.abs(x - y) / unary["sigma"]
        data = z**2 / 2 if unary["kind"] == "gaussian" else np.sqrt(2) * z
    energy = (data.sum(axis=-1) * observed).sum()
    crossed = {4: 1, 6: 1, 8: 2, 18: 2, 26: 3}[prior["neighbors"]]
    for step in itertools.product((0, 1, -1), repeat=x.ndim - 1):
        if step <= (0,) * len(step) or np.count_nonzero(step) > crossed:
            continue
        here, there = (
            [slice(max(0, s * sign), n + min(0, s * sign)) for s, n in zip(step, x.shape)] for sign in (1, -1)
        )
        d = (x[tuple(here)] - x[tuple(there)]) / prior["scale"]
        if prior.get("chroma"):
            mean = d.mean(axis=-1, keepdims=True)
            d = np.linalg.norm(mean + prior["chroma"] * (d - mean), axis=-1)
        d, knee = np.abs(d), prior.get("knee")
        cost = (
            d**2
            if prior["kind"] == "quadratic"
            else np.where(d < knee, d**2 / (2 * knee), d - knee / 2)
            if knee
            else d
        )
        energy += prior["alpha"] * np.minimum(cost, prior["truncate"] or np.inf).sum() / np.linalg.norm(step)
    return energy


@pytest.mark.parametrize("unary", ["gaussian", "laplace", "poisson"])
@pytest.mark.parametrize("prior", ["linear", "quadratic", "huber"])
@pytest.mark.parametrize(
    ("shape", "neighbors"), [((7, 9, 1), 4), ((5, 6, 3), 8), ((3, 4, 5, 2), 26), ((2, 530, 1), 8)]
)
def test_energy_is_as_defined_and_the_bound_meets_it(unary, prior, shape, neighbors):
    rng = np.random.default_rng(len(shape) + neighbors)
    seen, observed = rng.uniform(20, 80, shape), rng.random(shape[:-1]) > 0.15
    seen[~observed] = 50
    settings = {"unary.kind": unary, "pairwise.kind": prior, "pairwise.neighbors": neighbors}
    settings |= {"unary.gain": 2, "unary.offset": 5} if unary == "poisson" else {"unary.sigma": 10}
    settings |= {"pairwise.chroma": 2, "pairwise.knee": 0.3} if prior == "huber" else {}
    result = grey(seen, settings | TIGHT, alpha=0.4, observed=observed, channel_axis=-1)
    energy = plain_energy(result.image, seen, result.spec, observed)
    assert result.method == "primal-dual"
    assert result.energy == pytest.approx(energy, rel=1e-5)
    assert energy * 0.995 < max(row["lower_bound"] for row in result.log) < energy * (1 + 1e-5)


def test_two_pixels_move_together_by_the_closed_form():
    settings = TIGHT | {"unary.sigma": 2, "pairwise.scale": 1}
    found = grey(np.array([[0.0, 10.0]]), settings | {"pairwise.kind": "linear"}, alpha=0.5).image
    assert found[0] == pytest.approx([2, 8], abs=0.01)  # each moves alpha * sigma^2
    found = grey(np.array([[0.0, 10.0]]), settings | {"pairwise.kind": "quadratic"}, alpha=0.25).image
    assert found[0] == pytest.approx([4, 6], abs=0.01)  # the gap shrinks by 1 + 4 alpha sigma^2


def test_an_exact_cut_over_levels_lies_just_above_the_continuous_bound():
    settings = {"pairwise.kind": "linear", "unary.sigma": 15}
    continuous = grey(NOISY[:24, :24], settings | TIGHT, alpha=0.6)
    exact = grey(NOISY[:24, :24], settings, alpha=0.6, method="graphcut")
    assert continuous.lower_bound <= exact.energy <= continuous.lower_bound * 1.002


@pytest.mark.parametrize("method", ["auto", "lbp", "icm", "mean-field", "gibbs"])
def test_every_kind_of_method_works_over_levels(method):
    seen, clean = NOISY[30:54, 30:54], CLEAN[30:54, 30:54]
    result = grey(seen, {"pairwise.truncate": 4, "unary.sigma": 15}, method=method, iterations=15)
    assert rms(result.image, clean) < 0.75 * rms(seen, clean)
    assert result.energy == pytest.approx(plain_energy(result.image[..., None], seen[..., None], result.spec))


def test_marginal_methods_return_the_posterior_mean():
    seen, levels = np.array([[10.0, 30.0, 20.0]]), [0, 10, 20, 30]
    settings = {"labels": levels, "unary.sigma": 10, "pairwise.kind": "linear"}
    result = grey(seen, settings, alpha=0.7, method="sum-product", probabilities=True)
    states = np.array(list(itertools.product(levels, repeat=3)))
    weights = np.exp([-plain_energy(state[None, :, None], seen[..., None], result.spec) for state in states])
    assert result.image[0] == pytest.approx(weights @ states / weights.sum(), abs=0.01)
    assert result.probabilities.shape == (1, 3, 4)


@pytest.mark.parametrize(
    ("noise", "kind", "gain"),
    [({"gaussian": 20}, "gaussian", 4), ({"poisson": 4}, "poisson", 4), ({"impulse": 0.2}, "impulse", 15)],
)
def test_noise_is_recognised_and_the_spec_repeats_the_run(noise, kind, gain):
    clean = picture(160, 200)
    seen = add_noise(clean, **noise)
    result = grey(seen)
    assert result.spec["unary"]["kind"] == kind
    assert rms(result.image, clean) < rms(seen, clean) / gain
    assert (mrfcli.denoise(seen, config=result.spec).image == result.image).all()
    assert grey(seen, {"unary.kind": "gaussian"}).spec["unary"]["kind"] == "gaussian"


def test_the_chosen_alpha_is_near_the_best():
    clean = CLEAN + 25 * (np.indices(CLEAN.shape)[1] // 3 % 2).astype(np.uint8)
    seen = add_noise(clean, gaussian=15)
    result = grey(seen)
    others = [rms(grey(seen, alpha=result.alpha * factor).image, clean) for factor in (0.5, 0.7, 1.4, 2)]
    assert rms(result.image, clean) < 1.03 * min(others)


@pytest.mark.parametrize(
    ("dtype", "factor", "shift"),
    [("u2", 16, 0), ("i2", 16, -3000), ("f4", 1 / 255, 0), ("f8", 1e-9, 1), (">u2", 16, 0)],
)
def test_depth_and_units_do_not_matter(dtype, factor, shift):
    found = grey(np.asfortranarray(NOISY * float(factor) + shift).astype(dtype)).image
    assert found.dtype == dtype
    assert np.abs((found.astype(float) - shift) / factor - grey(NOISY).image).max() < 1.5


def test_colour_gains_from_shared_edges_and_grey_saved_as_colour_is_grey():
    clean = np.dstack([CLEAN, CLEAN + 20, CLEAN - 20]) + 20 * (np.indices(CLEAN.shape)[0, ..., None] // 4 % 2)
    seen = add_noise(clean.astype(np.uint8), gaussian=15, channel_axis=-1)
    apart = grey(seen, {"pairwise.chroma": None}, channel_axis=-1)
    assert rms(grey(seen, channel_axis=-1).image, clean) < 0.85 * rms(apart.image, clean)
    assert (grey(np.stack([NOISY] * 3), channel_axis=0).image == grey(NOISY).image).all()


@pytest.mark.parametrize("method", ["auto", "icm"])
def test_mask_keep_holes_and_nan(method):
    seen = NOISY[:40, :40].astype(np.float32)
    mask, keep, observed = np.ones(seen.shape, bool), np.zeros(seen.shape, bool), np.ones(seen.shape, bool)
    mask[:, :8], keep[30:, 20:], observed[10:20, 15:25] = False, True, False
    seen[5, 30] = seen[5, 2] = np.nan
    regions = {"mask": mask, "keep": keep, "observed": observed, "method": method}
    result = grey(seen, **regions)
    assert np.array_equal(result.image[~mask | keep], seen[~mask | keep], equal_nan=True)
    assert np.abs(result.image - CLEAN[:40, :40])[~observed].max() < 12
    assert abs(result.image[5, 30] - CLEAN[5, 30]) < 15 and result.details["non_finite_pixels"] == 2
    seen[~mask | ~observed] = 1e6
    assert (grey(seen, **regions).image[mask] == result.image[mask]).all()


def test_a_wide_hole_in_a_clean_ramp_is_filled_with_the_ramp():
    ramp = np.add.outer(np.arange(120.0), np.arange(120.0)).astype(np.uint8)
    observed = np.ones(ramp.shape, bool)
    observed[40:80, 40:80] = False
    found = grey(ramp * observed, observed=observed).image
    assert rms(found[observed], ramp[observed]) < 0.1
    assert rms(found[~observed], ramp[~observed]) < 2


@pytest.mark.parametrize("outlier", [3e4, -3.4e38])
def test_an_outlier_disturbs_only_itself(outlier):
    seen = NOISY.astype(np.float32)
    seen[0, 0] = outlier
    assert rms(grey(seen).image[3:], grey(NOISY.astype(np.float32)).image[3:]) < 0.7


@pytest.mark.parametrize("kind", ["gaussian", "laplace", "poisson", "impulse"])
@pytest.mark.parametrize("method", ["auto", "lbp"])
def test_nothing_to_do_returns_the_pixels(kind, method):
    for image in (np.full((9, 9), 7, np.uint8), np.zeros((4, 5, 6)), np.array([[3.5]])):
        assert (grey(image, {"unary.kind": kind}, method=method).image == image).all()
    seen = NOISY / 7
    seen[3, 3] = np.nan
    for options in ({"alpha": 0}, {"mask": np.zeros(seen.shape)}):
        assert np.array_equal(
            grey(seen, {"unary.kind": kind}, method=method, **options).image, seen, equal_nan=True
        )


@pytest.mark.parametrize("alpha", [1e-6, 1e6])
def test_extreme_alphas_give_the_input_or_its_mean(alpha):
    seen = NOISY[:12, :12]
    assert np.abs(grey(seen, alpha=alpha).image - (seen.mean() if alpha > 1 else 1.0 * seen)).max() < 1


def test_threads_change_nothing_and_tiles_next_to_nothing():
    seen = add_noise(np.dstack([picture(300, 400)] * 3), gaussian=15, channel_axis=-1)
    results = []
    for threads in (1, 3):
        with thread_limit(threads):
            results.append(grey(seen, channel_axis=-1))
    assert (results[0].image == results[1].image).all() and results[0].energy == results[1].energy
    tiled = grey(seen, {"inference.max_memory": 8}, channel_axis=-1)
    assert tiled.details["tiles"] > 1 and rms(tiled.image, results[0].image) < 0.5


def test_what_cannot_be_solved_is_refused():
    with pytest.raises(UsageError, match="convex"):
        grey(NOISY, {"pairwise.truncate": 2}, method="primal-dual")
    with pytest.raises(InputError, match="no pixel is observed"):
        grey(np.full((5, 5), np.nan))
    with pytest.raises(InputError, match="2 values for 1"):
        grey(NOISY, {"unary.sigma": [1, 2]})
