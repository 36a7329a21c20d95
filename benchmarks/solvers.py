"""The grid solvers: beside PyMaxflow, GCO and NumPy, and for each pixel as the job grows."""

import sys
import tracemalloc
from collections.abc import Iterator

import numpy as np
from harness import MRF, Row, Setting, main, time_call, time_command
from PIL import Image

import mrfcli
from mrfcli.model.field import Field
from mrfcli.model.grid import Grid
from mrfcli.model.penalty import Penalty
from mrfcli.model.unary import Unary
from mrfcli.solvers.settings import SOLVERS, Inference
from mrfcli.solvers.solve import solve
from mrfcli.terms import Linear, Potts, Quadratic
from mrfcli.threads import thread_limit

METHODS = [method for method in SOLVERS if method not in ("primal-dual", "swendsen-wang")]

MAXFLOW_SCRIPT = """
import sys, maxflow, numpy, PIL.Image
page = numpy.asarray(PIL.Image.open(sys.argv[1]))
graph = maxflow.GraphFloat(page.size, 2 * page.size)
pixels = graph.add_grid_nodes(page.shape)
graph.add_grid_edges(pixels, 1.5, maxflow.vonNeumann_structure(2, directed=True), symmetric=True)
graph.add_grid_tedges(pixels, numpy.log(9) * ~page, numpy.log(9) * page)
graph.maxflow()
PIL.Image.fromarray(graph.get_grid_segments(pixels)).save(sys.argv[2])
"""


def regions(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Wavy regions some tens of pixels across."""
    axes = np.indices(shape, np.float32, sparse=True)
    height = sum(np.sin(axis / (11 + 6 * place) + place) for place, axis in enumerate(axes))
    return (np.floor(2 * height).astype(np.int16) * (count // 9 + 1)) % count


def noisy_costs(shape: tuple[int, ...], count: int) -> Unary:
    costs = np.random.default_rng(0).standard_normal((*shape, count), np.float32)
    costs -= np.float32(1 + np.log(count) / 2) * (regions(shape, count)[..., None] == np.arange(count))
    return Unary.per_pixel(costs)


def speckled_page(height: int, width: int) -> np.ndarray:
    flips = np.random.default_rng(0).integers(10, size=(height, width), dtype=np.uint8) == 0
    return (regions((height, width), 2) > 0) ^ flips


def binary_pages(setting: Setting) -> Iterator[Row]:
    """`mrf denoise --alpha 1.5` on pages with 10% flips, whole process, beside a PyMaxflow script."""
    source, target = setting.scratch / "page.png", setting.scratch / "clean.png"
    for side in (512, 1296, 4096):
        Image.fromarray(page := speckled_page(side, side)).save(source)
        seconds, memory = time_command(MRF, "denoise", source, "--alpha", 1.5, "-o", target)
        peer, peer_memory = time_command(sys.executable, "-c", MAXFLOW_SCRIPT, source, target)
        yield Row(f"{side} x {side}", seconds, "PyMaxflow", peer, memory, f"peer {peer_memory:.0f} MiB")
        seconds, result = time_call(lambda page=page: mrfcli.denoise(page, alpha=1.5))
        share = seconds / sum(result.seconds.values())
        yield Row(f"{side} x {side}, Python API", seconds, note=f"{share:.2f}x its own fit and solve")


def potts_beside_gco(setting: Setting) -> Iterator[Row]:
    """Eight Potts labels: the time to reach the energy at which GCO's expansion ends."""
    import bkgco

    for side in (200, 640):
        field = Field(Grid.regular((side, side)), noisy_costs((side, side), 8), Penalty.potts(8, 1))

        def expansion(field: Field = field) -> np.ndarray:
            peer = bkgco.GCO.grid(field.grid.shape, 8)
            peer.set_data_cost(np.rint(1000 * field.unary.table).astype(np.int32))
            peer.set_smooth_cost(np.rint(1000 * field.penalty.table).astype(np.int32)).expansion()
            return peer.get_labeling().reshape(field.grid.shape)

        peer_seconds, labels = time_call(expansion, runs=1)
        goal, floor = field.energy(labels), field.unary.table.min(axis=1).sum(dtype=float)
        for method in ("trws", "graphcut"):
            _, found = time_call(lambda f=field, m=method: solve(f, Inference(method=m)), runs=2)
            seconds = next(
                (row["seconds"] for row in found.history.log if row["energy"] <= goal), found.seconds
            )
            note = f"ends at {(found.energy - floor) / (goal - floor):.4f} of its energy"
            yield Row(f"{method}, {side} x {side}", seconds, "GCO", peer_seconds, note=note)


def per_pixel(field: Field, method: str, case: str) -> Row:
    """Five iterations at most, with set-up included, as one traced run for memory and one for time."""
    settings = Inference(method=method, iterations=5, tolerance=0, max_memory=1 << 14)
    tracemalloc.start()
    solve(field, settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds, found = time_call(lambda: solve(field, settings), runs=1)
    size = field.grid.size
    note = f"{seconds / size / len(found.history.log) * 1e9:.3g} ns an iteration, {peak / size:.0f} B"
    return Row(f"{method}, {case}", seconds, mebibytes=peak / 2**20, note=note)


def growth(setting: Setting) -> Iterator[Row]:
    """Time and memory for each pixel of a Potts model, at a usual size and at ten times that."""
    sizes = {2: ((512, 512), (1620, 1620), (64, 64, 64), (138, 138, 138)), 256: ((128, 128), (405, 405))}
    for count, shapes in ((2, sizes[2]), (16, sizes[2]), (256, sizes[256])):
        for shape in shapes:
            field = Field(Grid.regular(shape), noisy_costs(shape, count), Penalty.potts(count, 0.8))
            for method in METHODS:
                yield per_pixel(field, method, f"{count} labels, {' x '.join(map(str, shape))}")


def models(setting: Setting) -> Iterator[Row]:
    """Time and memory for each pixel with 16 labels, for each pairwise kind and neighbourhood."""
    kinds = [Potts(alpha=0.5), Linear(alpha=0.3, truncate=3), Quadratic(alpha=0.2, truncate=9)]
    cases = [(kind, (400, 400), 4) for kind in kinds] + [(kinds[0], (400, 400), 8)]
    for kind, shape, neighbors in cases + [(kinds[0], (54, 54, 54), n) for n in (6, 18, 26)]:
        field = Field(Grid.regular(shape, neighbors), noisy_costs(shape, 16), kind.penalty(np.arange(16)))
        for method in METHODS:
            yield per_pixel(field, method, f"{kind.kind}, {neighbors} neighbours")


def bandwidth(setting: Setting) -> Iterator[Row]:
    """One iteration on one core, on a grid far larger than the cache, beside streaming the same bytes."""
    block = np.ones(1 << 26, np.float32)
    per_byte = time_call(lambda: np.add(block, 1, out=block))[0] / (2 * block.nbytes)
    # Bytes read plus bytes written for each pixel in an iteration, with 4 neighbours. Eight labels make a
    # plane of 32 bytes; `assess` is the unpacking of labels and their energy, which touches every cost.
    plane, assess = 32, 4 + 32
    traffic = [
        ("lbp", 2, 2 + 8 + 2 * 8 + 2 * 2 + 12),  # evidence, messages in, messages out, labels, assess
        ("gibbs", 2, 4 + 2 * 4 + 2 * 2 + 12),  # odds, sums, labels, assess
        ("lbp", 8, 2 * (1 + 4 + 2 * 2) * plane + assess),  # two passes: costs, messages in, messages out
        ("sum-product", 8, 2 * (1 + 4 + 2 * 2) * plane + assess),
        ("trws", 8, 2 * (1 + 2 * 2) * plane + assess),  # two passes: costs, one message an edge
        ("mean-field", 8, (1 + 1 + 2) * plane + assess),  # costs, the neighbours' beliefs, its own
        ("gibbs", 8, (1 + 2) * plane + assess),  # costs, sums
        ("metropolis", 8, (1 + 2) * plane + assess),
        ("icm", 8, plane + assess),
    ]
    for method, count, moved in traffic:
        shape = (4000, 4000) if count == 2 else (1500, 1500)
        field = Field(Grid.regular(shape), noisy_costs(shape, count), Penalty.potts(count, 0.8))
        with thread_limit(1):
            log = solve(
                field, Inference(method=method, iterations=3, burn_in=0, max_memory=1 << 14)
            ).history.log
        seconds, ideal = log[2]["seconds"] - log[1]["seconds"], moved * field.grid.size * per_byte
        note = f"{ideal / seconds:.0%} of {1e-9 / per_byte:.0f} GB/s"
        yield Row(f"{method}, {count} labels", seconds, "streaming", ideal, note=note)


if __name__ == "__main__":
    main(binary_pages, potts_beside_gco, growth, models, bandwidth)
