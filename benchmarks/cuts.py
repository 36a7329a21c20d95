"""The two-label cut beside PyMaxflow, from easy energies to hard ones."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Row, Setting, main, time_call
from solvers import noisy_costs

from mrfcli.model.field import Field
from mrfcli.model.grid import Grid
from mrfcli.model.penalty import Penalty
from mrfcli.model.unary import Unary
from mrfcli.solvers.settings import Inference
from mrfcli.solvers.solve import solve


def pymaxflow(field: Field) -> np.ndarray:
    import maxflow

    grid, costs = field.grid, field.unary.dense(field.grid.shape)
    graph = maxflow.GraphFloat(grid.size, len(grid.offsets) * grid.size)
    pixels = graph.add_grid_nodes(grid.shape)
    structure = np.zeros((3, 3, 3))
    structure[tuple(grid.offsets.T + 1)] = grid.strengths
    graph.add_grid_edges(
        pixels, field.penalty.cap, structure[1] if pixels.ndim == 2 else structure, symmetric=True
    )
    graph.add_grid_tedges(pixels, costs[..., 1], costs[..., 0])
    graph.maxflow()
    return graph.get_grid_segments(pixels)


def two_labels(setting: Setting) -> Iterator[Row]:
    """From arrays to labels. Pure noise and a faint disc need the longest paths."""
    rng, square = np.random.default_rng(0), (700, 700)
    disc = np.hypot(*(np.indices(square) - 350)) - 250
    cases = [
        ("regions", shape, neighbors, noisy_costs(shape, 2), alpha)
        for shape, neighbors, alpha in (
            ((200, 200), 4, 1),
            ((2000, 2000), 4, 1),
            (square, 8, 2),
            ((100,) * 3, 6, 0.7),
            ((64,) * 3, 26, 0.2),
        )
    ]
    cases += [
        ("pure noise", square, 4, Unary.per_pixel(rng.random((*square, 2))), alpha) for alpha in (0.5, 2)
    ]
    cases += [("faint disc", square, 4, Unary.per_pixel(np.stack([0 * disc, disc / 2000], axis=-1)), 2)]
    for name, shape, neighbors, unary, alpha in cases:
        field = Field(Grid.regular(shape, neighbors), unary, Penalty.potts(2, alpha))
        seconds, ours = time_call(partial(solve, field, Inference(method="graphcut")), runs=1)
        peer_seconds, theirs = time_call(partial(pymaxflow, field), runs=1)
        case = f"{name}, {' x '.join(map(str, shape))}, {neighbors} neighbours, alpha {alpha}"
        note = f"energies differ by {abs(ours.energy / field.energy(theirs) - 1):.0e}"
        yield Row(case, seconds, "PyMaxflow", peer_seconds, note=note)


if __name__ == "__main__":
    main(two_labels)
