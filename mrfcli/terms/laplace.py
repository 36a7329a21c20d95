"""The data term for noise with heavy tails."""

import math
from typing import TYPE_CHECKING

import numpy as np

from mrfcli.model.arrays import Array
from mrfcli.terms.numeric import AdditiveTerm

if TYPE_CHECKING:
    from mrfcli.model.continuous import Fidelity


class Laplace(AdditiveTerm, frozen=True, kw_only=True, tag="laplace"):
    """sqrt(2) |x - y| / sigma: noise with heavy tails. An outlier of any size pulls equally hard."""

    def cost(self, seen: Array, values: Array, channel: int) -> Array:
        return math.sqrt(2) / self.sigma_of(channel) * np.abs(values - seen)

    def fidelity(self) -> Fidelity:
        from mrfcli.model.continuous import Fidelity

        return Fidelity("absolute", math.sqrt(2) / self.sigmas)
