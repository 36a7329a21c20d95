"""One harness for every solver: equal to brute force where theory says so, and valid or refused elsewhere."""

import itertools

import numpy as np
import pytest
from random_fields import PENALTIES, enumerate_field, plain_energies, random_field

from mrfcli.errors import UsageError
from mrfcli.model.field import Field
from mrfcli.model.grid import Grid
from mrfcli.model.penalty import Penalty
from mrfcli.model.unary import Unary
from mrfcli.solvers.settings import METHODS, Inference
from mrfcli.solvers.solve import solve, solver_class
from mrfcli.threads import thread_limit

DISCRETE = [method for method in METHODS if method != "primal-dual"]
SEEKERS = ["lbp", "trws", "graphcut", "icm", "anneal", "auto"]
SCHEDULES = ["parallel", "checkerboard", "sequential", "random"]
LOOPY = [
    ((3, 3), 2, 4),
    ((2, 4), 3, 8),
    ((3, 2), 4, 4),
    ((2, 2, 2), 3, 6),
    ((2, 2, 3), 2, 18),
    ((2, 2, 2), 2, 26),
]
CHAINS = [((1, 8), 2), ((7, 1), 3), ((5, 1, 1), 5), ((1, 1), 3)]


def loopy_fields():
    for seed, ((shape, count, neighbors), kind) in enumerate(itertools.product(LOOPY, PENALTIES)):
        yield random_field(seed, shape, count, kind, neighbors)


def chain_fields():
    for seed, ((shape, count), kind) in enumerate(itertools.product(CHAINS, PENALTIES)):
        yield random_field(seed, shape, count, kind)


@pytest.fixture(scope="module")
def loopy():
    return [(field, enumerate_field(field)) for field in loopy_fields()]


@pytest.fixture(scope="module")
def chains():
    return [(field, enumerate_field(field)) for field in chain_fields()]


@pytest.mark.parametrize("method", DISCRETE)
def test_answer_is_valid_or_refused(method, loopy, chains):
    solved_count = 0
    for field, exact in loopy + chains:
        try:
            found = solve(field, Inference(method=method, iterations=30), probabilities=True)
        except UsageError as refusal:
            assert method == "graphcut"
            assert not field.penalty.allows_swaps
            assert "trws" in str(refusal)
            continue
        solved_count += 1
        assert found.energy == pytest.approx(plain_energies(field, found.labels[None])[0], abs=1e-5)
        assert exact.lowest - 1e-5 <= found.energy < 1e6  # a broken constraint would cost far more
        bounds = [row["lower_bound"] for row in found.history.log if row["lower_bound"] is not None]
        assert max(bounds, default=-np.inf) <= exact.lowest + 1e-6
        assert found.probabilities.min() >= 0
        assert found.probabilities.sum(axis=-1) == pytest.approx(1, abs=1e-5)
        if field.grid.mask is not None:
            assert not found.labels[~field.grid.mask].any()
        if method in SEEKERS:
            assert found.energy <= min(row["energy"] for row in found.history.log) + 1e-6
    assert solved_count >= len(loopy + chains) // 2


@pytest.mark.parametrize(
    "options",
    [{"method": "trws"}, {"method": "lbp"}, {"method": "lbp", "damping": 0.5}]
    + [{"method": "lbp", "schedule": schedule} for schedule in SCHEDULES],
)
def test_max_product_is_exact_on_chains(options, chains):
    # Indexed costs have ties, which only the sequential schedule breaks consistently.
    breaks_ties = options.get("schedule", "sequential") == "sequential"
    cases = [(field, exact) for field, exact in chains if breaks_ties or field.unary.index is None]
    assert len(cases) >= len(chains) // 3
    for field, exact in cases:
        solution = solve(field, Inference(**options, tolerance=1e-6))
        assert solution.energy == pytest.approx(exact.lowest, abs=1e-4)


@pytest.mark.parametrize("alpha", [0.5, 1, 1.5, 0.3])
@pytest.mark.parametrize("count", [2, 3])
def test_ties_on_a_chain_are_broken_consistently(alpha, count):
    for seed in range(10):
        seen = np.random.default_rng(seed).integers(count, size=(1, 8), dtype=np.uint8)
        field = Field(Grid.regular(seen.shape), Unary(1 - np.eye(count), seen), Penalty.potts(count, alpha))
        assert solve(field, Inference(method="lbp")).energy == pytest.approx(enumerate_field(field).lowest)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("damping", [0, 0.3])
def test_sum_product_is_exact_on_chains(schedule, damping, chains):
    settings = Inference(method="sum-product", schedule=schedule, damping=damping, tolerance=1e-5)
    for field, exact in chains:
        found = solve(field, settings, probabilities=True)
        assert found.history.stop == "converged"
        assert found.probabilities == pytest.approx(exact.marginals, abs=1e-4)
        assert found.details["log_z"] == pytest.approx(exact.log_z, abs=1e-3)


@pytest.mark.parametrize("method", ["graphcut", "trws", "auto"])
def test_two_attractive_labels_are_solved_exactly(method, loopy):
    cases = [
        (field, exact) for field, exact in loopy if field.label_count == 2 and field.penalty.allows_swaps
    ]
    assert len(cases) >= 6
    for field, exact in cases:
        solution = solve(field, Inference(method=method, tolerance=1e-7))
        assert solution.energy == pytest.approx(exact.lowest, abs=1e-4)
        assert solution.history.lower_bound == pytest.approx(exact.lowest, abs=1e-3)


def test_tree_reweighted_bound_never_falls(loopy):
    for field, _ in loopy:
        bounds = [row["lower_bound"] for row in solve(field, Inference(method="trws")).history.log]
        assert (np.diff(bounds) > -1e-4).all()


def test_mean_field_reports_its_own_bound_on_log_z(loopy):
    for field, exact in loopy:
        found = solve(field, Inference(method="mean-field", iterations=3), probabilities=True)
        states = np.indices((field.label_count,) * field.grid.size).reshape(field.grid.size, -1).T
        beliefs = found.probabilities.reshape(field.grid.size, -1).astype(float)
        chances = beliefs[np.arange(field.grid.size), states].prod(axis=1)
        states, chances = states[chances > 0], chances[chances > 0]
        bound = -chances @ (plain_energies(field, states.reshape(-1, *field.grid.shape)) + np.log(chances))
        assert found.details["log_z"] == pytest.approx(bound, abs=1e-3)
        assert bound <= exact.log_z + 1e-4


@pytest.mark.parametrize(("method", "limit"), [("gibbs", 0.04), ("metropolis", 0.07)])
def test_sampled_marginals_match_enumeration(method, limit, loopy):
    for field, exact in loopy[::4]:
        found = solve(field, Inference(method=method, iterations=3000, chains=3), probabilities=True)
        assert found.probabilities == pytest.approx(exact.marginals, abs=limit)
        assert found.details["r_hat"] < 1.05
        assert (len(found.history.log), found.history.stop) == (3000, "all sweeps done")


def test_chains_that_have_not_mixed_say_so():
    flat = Unary(np.zeros((1, 4)), np.zeros((48, 48), np.uint8))
    field = Field(Grid.regular((48, 48)), flat, Penalty.potts(4, 2))
    assert solve(field, Inference(method="gibbs", iterations=60, chains=4)).details["r_hat"] > 1.2


def test_icm_ends_where_no_single_change_helps(loopy):
    for field, _ in loopy:
        found = solve(field, Inference(method="icm"))
        changes = np.repeat(found.labels.reshape(1, -1), field.grid.size * field.label_count, axis=0)
        pixel, label = np.divmod(np.arange(len(changes)), field.label_count)
        changes[np.arange(len(changes)), pixel] = label
        assert plain_energies(field, changes.reshape(-1, *field.grid.shape)).min() >= found.energy - 1e-5


def test_annealing_finds_the_optimum_of_tiny_models(loopy):
    settings = Inference(method="anneal", iterations=300, chains=2)
    hits = [solve(field, settings).energy < exact.lowest + 1e-4 for field, exact in loopy]
    assert np.mean(hits) > 0.9


def noisy_bands(shape, count, alpha=1.0, neighbors=4, scale=1.0):
    truth = np.indices(shape).sum(axis=0) // 23 % count
    costs = 1.5 * (truth[..., None] != np.arange(count)) + np.random.default_rng(0).normal(
        size=(*shape, count)
    )
    return Field(
        Grid.regular(shape, neighbors), Unary.per_pixel(costs * scale), Penalty.potts(count, alpha * scale)
    )


@pytest.mark.parametrize("method", DISCRETE)
@pytest.mark.parametrize(
    ("shape", "count", "neighbors"), [((700, 611), 2, 4), ((530, 300), 4, 8), ((5, 270, 150), 3, 26)]
)
def test_thread_count_changes_nothing(method, shape, count, neighbors):
    field, results = noisy_bands(shape, count, 0.4, neighbors), []
    for threads in (1, 4):
        with thread_limit(threads):
            settings = Inference(method=method, iterations=2)
            found = solve(
                field, settings, probabilities=method != "auto" and solver_class(method).gives_marginals
            )
        results.append(
            (found.labels, found.probabilities, found.energy, found.history.lower_bound, found.details)
        )
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(("shape", "neighbors"), [((300, 611), 4), ((530, 90), 8), ((6, 270, 40), 18)])
def test_message_passing_nears_the_exact_cut_across_many_runs(shape, neighbors):
    field = noisy_bands(shape, 2, 2.4 / neighbors, neighbors)
    best = solve(field, Inference(method="graphcut")).energy
    floor = field.unary.table.min(axis=1).sum()
    certified = solve(field, Inference(method="trws"))
    assert best - 1e-3 * (best - floor) <= certified.history.lower_bound <= best
    for schedule in SCHEDULES:
        found = solve(field, Inference(method="lbp", schedule=schedule))
        assert found.energy - best < 0.02 * (best - floor)


@pytest.mark.parametrize("method", SEEKERS)
@pytest.mark.parametrize("count", [2, 3])
def test_scaling_the_energy_changes_no_label(method, count):
    plain = solve(noisy_bands((40, 50), count), Inference(method=method)).labels
    for scale in (2.0**-20, 2.0**30):
        scaled = solve(noisy_bands((40, 50), count, scale=scale), Inference(method=method))
        assert (scaled.labels != plain).mean() <= (0.1 if method == "anneal" else 0)


@pytest.mark.parametrize("method", DISCRETE)
@pytest.mark.parametrize("count", [2, 3])
def test_extreme_alphas_stay_finite_and_right(method, count):
    faint, overwhelming = (noisy_bands((30, 40), count, alpha) for alpha in (1e-6, 1e6))
    for field in (faint, overwhelming):
        found = solve(field, Inference(method=method), probabilities=True)
        assert np.isfinite(found.energy)
        assert found.probabilities.sum(axis=-1) == pytest.approx(1, abs=1e-5)
        if method in (*SEEKERS, "mean-field"):
            costs = field.unary.table
            expected = costs.argmin(axis=1) if field is faint else costs.sum(axis=0).argmin()
            assert (found.labels.ravel() == expected).all()


@pytest.mark.parametrize("label_count", [2, 3])
def test_zero_tolerance_continues_while_the_residual_falls(label_count):
    field = noisy_bands((8, 8), label_count, 0.1)
    options = {"method": "lbp", "damping": 0.9, "iterations": 60}
    default, strict = (solve(field, Inference(**options, tolerance=value)).history for value in (1e-4, 0))
    assert default.stop == "stalled"
    assert (strict.stop, len(strict.log)) == ("iteration limit", 60)
    assert strict.log[-1]["residual"] < default.log[-1]["residual"] / 10


def test_iteration_limit_is_reported():
    found = solve(noisy_bands((60, 60), 4), Inference(method="lbp", iterations=2, schedule="parallel"))
    assert (found.history.stop, len(found.history.log)) == ("iteration limit", 2)


@pytest.mark.parametrize("method", ["lbp", "trws", "sum-product"])
def test_tiles_match_the_whole(method):
    field = noisy_bands((400, 500), 3, 0.6)
    whole, tiled = (solve(field, Inference(method=method, max_memory=budget)) for budget in (2048, 14))
    assert tiled.details["tiles"] > 1
    assert (tiled.labels != whole.labels).mean() < 1e-3
    assert tiled.energy == pytest.approx(whole.energy, rel=1e-3)
    assert tiled.history.lower_bound is None


def test_a_job_that_no_tile_fits_is_refused_with_its_estimate():
    with pytest.raises(ValueError, match=r"needs about \d+ MiB.*--max-memory"):
        solve(noisy_bands((400, 500), 3), Inference(method="trws", max_memory=2))


@pytest.mark.parametrize("method", ["lbp", "icm", "mean-field", "gibbs"])
@pytest.mark.parametrize("count", [2, 3])
def test_a_mask_gives_what_its_own_rectangle_gives(method, count):
    whole, window = noisy_bands((40, 1200), count, 0.5), np.s_[4:30, 510:1101]
    mask = np.zeros(whole.grid.shape, bool)
    empty = Field(Grid.regular(mask.shape, mask=mask.copy()), whole.unary, whole.penalty)
    assert not solve(empty, Inference(method=method), probabilities=True).labels.any()
    mask[window] = True
    masked = Field(Grid.regular(mask.shape, mask=mask), whole.unary, whole.penalty)
    inside, alone = (solve(field, Inference(method=method)).labels for field in (masked, whole.crop(window)))
    assert (inside[window] != alone).mean() <= (0.03 if method == "gibbs" else 0)
    assert not inside[~mask].any()
