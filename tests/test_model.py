"""The grid, the penalty's knowledge of itself, and the energy, against plain definitions."""

import itertools

import numpy as np
import pytest
from random_fields import PENALTIES, plain_energies, random_field, random_penalty

from mrfcli import machine
from mrfcli.errors import InputError
from mrfcli.fitting.pseudo_likelihood import potts_alpha
from mrfcli.model.grid import Grid
from mrfcli.model.scene import Scene
from mrfcli.model.values import few_values
from mrfcli.solvers import tiles


@pytest.mark.parametrize(
    ("shape", "neighbors"), [((5, 5), 4), ((5, 5), 8)] + [((3, 3, 3), n) for n in (6, 18, 26)]
)
def test_each_pair_of_neighbours_is_listed_once(shape, neighbors):
    offsets = Grid.regular(shape, neighbors).offsets
    assert len({tuple(step) for step in [*offsets, *-offsets]}) == 2 * len(offsets) == neighbors


def test_weights_fall_with_physical_distance_and_ignore_its_unit():
    for spacing in ((5, 1, 1), (0.05, 0.01, 0.01)):
        grid = Grid.regular((3, 3, 3), 18, spacing)
        weights = dict(zip(map(tuple, grid.offsets.tolist()), grid.strengths))
        assert [weights[step] for step in ((0, 0, 1), (1, 0, 0), (0, 1, 1))] == pytest.approx(
            [1, 0.2, 0.5**0.5]
        )


@pytest.mark.parametrize("kind", PENALTIES)
def test_penalty_knows_whether_it_is_a_metric(kind):
    penalty = random_penalty(np.random.default_rng(1), kind, 5)
    table = penalty.table
    triples = itertools.product(range(5), repeat=3)
    assert penalty.is_metric == all(
        table[a, b] + table[c, c] <= table[a, c] + table[c, b] + 1e-9 for a, b, c in triples
    )
    assert penalty.is_convex == (kind in ("linear", "quadratic"))
    assert penalty.is_potts == (kind == "potts")


@pytest.mark.parametrize(
    ("shape", "count", "neighbors"), [((3, 500), 2, 4), ((9, 11), 300, 8), ((3, 4, 5), 4, 26), ((1, 1), 2, 4)]
)
def test_energy_is_the_sum_in_its_definition(shape, count, neighbors):
    for seed, kind in enumerate(PENALTIES):
        field = random_field(seed, shape, count, kind, neighbors)
        labels = np.random.default_rng(seed).integers(count, size=shape)
        assert field.energy(labels) == pytest.approx(plain_energies(field, labels[None])[0], rel=1e-6)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i4", "f2", "f8"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("count", [2, 40])
def test_few_values_finds_even_a_value_that_occurs_once(dtype, channels, count):
    rng = np.random.default_rng(0)
    image = (
        rng.permutation(120).reshape(40, 3)[rng.integers(count - 1, size=(600, 500)), :channels].astype(dtype)
    )
    image[333, 77] = 127
    values = few_values(image, count)
    assert len(values.table) == count
    assert np.array_equal(values.image(values.index), image)
    assert few_values(image, count - 1) is None


def test_pseudo_likelihood_recovers_the_alpha_of_a_chain():
    # Along a two-label Potts chain, each pair differs independently with odds exp(-alpha).
    differs = np.random.default_rng(0).random((1, 30000)) < 1 / (1 + np.exp(1.2))
    assert potts_alpha(Grid.regular(differs.shape), differs.cumsum(axis=1) % 2, 2) == pytest.approx(
        1.2, abs=0.05
    )


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros(5), {}, "shape"),
        (np.zeros((0, 5)), {}, "at least one pixel"),
        (np.zeros((4, 5), complex), {}, "real numbers"),
        (np.zeros((4, 5)), {"mask": np.ones((5, 4))}, r"\(5, 4\).*\(4, 5\)"),
        (np.zeros((4, 5)), {"spacing": (1, 0)}, "positive"),
        (np.zeros((4, 5)), {"channel_axis": 2}, "channel_axis"),
    ],
)
def test_a_wrong_array_is_refused_with_its_cause(image, options, cause):
    with pytest.raises(InputError, match=cause):
        Scene.of(image, **options)


def test_limits_of_a_parent_control_group_count(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    files = {
        "own": "0::/job/step",
        "job/step/memory.max": "max",
        "job/memory.max": "5000",
        "cpu.max": "50000 100000",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    assert (machine.memory_limit.__wrapped__(), machine.available_cores.__wrapped__()) == (5000, 1)


def test_a_budget_beyond_the_machine_is_refused_rather_than_tiled_differently(monkeypatch):
    monkeypatch.setattr(tiles, "memory_limit", lambda: 8 << 20)
    with pytest.raises(InputError, match="--max-memory"):
        tiles.plan_tiles(random_field(0, (300, 300), 3), 100, 0, 2048)
