"""A grey or colour scan to black ink on white."""

import time
from collections.abc import Sequence
from typing import Unpack

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from mrfcli.errors import InputError, UsageError
from mrfcli.fitting.pages.energy import PageEnergy, page_energy, settled_energy
from mrfcli.fitting.pages.paper import Scan
from mrfcli.fitting.pages.strokes import fit_page
from mrfcli.model.arrays import Array
from mrfcli.model.axes import MAX_COLOR_CHANNELS, ChannelAxis
from mrfcli.model.grid import Grid
from mrfcli.model.scene import Scene
from mrfcli.model.values import few_values
from mrfcli.solvers.base import Model, Solution
from mrfcli.solvers.moves import Mover
from mrfcli.solvers.settings import Inference
from mrfcli.solvers.solve import solve
from mrfcli.solvers.tiles import MEBIBYTE, plan_tiles, solve_in_tiles
from mrfcli.spec.presets import read_preset
from mrfcli.spec.request import Request, SpecOptions
from mrfcli.tasks.result import Result

# Strokes are small, so tiles beyond this many MiB cost memory and gain nothing.
_MOST_FOR_A_TILE = 400


def binarize(
    image: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: ChannelAxis = "auto",
    has_alpha: bool | None = None,
    **options: Unpack[SpecOptions],
) -> Result:
    """Separate ink from stained, unevenly lit or bleeding paper. `Result.image` is bool, True for paper.

    Args:
        image: (H, W), or (H, W, C) with channels last unless `channel_axis` says otherwise. Any units.
        mask: pixels to process; the others come out as paper.
        observed: pixels that carry data; the others, and NaN, follow their neighbours.
        spacing: the physical step along each axis.
        has_alpha: whether the last channel is alpha; None infers it. The page is composited on white.
    """
    started = time.perf_counter()
    if channel_axis is None and np.ndim(image) == 3 and np.shape(image)[-1] <= MAX_COLOR_CHANNELS:
        channel_axis = -1  # a page is never a volume
    scene = Scene.from_image(
        image,
        mask=mask,
        observed=observed,
        spacing=spacing,
        channel_axis=channel_axis,
        has_alpha=has_alpha,
        flatten_alpha=True,
    )
    if len(scene.shape) != 2:
        raise InputError(f"binarize takes pages, not a volume of shape {scene.shape}; try segment -k 2")
    spec = Request.of(**options).resolve("binarize")
    if spec.page is None or spec.pairwise is None or spec.unary is not None or spec.labels != 2:
        raise UsageError("binarize takes two labels and the sections page, pairwise and inference only")
    page, pairwise = spec.page, spec.pairwise
    if pairwise.alpha == "auto":  # the energy's unit is fitted to the page, so one alpha serves all
        pairwise = structs.replace(pairwise, alpha=read_preset("binarize")["pairwise"]["alpha"])
    grid = Grid.regular(scene.shape, pairwise.neighbors, scene.spacing, scene.mask)
    penalty = pairwise.penalty(np.arange(2))

    scan = Scan(scene, page.ink)
    if (ink := _ink_if_two_valued(scene, scan)) is not None:
        page, energy = structs.replace(page, ink=scan.ink), settled_energy(ink, grid, penalty)
    else:
        page, paper = fit_page(scan, page)
        energy = page_energy(paper, page, grid, penalty, pairwise.edge_aware)
    solution = _solve(energy, spec.inference)
    result = Result.of(
        solution.labels == 0, spec.replace(page=page, pairwise=pairwise), solution, started, scene
    )
    result.details["ink_share"] = int(np.count_nonzero(solution.labels)) / grid.size
    result.details["axes"] = scene.axes
    return result


def _ink_if_two_valued(scene: Scene, scan: Scan) -> Array | None:
    values = few_values(scene.image, 2, scene.informative)
    if values is None or len(values.table) < 2:
        return None
    darker = int(values.table.sum(axis=1, dtype=np.float64).argmin())
    ink = (values.index == darker) == (scan.ink == "dark")
    return ink if scene.observed is None else ink & scene.observed


def _solve(energy: PageEnergy, settings: Inference) -> Solution:
    """Unpack and solve one tile at a time, as a large page's whole field would not fit the budget."""

    def solve_tile(tile: Model, start: Array | None = None) -> Solution:
        assert isinstance(tile, PageEnergy)
        return solve(tile.field(), settings)

    started, grid = time.perf_counter(), energy.grid
    working = Mover.bytes_per_pixel(grid) + 4 * len(grid.offsets) + 12
    budget = min(settings.max_memory, _MOST_FOR_A_TILE + 6 * grid.size // MEBIBYTE)
    tiles = plan_tiles(energy, working, 0, budget)
    solution = solve_tile(energy) if len(tiles) == 1 else solve_in_tiles(energy, None, tiles, solve_tile)
    solution.seconds = time.perf_counter() - started
    return solution
