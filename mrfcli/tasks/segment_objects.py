"""Solves the full-size field of marked objects, building one tile of it at a time."""

import time

from mrfcli.model.arrays import Array
from mrfcli.model.deferred import DeferredField
from mrfcli.model.field import Field
from mrfcli.solvers.base import Model, Solution
from mrfcli.solvers.moves import Mover
from mrfcli.solvers.settings import Inference
from mrfcli.solvers.solve import solve
from mrfcli.solvers.tiles import plan_tiles, solve_in_tiles

# A graph cut holds several label images, and its weights are computed through temporary arrays.
_OVERHEAD_BYTES = 20


def solve_objects(
    field: DeferredField, settings: Inference, probabilities: bool, resident_bytes: float
) -> Solution:
    """`resident_bytes` is the memory per pixel that the caller holds meanwhile."""

    def solve_tile(tile: Model, start: Array | None = None) -> Solution:
        assert isinstance(tile, DeferredField)
        if probabilities and settings.method in ("graphcut", "auto"):
            return _cut_with_probabilities(tile.build_field(), settings)
        return solve(tile.build_field(), settings, probabilities=probabilities)

    started, grid = time.perf_counter(), field.grid
    probability_bytes = 4 * field.label_count * probabilities
    field_bytes = 4 * (len(grid.offsets) + field.label_count)
    working_bytes = Mover.bytes_per_pixel(grid) + _OVERHEAD_BYTES + field_bytes + probability_bytes
    tiles = plan_tiles(field, working_bytes, probability_bytes, settings.max_memory, resident_bytes)
    solution = solve_tile(field) if len(tiles) == 1 else solve_in_tiles(field, None, tiles, solve_tile)
    solution.seconds = time.perf_counter() - started
    return solution


def _cut_with_probabilities(field: Field, settings: Inference) -> Solution:
    """Run mean field from the cut, because message passing converges slowly at such a high alpha."""
    solution = solve(field, settings)
    mean_field = Inference(method="mean-field", iterations=3, max_memory=settings.max_memory)
    marginals = solve(field, mean_field, probabilities=True, start=solution.labels)
    solution.probabilities, solution.details["probabilities_from"] = marginals.probabilities, marginals.method
    return solution
