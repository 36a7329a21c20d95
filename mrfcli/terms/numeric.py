"""What the data terms for continuous tone have in common."""

from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from msgspec import Meta, structs

from mrfcli.errors import InputError
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.scene import Scene
from mrfcli.terms.base import Auto, Positive, Term

if TYPE_CHECKING:
    from mrfcli.model.continuous import Fidelity


class NumericTerm(Term, frozen=True, kw_only=True):
    """A cost of the value given the observation, which is 0 where the two are equal.

    A kind needs `fitted`, `variance` and `cost` to work with every solver over levels. With `fidelity`
    it is solved in continuous values too.
    """

    def fitted(self, scene: Scene) -> Self:
        """This term with every `auto` estimated."""
        raise NotImplementedError

    def learned(self, seen: Array, clean: Array) -> Self:
        """This term with what can be measured from (N, C) observations and their true values."""
        return self

    def variance(self, seen: Array) -> Array:
        """The noise's variance at observations (..., C), in any shape that broadcasts to theirs."""
        raise NotImplementedError

    def cost(self, seen: Array, values: Array, channel: int) -> Array:
        """Nats for values given observations of one channel; the two arrays broadcast."""
        raise NotImplementedError

    def fidelity(self) -> Fidelity | None:
        """The same cost in a convex form that the continuous solver knows, if it has one."""
        return None

    def clip_scene(self, scene: Scene) -> Scene:
        """Return the scene with its values raised to the lowest at which `cost` is defined."""
        return scene

    def trusted(self, scene: Scene) -> Mask | None:
        """(*shape, C): the values that say anything about the truth; None for all."""
        return None


class AdditiveTerm(NumericTerm, frozen=True, kw_only=True):
    """Noise of the same strength at every brightness."""

    sigma: Annotated[
        Positive | Annotated[list[Positive], Meta(min_length=1)] | Auto,
        Meta(description="The noise's standard deviation in the image's units, or one for each channel."),
    ] = "auto"

    @property
    def sigmas(self) -> Array:
        return np.array(self.sigma, np.float64, ndmin=1)

    def sigma_of(self, channel: int) -> float:
        return float(self.sigmas[channel % len(self.sigmas)])

    def fitted(self, scene: Scene) -> Self:
        channels = scene.image.shape[-1]
        if self.sigma != "auto":
            if len(self.sigmas) not in (1, channels):
                raise InputError(f"unary.sigma has {len(self.sigmas)} values for {channels} channel(s)")
            return self
        from mrfcli.terms.noise import estimate_sigma, faintest_noise

        usable, trusted = scene.informative, self.trusted(scene)
        if trusted is not None:
            usable = trusted if usable is None else trusted & usable[..., None]
        sigmas = estimate_sigma(scene.image, usable)
        return self._with_sigmas(
            np.maximum(sigmas, faintest_noise(scene)), negligible=scene.image.dtype.kind != "f"
        )

    def learned(self, seen: Array, clean: Array) -> Self:
        if self.sigma != "auto":
            return self
        errors, clear = seen - clean, unclipped(seen, clean)
        sigmas = np.sqrt((errors**2 * clear).sum(axis=0) / np.maximum(clear.sum(axis=0), 1))
        return self._with_sigmas(sigmas, negligible=0) if sigmas.all() else self

    def _with_sigmas(self, sigmas: Array, negligible: float) -> Self:
        """One sigma, unless the channels clearly differ."""
        if sigmas.max() > max(1.3 * sigmas.min(), negligible):
            return structs.replace(self, sigma=[rounded(sigma) for sigma in sigmas])
        return structs.replace(self, sigma=rounded(sigmas.mean()))

    def variance(self, seen: Array) -> Array:
        return self.sigmas**2


def unclipped(seen: Array, clean: Array) -> Mask:
    """Which values lie so far from the extremes that their noise is whole; if few do, all not at them."""
    low, high = seen.min(), seen.max()
    inside = (low < seen) & (seen < high)
    margin = 3.5 * np.sqrt(np.mean((seen - clean)[inside] ** 2)) if inside.any() else 0
    clear = inside & (low + margin < clean) & (clean < high - margin)
    return clear if clear.sum() > 0.05 * inside.sum() else inside


def rounded(estimate: float, digits: int = 4) -> float:
    """An estimate short enough to print in full, so that giving it back repeats the run."""
    return float(f"{estimate:.{digits}g}")
