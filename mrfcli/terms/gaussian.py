"""The data term for Gaussian noise."""

from typing import TYPE_CHECKING

from mrfcli.model.arrays import Array
from mrfcli.terms.numeric import AdditiveTerm

if TYPE_CHECKING:
    from mrfcli.model.continuous import Fidelity


class Gaussian(AdditiveTerm, frozen=True, kw_only=True, tag="gaussian"):
    """(x - y)^2 / (2 sigma^2)."""

    def cost(self, seen: Array, values: Array, channel: int) -> Array:
        return ((values - seen) / self.sigma_of(channel)) ** 2 / 2

    def fidelity(self) -> Fidelity:
        from mrfcli.model.continuous import Fidelity

        return Fidelity("squared", self.sigmas**-2)
