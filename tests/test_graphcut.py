"""Graph cuts against enumeration, and against a plain augmenting-path flow on grids too large for that."""

import itertools
from collections import deque

import numpy as np
import pytest

from mrfcli.errors import UsageError
from mrfcli.model.field import Field
from mrfcli.model.grid import Grid
from mrfcli.model.penalty import Penalty
from mrfcli.model.unary import FORBIDDEN, Unary
from mrfcli.solvers import network
from mrfcli.solvers.moves import Mover, expansions, swaps
from mrfcli.solvers.settings import Inference
from mrfcli.solvers.solve import solve
from mrfcli.threads import thread_limit

CUT = Inference(method="graphcut", tolerance=0)
TINY = [((1, 1), 4), ((1, 6), 4), ((6, 1), 8), ((3, 2), 8), ((2, 3), 4), ((2, 1, 3), 18), ((2, 2, 2), 26)]


def random_grid(rng, shape, neighbors):
    mask = rng.random(shape) < 0.8 if rng.random() < 0.4 else None
    grid = Grid.regular(shape, neighbors, mask=mask)
    return grid.modulated(rng.random((len(grid.offsets), *shape)) * 2) if rng.random() < 0.5 else grid


def energies(field, states):
    """The energy of each row of (M, N) labellings, written out independently of the product's kernel."""
    grid = field.grid
    states = states.reshape(-1, *grid.shape)
    costs = field.unary.dense(grid.shape)[(*np.indices(grid.shape), states)].astype(float)
    total = (costs if grid.mask is None else costs * grid.mask).reshape(len(states), -1).sum(axis=1)
    for direction in range(len(grid.offsets)):
        here, there = grid.ends(direction)
        pairs = field.penalty.table[states[:, *here], states[:, *there]] * grid.weights(direction)[here]
        total += pairs.reshape(len(states), -1).sum(axis=1)
    return total


def minimum(field):
    count, size = field.label_count, field.grid.size
    return energies(field, np.indices((count,) * size).reshape(size, -1).T).min()


def gaps(count):
    return np.abs(np.arange(count)[:, None] - np.arange(count)).astype(float)


@pytest.mark.parametrize(("shape", "neighbors"), TINY)
def test_two_labels_are_exact_at_any_scale(shape, neighbors):
    rng = np.random.default_rng(neighbors)
    for scale, alpha, own in itertools.product((1e-6, 1, 1e9), (0, 1e-6, 0.4, 1e6), (0, 0.7)):
        costs = rng.random((*shape, 2)) * scale
        costs[rng.random(shape) < 0.15, rng.integers(2)] = FORBIDDEN
        table = alpha * np.array([[own, 1], [1, 0]])
        field = Field(random_grid(rng, shape, neighbors), Unary.per_pixel(costs), Penalty(table))
        found = solve(field, CUT)
        assert found.energy == pytest.approx(minimum(field), rel=1e-6, abs=0)
        assert (found.history.stop, found.history.lower_bound) == ("optimal", found.energy)


@pytest.mark.parametrize(("shape", "neighbors"), TINY[:6])
@pytest.mark.parametrize("power", [1, 2])
def test_jumps_are_exact_for_convex_energies(shape, neighbors, power):
    rng = np.random.default_rng(power)
    for _ in range(4):
        unary = Unary(gaps(5) ** 2 * rng.random(), rng.integers(5, size=shape, dtype=np.uint8))
        unary = unary.without_data(rng.random(shape) < 0.3)
        unary = unary.fixing(rng.random(shape) < 0.2, rng.integers(5, size=shape))
        field = Field(random_grid(rng, shape, neighbors), unary, Penalty(gaps(5) ** power))
        found = solve(field, CUT, start=rng.integers(5, size=shape))
        assert found.energy == pytest.approx(minimum(field), rel=1e-6)
        assert (found.details["moves"], found.history.stop) == ("jump", "optimal")


@pytest.mark.parametrize(
    ("table", "kind", "cycle"),
    [
        (np.minimum(gaps(4), 1), "expansion", expansions),
        (np.minimum(gaps(4), 2), "expansion", expansions),
        (np.minimum(gaps(4) ** 2, 5), "swap", swaps),
        (gaps(11) ** 2 / 9, "swap", swaps),
    ],
)
def test_no_move_improves_the_result(table, kind, cycle):
    rng, count = np.random.default_rng(0), len(table)
    sides = np.indices((2,) * 9).reshape(9, -1).T
    for neighbors in (4, 8, 4, 8):
        unary = Unary.per_pixel(rng.random((3, 3, count)) * 4)
        field = Field(random_grid(rng, (3, 3), neighbors), unary, Penalty(table * 0.6))
        found = solve(field, CUT)
        assert found.details["moves"] == kind
        assert found.history.lower_bound is None
        for move in cycle(count):
            assert energies(field, move[sides, found.labels.ravel()]).min() >= found.energy - 1e-5


def test_simultaneous_swaps_never_raise_the_energy():
    rng = np.random.default_rng(1)
    table = rng.random((12, 12))
    penalty = Penalty((table + table.T) * (1 - np.eye(12)))
    field = Field(Grid.regular((9, 9), 8), Unary.per_pixel(rng.random((9, 9, 12))), penalty)
    mover = Mover(field, rng.integers(12, size=81))
    trace = [field.energy(mover.labels)]
    for move in swaps(12):
        mover.make(move)
        trace.append(field.energy(mover.labels))
    assert (np.diff(trace) <= 1e-5).all()
    assert trace[-1] < 0.7 * trace[0]


def maximum_flow(grid, costs, alpha):
    """Edmonds and Karp's method on a dictionary of whole capacities."""
    numbers = np.arange(grid.size).reshape(grid.shape)
    arcs = {node: {} for node in (*range(grid.size), "source", "sink")}
    for node, (low, high) in enumerate(costs.reshape(-1, 2).tolist()):
        arcs["source"][node], arcs[node]["source"], arcs[node]["sink"], arcs["sink"][node] = high, 0, low, 0
    for direction in range(len(grid.offsets)):
        for p, q in zip(*(numbers[end].ravel().tolist() for end in grid.ends(direction))):
            arcs[p][q] = arcs[q][p] = alpha
    flow = 0
    while True:
        parents, queue = {"source": None}, deque(["source"])
        while queue and "sink" not in parents:
            p = queue.popleft()
            fresh = [q for q, capacity in arcs[p].items() if capacity and q not in parents]
            parents.update(dict.fromkeys(fresh, p))
            queue.extend(fresh)
        if "sink" not in parents:
            return flow
        path, q = [], "sink"
        while q != "source":
            path.append((parents[q], q))
            q = parents[q]
        amount = min(arcs[p][q] for p, q in path)
        for p, q in path:
            arcs[p][q] -= amount
            arcs[q][p] += amount
        flow += amount


@pytest.mark.parametrize(("shape", "alpha"), [((24, 17), 3), ((24, 17), 7), ((12, 5, 6), 2)])
def test_joined_bands_reach_the_maximum_flow(shape, alpha, monkeypatch):
    monkeypatch.setattr(network, "_BAND_PIXELS", 1)
    monkeypatch.setattr(network, "_BAND_LAYERS", 2)
    grid, costs = Grid.regular(shape), np.random.default_rng(alpha).integers(20, size=(*shape, 2))
    found = solve(Field(grid, Unary.per_pixel(costs), Penalty.potts(2, alpha)), CUT)
    assert found.energy == maximum_flow(grid, costs, alpha)


@pytest.mark.parametrize("count", [2, 3])
def test_threads_do_not_change_the_labels(count):
    costs = np.random.default_rng(0).random((600, 250, count)).round(1)
    field = Field(Grid.regular((600, 250)), Unary.per_pixel(costs), Penalty.potts(count, 0.2))
    results = []
    for threads in (1, 4):
        with thread_limit(threads):
            results.append(solve(field, Inference(method="graphcut", iterations=1)).labels)
    assert np.array_equal(*results)


def test_a_negative_weight_is_refused_with_a_solver_that_can():
    field = Field(Grid.regular((2, 2)), Unary.per_pixel(np.zeros((2, 2, 2))), Penalty.potts(2, -1))
    with pytest.raises(UsageError, match="trws"):
        solve(field, CUT)


def test_a_constant_in_the_costs_does_not_end_the_descent_early():
    costs = np.random.default_rng(0).random((40, 40, 9))
    fields = [
        Field(Grid.regular((40, 40)), Unary.per_pixel(costs + c), Penalty.potts(9, 0.2)) for c in (0, 2**20)
    ]
    plain, shifted = (solve(field, Inference(method="graphcut")) for field in fields)
    assert len(shifted.history.log) == len(plain.history.log) > 2


def test_paths_far_deeper_than_the_recorded_depth():
    """A corridor that winds for 1,800 pixels is cut at its weakest edge."""
    mask = np.zeros((60, 60), bool)
    mask[::2], mask[1::4, -1], mask[3::4, 0] = True, True, True
    ties, costs = np.ones((2, 60, 60)), np.zeros((60, 60, 2))
    ties[0, 30, 20] = 0.25
    costs[0, 0, 0] = costs[58, 0, 1] = FORBIDDEN
    field = Field(
        Grid.regular((60, 60), mask=mask).modulated(ties), Unary.per_pixel(costs), Penalty.potts(2, 1)
    )
    assert solve(field, CUT).energy == 0.25


@pytest.mark.parametrize("seed", range(12))
def test_default_potts_result_is_an_expansion_optimum(seed):
    rng, label_count = np.random.default_rng(seed), 9
    unary = Unary.per_pixel(rng.random((12, 12, label_count)) * 3)
    field = Field(Grid.regular((12, 12)), unary, Penalty.potts(label_count, 1.0))
    solution = solve(field, Inference(method="graphcut"))
    assert solution.history.stop == "converged"
    for move in expansions(label_count):
        mover = Mover(field, solution.labels)
        mover.make(move)
        assert field.energy(mover.labels) >= solution.energy - 1e-5
