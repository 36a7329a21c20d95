"""The data term for photon noise."""

import math
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from msgspec import Meta, structs

from mrfcli.model.arrays import Array
from mrfcli.model.pixels import cast_like
from mrfcli.model.scene import Scene
from mrfcli.terms.base import Auto, Positive, known
from mrfcli.terms.numeric import NumericTerm, rounded, unclipped

if TYPE_CHECKING:
    from mrfcli.model.continuous import Fidelity

_FEWEST_PHOTONS = 1e-6  # keeps the logarithm finite


class Poisson(NumericTerm, frozen=True, kw_only=True, tag="poisson"):
    """(x - y - y log(x / y)) / gain, with x and y measured from `offset`: photon and read noise."""

    gain: Annotated[
        Positive | Auto, Meta(description="The value of one photon: variance = gain * (value - offset).")
    ] = "auto"
    offset: Annotated[
        float | Auto,
        Meta(description="The value without variance: the black level, less read noise^2 / gain."),
    ] = "auto"

    def fitted(self, scene: Scene) -> Self:
        """`mrfcli.estimation.noise_model` resolves the automatic keys."""
        return self

    def learned(self, seen: Array, clean: Array) -> Self:
        """The offset stays free, as the black level may differ between images."""
        clear = unclipped(seen, clean)
        if self.gain != "auto" or not clear.any() or not np.ptp(clean[clear]):
            return self
        squares = (seen - clean) ** 2
        rough = np.polyval(np.polyfit(clean[clear], squares[clear], 1), clean)
        # Dim values have less noise, so they can lie nearer the limit, and they say more.
        variance = np.maximum(rough, squares[clear].mean() / 10 or 1)
        clear |= 3.5 * np.sqrt(variance) < np.minimum(clean - seen.min(), seen.max() - clean)
        gain = np.polyfit(clean[clear], squares[clear], 1, w=1 / variance[clear])[0]
        return structs.replace(self, gain=rounded(gain)) if gain > 0 else self

    def variance(self, seen: Array) -> Array:
        return known(self.gain) * np.maximum(seen - known(self.offset), 0)

    def clip_scene(self, scene: Scene) -> Scene:
        """Read noise can put a value below the offset; it then counts as no photons."""
        image, offset = scene.image, known(self.offset)
        is_below = image < offset
        if not is_below.any():
            return scene
        lowest = cast_like(
            np.array(offset if image.dtype.kind == "f" else math.ceil(offset), float), image.dtype
        )
        lowest = (
            np.nextafter(lowest, np.inf, dtype=image.dtype)
            if float(lowest) < offset and image.dtype.kind == "f"
            else lowest
        )
        return structs.replace(scene, image=np.where(is_below, lowest, image))

    def invert_variance(self, variances: Array) -> Array:
        """Return the values at which the noise has these variances."""
        return known(self.offset) + variances / known(self.gain)

    def estimate_variance_floor(self, values: Array) -> float:
        """Return the variance of the read noise that puts some of `values` below the offset, or 0."""
        below = values[values < known(self.offset)] - known(self.offset)
        return float(np.square(below).mean()) if below.size else 0.0

    def cost(self, seen: Array, values: Array, channel: int) -> Array:
        counted, expected = (
            np.maximum((level - known(self.offset)) / known(self.gain), _FEWEST_PHOTONS)
            for level in (seen, values)
        )
        return expected - counted - counted * np.log(expected / counted)

    def fidelity(self) -> Fidelity:
        from mrfcli.model.continuous import Fidelity

        return Fidelity("poisson", np.array([1 / known(self.gain)]), known(self.offset))
