"""Seeded tiny models, and their exact answers by enumeration that shares no code with the package."""

import itertools
from typing import NamedTuple

import numpy as np

from mrfcli.model.field import Field
from mrfcli.model.grid import Grid
from mrfcli.model.penalty import Penalty
from mrfcli.model.unary import Unary

PENALTIES = ("potts", "linear", "capped linear", "quadratic", "capped quadratic", "table", "repulsive")


class Exact(NamedTuple):
    lowest: float
    log_z: float
    marginals: np.ndarray


def random_penalty(rng, kind, count):
    gaps = np.abs(np.arange(count)[:, None] - np.arange(count))
    noise = rng.random((count, count))
    tables = {
        "potts": gaps > 0,
        "linear": gaps,
        "capped linear": np.minimum(gaps, 1.5),
        "quadratic": gaps**2,
        "capped quadratic": np.minimum(gaps**2, 3),
        "table": noise + noise.T,
        "repulsive": -1.0 * (gaps > 0),
    }
    return Penalty(rng.uniform(0.2, 0.9) * tables[kind])


def random_field(seed, shape, count, kind="potts", neighbors=4):
    """The seed also decides on edge weights, a mask, a fixed pixel, spacing and how the costs are stored."""
    rng = np.random.default_rng(seed)
    mask = rng.random(shape) < 0.85 if rng.random() < 0.3 else None
    grid = Grid.regular(shape, neighbors, tuple(rng.uniform(1, 2, len(shape))), mask)
    if rng.random() < 0.5:
        grid = grid.modulated(rng.random((len(grid.offsets), *shape)) * 1.5)
    if rng.random() < 0.5:
        unary = Unary.per_pixel(rng.normal(3, 1, (*shape, count)))
    else:
        unary = Unary(rng.normal(0, 1, (5, count)), rng.integers(5, size=shape, dtype=np.uint8))
    if rng.random() < 0.3:
        unary = unary.fixing(rng.random(shape) < 0.2, rng.integers(count, size=shape))
    return Field(grid, unary, random_penalty(rng, kind, count))


def plain_energies(field, states):
    """The energy of each of (S, *shape) labellings, pixel by pixel and edge by edge."""
    grid, costs = field.grid, field.unary.dense(field.grid.shape)
    inside = np.ones(grid.shape, bool) if grid.mask is None else grid.mask
    energies = np.zeros(len(states))
    for pixel in map(tuple, np.argwhere(inside)):
        energies += costs[pixel][states[:, *pixel]]
        for d, offset in enumerate(grid.offsets[:, -len(pixel) :]):
            other = tuple(np.add(pixel, offset))
            if all(0 <= at < size for at, size in zip(other, grid.shape)) and inside[other]:
                weight = grid.strengths[d] * (1 if grid.modulation is None else grid.modulation[d][pixel])
                energies += weight * field.penalty.table[states[:, *pixel], states[:, *other]]
    return energies


def enumerate_field(field):
    grid, count = field.grid, field.label_count
    states = np.array(list(itertools.product(range(count), repeat=grid.size))).reshape(-1, *grid.shape)
    if grid.mask is not None:
        states = states[~(states * ~grid.mask).reshape(len(states), -1).any(axis=1)]
    energies = plain_energies(field, states)
    weights = np.exp(energies.min() - energies)
    marginals = np.stack([np.tensordot(weights, states == k, 1) for k in range(count)], -1) / weights.sum()
    return Exact(energies.min(), np.log(weights.sum()) - energies.min(), marginals)
