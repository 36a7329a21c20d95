"""Draws a label image from a prior: the Ising and Potts models, or any other pairwise kind."""

import math
import operator
import time
from collections.abc import Sequence
from functools import reduce
from typing import Any, Unpack

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from mrfcli.errors import InputError, UsageError
from mrfcli.machine import memory_limit
from mrfcli.model.arrays import Array, label_dtype
from mrfcli.model.field import Field
from mrfcli.model.grid import Grid
from mrfcli.model.scene import Scene
from mrfcli.model.unary import Unary
from mrfcli.solvers.base import Solution
from mrfcli.solvers.driver import LogRow, Step, Stepper, drive
from mrfcli.solvers.mixing import split_r_hat
from mrfcli.solvers.sampling import Gibbs
from mrfcli.solvers.solve import solver_class
from mrfcli.spec.request import Request, SpecOptions
from mrfcli.spec.schema import Spec
from mrfcli.tasks.result import Result

_SECTIONS = ("labels", "pairwise", "sampling", "inference")
_UNSETTLED = 1.5  # of R-hat


def sample(
    shape: Sequence[int],
    *,
    field: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    frames: int = 0,
    **options: Unpack[SpecOptions],
) -> Result:
    """Draw labels with probability proportional to exp(-E), on a grid with free edges.

    The image is the chain's last state. Each row of the log has the `magnetisation`, and `details` has
    averages after the burn-in: `mean_abs_magnetisation`, `energy_per_site`, `susceptibility` and
    `heat_capacity`.

    Args:
        shape: (H, W) or (Z, H, W).
        field: nats in favour of the last label, as one number or (*shape), or (*shape, K) of each label.
            It adds to `sampling.field`.
        spacing: the physical step along each axis. Only the ratios matter.
        frames: keep up to this many evenly spaced states in `maps["frames"]`; of a volume, the middle slice.
        options: `config`, `settings`, `alpha`, `method`, `iterations` and `seed`. Of a spec for another
            command, such as a learned one, only the labels and the pairwise section are used.
    """
    started, shape = time.perf_counter(), tuple(map(operator.index, shape))
    if len(shape) not in (2, 3) or min(shape) < 1:
        raise UsageError(f"the shape must be two or three sizes of 1 or more, not {shape}")
    if frames < 0:
        raise UsageError(f"frames cannot be {frames}")
    spacing = Scene.of(np.zeros((1,) * len(shape)), spacing=spacing).spacing
    spec = _prior_spec(Request.of(**options))
    assert spec.pairwise and spec.sampling and not isinstance(spec.labels, str)
    values = np.array(spec.labels) if isinstance(spec.labels, list) else np.arange(spec.labels)
    grid = Grid.regular(shape, spec.pairwise.neighbors, spacing)
    needed = grid.size * (32 + 8 * len(values) + 2 * spec.inference.chains) >> 20
    if needed > memory_limit() >> 20 or grid.size >= 1 << 31:
        raise InputError(
            f"a draw of shape {tuple(shape)} needs about {needed:,} MiB; the limits, whatever --max-memory "
            f"is, are {memory_limit() >> 20:,} MiB and 2^31 pixels, so lower the size"
        )
    if needed > spec.inference.max_memory:
        raise InputError(
            f"a draw cannot be made in tiles, and this one needs about {needed:,} MiB, over the budget of "
            f"{spec.inference.max_memory:,} MiB; give --max-memory {needed} or lower the size"
        )
    unary = _external_field(shape, len(values), spec.sampling.field, field)
    model = Field(grid, unary, spec.pairwise.penalty(values))
    method, coupling = spec.inference.method, _coupling(model)
    if is_auto := method == "auto":
        method = "swendsen-wang" if coupling > 0.85 else "gibbs"
    is_ordered = spec.sampling.start == "ordered"
    if spec.sampling.start == "auto":
        # Domains that grow from disorder take far longer to merge than a run lasts.
        is_ordered = is_auto and field is None and abs(coupling) > 1
        spec = spec.replace(
            sampling=structs.replace(spec.sampling, start="ordered" if is_ordered else "random")
        )
    settings, kind = structs.replace(spec.inference, method=method), solver_class(method)
    if not issubclass(kind, Gibbs):
        raise UsageError(f"{method} draws no samples; use gibbs, metropolis, swendsen-wang or anneal")
    if objection := kind.objection(model, settings):
        raise UsageError(objection)

    solving = time.perf_counter()
    start = _ordered_state(model, coupling < 0, settings.seed) if is_ordered else None
    chain = _Watched(kind(model, settings, start), settings.iterations, frames)
    history = drive(chain, settings.iterations, 0, solving)
    labels, energy = chain.sampler.current, history.log[-1]["energy"]
    burn_in = settings.iterations // 5 if settings.burn_in == "auto" else settings.burn_in
    details = _averages(history.log[min(burn_in, settings.iterations - 1) :], grid.size)
    solution = Solution(labels, energy, method, history, time.perf_counter() - solving, details=details)
    if isinstance(spec.labels, list):
        labels = values.astype(
            np.result_type(*map(np.min_scalar_type, values)) if values.dtype.kind == "i" else float
        )[labels]
    result = Result.of(labels, spec, solution, started)
    if is_auto and (details["r_hat"] or 1) > _UNSETTLED:
        result.add_warning("the energy is still drifting, so a true draw needs more --iterations")
    if frames:
        result.maps["frames"] = np.stack(chain.frames)
    return result


def _prior_spec(request: Request) -> Spec:
    layers = []
    for source, layer in request.layers:
        is_foreign = layer.get("preset", "sample") != "sample" or "unary" in layer
        kept = {name: layer[name] for name in _SECTIONS[: 2 if is_foreign else None] if name in layer}
        if is_foreign and not kept:
            raise UsageError(
                f"{source}: this is for another command, and has no prior of its own to draw from"
            )
        layers.append((source, kept))
    spec = structs.replace(request, layers=tuple(layers)).resolve("sample")
    assert spec.pairwise
    if spec.pairwise.alpha == "auto" or spec.pairwise.edge_aware:
        key = "pairwise.edge_aware" if spec.pairwise.edge_aware else "an alpha of auto"
        raise UsageError(f"{key} needs an image, and a draw from the prior has none")
    rows = getattr(spec.pairwise, "table", None)
    if spec.labels == "auto" or (rows and request.given("labels") is None):
        return spec.replace(labels=len(rows) if rows else 2)
    return spec


def _external_field(
    shape: tuple[int, ...], count: int, uniform: float | list[float], local: ArrayLike | None
) -> Unary:
    last = np.arange(count) == count - 1
    favour = np.array(uniform) if isinstance(uniform, list) else uniform * last
    if len(favour) != count:
        raise UsageError(f"sampling.field has {len(favour)} values, but there are {count} labels")
    if local is None:
        return Unary(0.0 - favour[None], np.zeros(shape, np.uint8))
    local = np.asarray(local, np.float32)
    local = local if local.ndim else np.full(shape, local)
    if local.shape not in (shape, (*shape, count)):
        raise InputError(f"the field has shape {local.shape}, not {shape} or {(*shape, count)}")
    if not (np.abs(local) <= 1e12).all():
        raise InputError("the field must be finite, and at most 1e12 nats")
    return Unary.per_pixel(
        -favour.astype(np.float32) - (local[..., None] * last if local.shape == shape else local)
    )


def _coupling(model: Field) -> float:
    """Alpha as a share of its value at the transition, which is log(1 + sqrt(K)) on the square grid.

    It is negative if two labels would rather form a checkerboard, and 0 where no transition is known.
    """
    count, pull, table = model.label_count, float(model.grid.strengths.sum()), model.penalty.table
    critical = max((2 if pull <= 2 else 1.5) * math.log(1 + math.sqrt(count)), math.log(count))
    alpha = float(table[0, -1])
    is_bipartite = count == 2 and (np.abs(model.grid.offsets).sum(axis=1) == 1).all()
    is_potts = (table == alpha * (1 - np.eye(count))).all()
    return alpha * pull / critical if is_potts and (alpha > 0 or is_bipartite) else 0.0


def _ordered_state(model: Field, alternate: bool, seed: int) -> Array:
    """The most favoured label everywhere, or one of the two checkerboards."""
    shape, dtype = model.grid.shape, label_dtype(model.label_count)
    if alternate:
        parities = [(places % 2).astype(dtype) for places in np.indices(shape, sparse=True)]
        return reduce(np.bitwise_xor, parities) ^ (seed % 2 == 1)
    return np.full(shape, model.label_count - 1 - int(model.unary.table.sum(axis=0)[::-1].argmin()), dtype)


class _Watched(Stepper):
    """A sampler whose magnetisation is logged, and some of whose states are kept."""

    def __init__(self, sampler: Gibbs, sweeps: int, frames: int) -> None:
        self.sampler, self.limit_reason = sampler, sampler.limit_reason
        self.frames: list[Array] = []
        self._filmed = set(np.linspace(sweeps, 1, min(frames, sweeps)).round().tolist())
        self._sweep = 0

    def step(self) -> Step:
        step, labels = self.sampler.step(), self.sampler.current
        step.extra["magnetisation"] = magnetisation(labels, self.sampler.field.label_count)
        self._sweep += 1
        if self._sweep in self._filmed:
            self.frames.append((labels if labels.ndim == 2 else labels[len(labels) // 2]).copy())
        return step


def magnetisation(labels: Array, count: int) -> float:
    """For two labels the mean spin, from -1 to 1. For more, 0 at equal shares and 1 when one has all."""
    if count <= 2:
        return 2 * int(np.count_nonzero(labels)) / labels.size - 1
    if count <= 8:
        most = max(int(np.count_nonzero(labels == label)) for label in range(count))
    else:
        most = int(np.bincount(labels.ravel()).max())
    return (count * most / labels.size - 1) / (count - 1)


def _averages(rows: list[LogRow], sites: int) -> dict[str, Any]:
    energies = np.array([row["energy"] for row in rows])
    order = np.abs([row["magnetisation"] for row in rows])
    return {
        "magnetisation": rows[-1]["magnetisation"],
        "mean_abs_magnetisation": float(order.mean()),
        "energy_per_site": float(energies.mean() / sites),
        "susceptibility": float(sites * order.var()),
        "heat_capacity": float(energies.var() / sites),
        "r_hat": split_r_hat(energies[None]),
    }
