"""A convex Markov random field over continuous values, and its energy."""

from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct, structs

from mrfcli.kernels.continuous import Problem
from mrfcli.model.arrays import Array, Mask, Window, cropped
from mrfcli.model.grid import Grid
from mrfcli.model.pixels import cast_like
from mrfcli.threads import run_split

_LOSSES = ("squared", "absolute", "poisson")
_UNBOUNDED = 1e15
# Values further out than this many units are solved as if they lay here: single precision would
# lose the rest of the image beside them. That can only lower the optimum, so the bound stays true.
_REACH = 1e5
_STRIP = 1 << 17  # values at a time, so that no temporary is as large as the image


class Fidelity(NamedTuple):
    """weight * loss(x, y): (x - y)^2 / 2, |x - y|, or x - y - y log(x / y) with both taken from `origin`."""

    loss: Literal["squared", "absolute", "poisson"]
    weight: Array  # one, or one for each channel
    origin: float = 0.0


class Smoothness(NamedTuple):
    """strength * rho(d) for neighbours a distance d apart.

    Attributes:
        knee: rho is d^2 / (2 knee) up to this distance and d - knee / 2 beyond; None makes it d^2 / 2.
        chroma: None if each channel has its own d. Otherwise d is the length of the difference over all
            channels, with their departures from their mean multiplied by this.
    """

    strength: float
    knee: float | None
    chroma: float | None = None


class Continuous(Struct, frozen=True):
    """E(x) = fidelity to the data + weighted smoothness over edges, for x (*shape, C) within `limits`.

    Attributes:
        data: (*shape, C) in the user's type, which is also the type of a solution.
        centre, unit: single-precision work is done on (x - centre) / unit.
        trusted: (*shape, C or 1) which values are data; None for all.
        held: (*shape) pixels that must keep their data; None for none.
    """

    grid: Grid
    data: Array
    fidelity: Fidelity
    smoothness: Smoothness
    limits: tuple[float, float]
    centre: float
    unit: float
    trusted: Mask | None = None
    held: Mask | None = None

    def energy(self, labels: Array) -> float:
        """The energy of values of shape (*shape, C)."""
        data = self.planar(self.data, _UNBOUNDED)
        problem, sums = self.problem(data, self.planar(labels, _UNBOUNDED), _UNBOUNDED)

        def add_data(first: int, last: int) -> None:
            problem.measure(first, last, False)
            problem.stretch(self.smoothness.chroma or 1, first, last)

        run_split(add_data, len(data), data.size)
        run_split(lambda first, last: problem.measure(first, last, True), len(data), 2 * data.size)
        return float(sums[:, 0].sum())

    def crop(self, window: Window) -> Continuous:
        parts = {"trusted": cropped(self.trusted, window), "held": cropped(self.held, window)}
        return structs.replace(self, grid=self.grid.crop(window), data=self.data[window], **parts)

    @property
    def weights(self) -> Array:
        """(C,) the fidelity's weights in working units."""
        power = 2 if self.fidelity.loss == "squared" else 1
        return np.broadcast_to(self.fidelity.weight * self.unit**power, self.data.shape[-1:])

    @property
    def prior(self) -> tuple[float, float, float]:
        """The strength, the knee and the steepest slope of the smoothness in working units."""
        strength, knee, _ = self.smoothness
        if knee is None:
            return strength * self.unit**2, 1.0, _UNBOUNDED
        return strength * self.unit, knee / self.unit, 1.0

    def planar(self, values: Array, reach: float = _REACH) -> Array:
        """(rows, C, W) float32 in working units, within the limits and `reach`; NaN becomes the lowest."""
        lines = _lines(values)
        planar, (low, high) = np.empty(lines.shape, np.float32), self._box(reach)
        real, rows = np.promote_types(values.dtype, np.float32), max(1, _STRIP // lines[0].size)

        def convert(first: int, last: int) -> None:
            for start in range(first, last, rows):
                strip = slice(start, min(start + rows, last))
                part = lines[strip].astype(real, order="C")
                with np.errstate(over="ignore"):
                    part -= self.centre
                    part /= self.unit
                if values.dtype.kind == "f":
                    np.copyto(part, low, where=np.isnan(part))
                np.clip(part, low, high, out=planar[strip])

        run_split(convert, len(lines), 2 * lines.size)
        return planar

    def restored(self, values: Array, data: Array) -> Array:
        """(*shape, C) in the user's type and units, from planar values and the planar data.

        Changes are added to the data, so that whatever did not move keeps every digit.
        """
        image = np.empty(self.data.shape, self.data.dtype)
        lines, given = _lines(image), _lines(self.data)
        trusted = None if self.trusted is None else _lines(self.trusted)
        real, rows = np.promote_types(image.dtype, np.float32), max(1, _STRIP // lines[0].size)

        def convert(first: int, last: int) -> None:
            for start in range(first, last, rows):
                strip = slice(start, min(start + rows, last))
                part = (values[strip] - data[strip]).astype(real, copy=False) * self.unit + given[strip]
                if trusted is not None:
                    part = np.where(
                        trusted[strip], part, values[strip].astype(real) * self.unit + self.centre
                    )
                whole = cast_like(part, image.dtype)
                for channel in range(whole.shape[1]):
                    lines[strip, channel] = whole[:, channel]

        run_split(convert, len(lines), 3 * lines.size)
        return image

    def problem(self, data: Array, values: Array, reach: float = _REACH) -> tuple[Problem, Array]:
        """The kernel's view of this model over planar arrays, and the (rows, 2) sums that it adds to."""
        grid, (rows, channels, _) = self.grid, data.shape
        strength, knee, radius = self.prior
        sums, chroma = np.zeros((rows, 2)), self.smoothness.chroma
        arrays = (data, self.planar_weights(), grid.weights_by_row(strength), grid.offsets, values, sums)
        origin = (self.fidelity.origin - self.centre) / self.unit
        fidelity = (_LOSSES.index(self.fidelity.loss), origin, *self._box(reach))
        prior = (knee, radius, chroma or 1, channels if chroma else 1)
        return Problem(arrays, grid.volume_shape[1], fidelity, prior), sums

    def planar_weights(self) -> Array:
        """(rows or 1, C, W) float32: 0 where there are no data, and negative where a value cannot move."""
        width, mask = self.grid.shape[-1], self.grid.mask
        weights = np.repeat(self.weights.astype(np.float32)[None, :, None], width, axis=2)
        if self.trusted is None and self.held is None and mask is None:
            return weights
        weights = np.repeat(weights, self.grid.size // width, axis=0)
        if self.trusted is not None:
            weights *= _lines(self.trusted)
        if self.held is not None:
            np.copyto(weights, -1, where=_lines(self.held[..., None]))
        if mask is not None:
            np.copyto(weights, -1e-30, where=_lines(~mask[..., None]))
        return weights

    def _box(self, reach: float) -> tuple[float, float]:
        low, high = (min(max((limit - self.centre) / self.unit, -reach), reach) for limit in self.limits)
        return low, high


def _lines(image: Array) -> Array:
    """(*shape, C) as (rows, C, W)."""
    return image.reshape(-1, *image.shape[-2:]).transpose(0, 2, 1)
