"""Marginals, best states and samples against enumeration and closed forms."""

import itertools
import tracemalloc

import numpy as np
import pytest
from enumeration import grid_edges, ising_grid, observed_at_random, random_model, true_marginals

from mrfcli import graphs
from mrfcli.errors import InputError, UsageError
from mrfcli.graphs.junction import plan_for
from mrfcli.graphs.propagation import MaxProduct, SumProduct
from mrfcli.solvers.driver import drive
from mrfcli.solvers.settings import Inference
from mrfcli.threads import thread_limit

SCHEDULES = ["parallel", "checkerboard", "sequential", "random"]


def cases(seeds, **shape):
    """Models with evidence that is possible."""
    for seed in seeds:
        model, joint = random_model(seed, **shape)
        evidence, joint = observed_at_random(joint, seed)
        if joint.any():
            yield model, evidence, joint


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("zeros", "spread"), [(0, 1), (0.25, 1), (0.1, 20)])
def test_the_junction_tree_equals_enumeration(directed, zeros, spread):
    for seed in range(120):
        model, joint = random_model(seed, directed=directed, zeros=zeros, spread=spread)
        evidence, joint = observed_at_random(joint, seed)
        if not joint.any():
            with pytest.raises(InputError, match="impossible"):
                graphs.marginals(model, evidence)
            continue
        answer, best = graphs.marginals(model, evidence), graphs.most_probable(model, evidence)
        assert answer.exact
        np.testing.assert_allclose(
            answer.probabilities, true_marginals(joint), rtol=1e-9
        )  # so zeros are exact
        assert answer.log_z == pytest.approx(np.log(joint.sum()), abs=1e-9)
        assert joint[tuple(best.labels)] == pytest.approx(joint.max(), rel=1e-9, abs=0)
        assert best.energy == pytest.approx(-np.log(joint.max()), abs=1e-9)


def test_wide_cliques_equal_enumeration():
    random = np.random.default_rng(0)
    sizes = [2, 3, 2, 70, 2, 5, 3]
    tables = {pair: random.random([sizes[v] for v in pair]) for pair in itertools.combinations(range(7), 2)}
    joint = np.einsum(*(part for pair, table in tables.items() for part in (table, pair)), range(7))
    answer = graphs.marginals(graphs.markov_network(dict(enumerate(sizes)), tables))
    np.testing.assert_allclose(answer.probabilities, true_marginals(joint))


@pytest.mark.parametrize("schedule", ["auto", *SCHEDULES])
@pytest.mark.parametrize("damping", [0, 0.4])
def test_propagation_is_right_on_trees(schedule, damping):
    options = {"method": "lbp", "schedule": schedule, "damping": damping, "tolerance": 1e-10}
    for model, evidence, joint in cases(range(20), tree=True, zeros=0.1):
        answer = graphs.marginals(model, evidence, **options)
        assert answer.exact == (schedule == "auto")
        np.testing.assert_allclose(answer.probabilities, true_marginals(joint), rtol=1e-7)
        assert answer.log_z == pytest.approx(np.log(joint.sum()), abs=1e-7)
        assert graphs.most_probable(model, evidence, **options).energy == pytest.approx(-np.log(joint.max()))


def test_the_best_joint_state_is_not_made_of_the_modes():
    model = graphs.markov_network({"a": 2, "b": 3}, {"a, b": [[0.4, 0, 0], [0, 0.3, 0.3]]})
    assert graphs.marginals(model).marginals["a"].argmax() == 1
    for method in ("auto", "max-product", "gibbs"):
        assert graphs.most_probable(model, method=method).states == {"a": "0", "b": "0"}


@pytest.mark.parametrize("method", ["max-product", "mean-field", "gibbs", "metropolis"])
def test_approximate_best_states_are_possible_despite_ties_and_zeros(method):
    colouring = graphs.pairwise_network(np.zeros((36, 3)), grid_edges(6, 6), np.diag([np.inf] * 3))
    assert graphs.most_probable(colouring, method=method, iterations=20).energy == 0
    for model, evidence, joint in cases(range(40), zeros=0.2):
        answer = graphs.most_probable(model, evidence, method=method, iterations=20)
        assert answer.energy == pytest.approx(-np.log(joint[tuple(answer.labels)]))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_loopy_propagation_reaches_the_bethe_fixed_point_of_a_ring(schedule):
    ring = graphs.pairwise_network(np.zeros((5, 2)), [(i, (i + 1) % 5) for i in range(5)], 1 - np.eye(2))
    answer = graphs.marginals(ring, method="sum-product", schedule=schedule)
    assert not answer.exact
    assert answer.log_z == pytest.approx(5 * np.log(1 + np.exp(-1)))  # the larger eigenvalue alone
    assert graphs.marginals(ring).log_z == pytest.approx(
        np.log((1 + np.exp(-1)) ** 5 + (1 - np.exp(-1)) ** 5)
    )
    grid = ising_grid(8, 0.5)
    loopy = graphs.marginals(grid, method="sum-product", schedule=schedule)
    assert loopy.history.stop == "converged"
    np.testing.assert_allclose(loopy.probabilities, graphs.marginals(grid).probabilities, atol=0.01)


def test_an_iteration_limit_is_reported():
    answer = graphs.marginals(ising_grid(6, 1), method="sum-product", iterations=2)
    assert answer.history.stop == "iteration limit"
    assert "did not converge" in answer.warnings[0]


def test_mean_field_bounds_log_z_and_is_right_for_independent_variables():
    for model, evidence, joint in cases(range(60), zeros=0.1):
        answer = graphs.marginals(model, evidence, method="mean-field")
        assert -np.inf < answer.log_z <= np.log(joint.sum()) + 1e-9
        assert (np.diff([row["free_energy"] for row in answer.history.log]) < 1e-9).all()
    joint = np.einsum("i,j,k->ijk", [1, 2.0], [3, 1, 4], [5, 9])
    answer = graphs.marginals(
        graphs.markov_network({"a": 2, "b": 3, "c": 2}, {"a, b, c": joint}), method="mean-field"
    )
    np.testing.assert_allclose(answer.probabilities, true_marginals(joint))
    assert answer.log_z == pytest.approx(np.log(joint.sum()))


@pytest.mark.parametrize("method", ["auto", "sum-product", "mean-field", "gibbs", "metropolis"])
def test_every_method_reports_impossible_evidence(method):
    models = [random_model(seed, zeros=0.3, tree=method == "sum-product") for seed in range(150)]
    observed = [(model, *observed_at_random(joint, seed)) for seed, (model, joint) in enumerate(models)]
    impossible = [(model, evidence) for model, evidence, joint in observed if not joint.any()]
    assert len(impossible) >= 10
    for model, evidence in impossible:
        with pytest.raises(InputError, match="impossible"):
            graphs.marginals(model, evidence, method=method, schedule="sequential", iterations=20)


@pytest.mark.parametrize("method", ["gibbs", "metropolis"])
def test_chains_cross_a_deterministic_gate(method):
    either = np.eye(2)[[[0, 1], [1, 1]]]
    tables = {"a": [0.7, 0.3], "b": [0.8, 0.2], "c | a, b": either}
    model = graphs.belief_network({"a": 2, "b": 2, "c": 2}, tables)
    answer = graphs.marginals(model, method=method)
    np.testing.assert_allclose(answer.probabilities, [0.7, 0.3, 0.8, 0.2, 0.56, 0.44], atol=0.02)
    assert not answer.exact and not answer.warnings


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("method", ["auto", "rejection", "likelihood-weighting", "gibbs", "metropolis"])
def test_samples_follow_the_joint_distribution(method, directed):
    for model, evidence, joint in cases(range(5), directed=directed, zeros=0.1, spread=0.5, count=4):
        answer = graphs.sample(model, 8000, evidence, method=method, iterations=40_000)
        cells = np.ravel_multi_index(answer.draws.T, joint.shape)
        shares = np.bincount(cells, answer.weights, joint.size).reshape(joint.shape)
        assert not shares[joint == 0].any()
        np.testing.assert_allclose(shares / shares.sum(), joint / joint.sum(), atol=0.03)
        np.testing.assert_allclose(answer.probabilities, true_marginals(joint), atol=0.04)
        if method not in ("gibbs", "metropolis"):
            assert answer.log_z == pytest.approx(np.log(joint.sum()), abs=0.08)


def test_samplers_refuse_what_they_cannot_do():
    model = graphs.belief_network({"a": 2, "b": 2}, {"a": [1, 1e-30], "b | a": np.eye(2)})
    assert graphs.sample(model, 5, {"a": 1}, method="ancestral").draws.all()
    with pytest.raises(UsageError, match="evidence below the roots"):
        graphs.sample(model, 5, {"b": 1}, method="ancestral")
    with pytest.raises(InputError, match="rejection kept 0"):
        graphs.sample(model, 10_000, {"b": 1}, method="rejection")
    with pytest.raises(InputError, match="weigh 0"):
        graphs.sample(model, 100, {"b": 1}, method="likelihood-weighting")
    with pytest.raises(UsageError, match="max_memory"):
        graphs.sample(model, 10**12)
    with pytest.raises(UsageError, match="too few"):
        graphs.marginals(model, method="gibbs", iterations=10, burn_in=10)


def test_chains_make_exactly_the_sweeps_asked_for_on_any_thread_count():
    runs = []
    for threads, seed in ((1, 3), (3, 3), (1, 4)):
        with thread_limit(threads):
            runs.append(
                graphs.sample(ising_grid(30, 0.5), 10, method="gibbs", chains=3, iterations=57, seed=seed)
            )
    assert runs[0].history.log[-1]["iteration"] == 57
    assert runs[0].draws.shape == (10, 900)
    assert (runs[0].draws == runs[1].draws).all()
    assert (runs[0].draws != runs[2].draws).any()


def test_chains_that_do_not_mix_say_so():
    magnet = graphs.pairwise_network(np.zeros((9, 2)), grid_edges(3, 3), 9 * (1 - np.eye(2)))
    assert "chains differ" in graphs.marginals(magnet, method="gibbs", chains=12, iterations=100).warnings[0]


@pytest.mark.parametrize("options", [{}, {"method": "sum-product", "schedule": "sequential"}])
def test_overwhelming_evidence_on_both_sides_does_not_underflow(options):
    leaves = 2001
    costs = np.vstack([[0, 0], np.where(np.arange(leaves)[:, None] < 1000, [0, np.inf], [np.inf, 0])])
    star = graphs.pairwise_network(costs, [(0, leaf + 1) for leaf in range(leaves)], 2 * (1 - np.eye(2)))
    assert graphs.marginals(star, **options).marginals["0"][1] == pytest.approx(1 / (1 + np.exp(-2)))
    pair = graphs.pairwise_network([[0, 2000], [2001, 0]], [(0, 1)], 5000 * (1 - np.eye(2)))
    assert graphs.marginals(pair, **options).marginals["0"][1] == pytest.approx(1 / (1 + np.exp(-1)))


def test_a_shuffled_chain_needs_linear_memory():
    order = np.random.default_rng(0).permutation(20_000)
    chain = graphs.pairwise_network(np.zeros((20_000, 3)), np.c_[order[:-1], order[1:]], 1 - np.eye(3))
    plan = plan_for(chain.factors, 1 << 30)
    assert (plan.largest, plan.stored) == (9, 3 * 19_999 + 1)
    assert graphs.marginals(chain).log_z == pytest.approx(np.log(3) + 19_999 * np.log(1 + 2 / np.e))


def test_the_budget_never_passes_the_machine(monkeypatch):
    monkeypatch.setattr("mrfcli.graphs.memory.memory_limit", lambda: 3 << 20)
    assert "2 MiB allowed" in graphs.marginals(ising_grid(16, 0.3)).details["why_approximate"]


def test_a_large_graph_is_exact_if_it_is_narrow():
    ladder = graphs.pairwise_network(np.zeros((9000, 2)), grid_edges(3, 3000), 1 - np.eye(2))
    assert plan_for(ladder.factors, 1 << 30).largest == 16
    assert plan_for(ising_grid(95, 1).factors, 1 << 30) is None


def test_a_tree_too_large_is_refused_before_allocating_and_auto_falls_back():
    model = ising_grid(22, 0.3)
    tracemalloc.start()
    with pytest.raises(InputError, match="use --method sum-product"):
        graphs.marginals(model, method="junction-tree", max_memory=64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20
    asked = (
        graphs.marginals,
        graphs.most_probable,
        lambda model, **options: graphs.sample(model, 2, **options),
    )
    answers = [ask(model, max_memory=1) for ask in asked]
    assert [(a.method, a.exact) for a in answers] == [
        ("sum-product", False),
        ("max-product", False),
        ("gibbs", False),
    ]


@pytest.mark.parametrize("directed", [False, True])
def test_separation_is_independence_for_generic_tables(directed):
    verdicts = set()
    for seed in range(150):
        model, joint = random_model(seed, directed=directed, count=6)
        first, second, *rest = np.random.default_rng(seed).permutation(6).tolist()
        if 1 in joint.shape:
            continue
        given = rest[: seed % 4]
        table = np.einsum(joint, range(6), [first, second, *given])
        product = table.sum(0, keepdims=True) * table.sum(1, keepdims=True) / table.sum((0, 1))
        verdicts.add(verdict := graphs.independent(model, first, second, given))
        assert verdict == np.allclose(table, product, rtol=1e-11, atol=0)
        blanket = graphs.markov_blanket(model, first)
        others = [name for name in model.names if name != str(first)]
        assert blanket == [o for o in others if not graphs.independent(model, first, o, set(others) - {o})]
    assert verdicts == {False, True}


@pytest.mark.parametrize("schedule", ["auto", "parallel"])
@pytest.mark.parametrize(
    ("choices", "most", "spread", "zeros"),
    [([2], 1, 2, 0), ([2, 3, 4], 1, 2, 0), ([2, 3], 3, 2, 0), ([3, 4], 2, 2, 0.4), ([2, 3], 2, 40, 0.2)],
)
def test_vectorised_propagation_is_right_on_a_large_tree(schedule, choices, most, spread, zeros):
    random = np.random.default_rng(0)
    sizes = random.choice(choices, 1300).tolist()
    tables = [((v,), random.random(size) * (np.arange(size) != v % 9)) for v, size in enumerate(sizes)]
    allowed, joined = [int(table.argmax()) for _, table in tables], 1
    while joined < 1300:
        new = range(joined, min(joined + random.integers(most) + 1, 1300))
        scope, joined = random.permutation([*new, random.integers(joined) if joined % 2 else 0]), new.stop
        shape = [sizes[v] for v in scope]
        table = random.lognormal(0, spread, shape) * (random.random(shape) >= zeros)
        table[tuple(allowed[v] for v in scope)] = 1
        tables.append((tuple(scope), table))
    model = graphs.markov_network(dict(enumerate(sizes)), tables)
    exact, best = graphs.marginals(model), graphs.most_probable(model)
    for kind in (SumProduct, MaxProduct):
        method = kind(model.factors, Inference(schedule=schedule, damping=0.2))
        history = drive(method, 200, 1e-5)
        assert method.bundles and history.stop == "converged"
        assert np.isfinite(energy := model.factors.energy(method.labels)) or (zeros and kind is SumProduct)
        # The modes of marginals can violate a constraint, and the log then has no energy.
        assert history.log[-1]["energy"] == (pytest.approx(energy) if np.isfinite(energy) else None)
        if kind is SumProduct:
            np.testing.assert_allclose(
                method.marginals(), exact.probabilities, rtol=spread * 1e-4, atol=1e-300
            )
            assert method.log_z() == pytest.approx(exact.log_z)
        else:
            assert (method.labels == best.labels).all() and (method.most_probable() == best.labels).all()


@pytest.mark.parametrize("count", [2, 300])
def test_constraints_pass_on_huge_costs_in_full(count):
    costs = np.zeros((count, 2))
    costs[0, 0], costs[-1, 1] = 1e9, 2e9
    edges = [(0, other) for other in range(1, count)]
    model = graphs.pairwise_network(costs, edges, [[0, np.inf], [np.inf, 0]])
    answer = graphs.marginals(model, method="lbp", schedule="parallel")
    assert answer.probabilities.tolist() == [1, 0] * count and answer.log_z == pytest.approx(-1e9)


def test_zero_tolerance_converges_in_double_precision():
    random = np.random.default_rng(0)
    edges = [(index, index + 1) for index in range(399)]
    chain = graphs.pairwise_network(random.random((400, 3)), edges, 1 - np.eye(3))
    answer = graphs.marginals(chain, method="sum-product", schedule="parallel", tolerance=0, iterations=100)
    np.testing.assert_allclose(answer.probabilities, graphs.marginals(chain).probabilities, rtol=1e-11)
