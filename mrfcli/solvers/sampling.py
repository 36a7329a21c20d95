"""Markov chain Monte Carlo: Gibbs and Metropolis sampling, and simulated annealing."""

import random
from functools import partial
from typing import Any

import numpy as np

from mrfcli.model.arrays import Array
from mrfcli.model.field import Field
from mrfcli.model.unary import FORBIDDEN
from mrfcli.solvers.driver import Step
from mrfcli.solvers.local import SiteSolver
from mrfcli.solvers.mixing import split_r_hat
from mrfcli.solvers.packed import PackedField, cost_unit, pack_rows
from mrfcli.solvers.settings import Inference


class Gibbs(SiteSolver):
    """Draws each pixel from its conditional. Marginals average those conditionals after the burn-in.

    After each step, `current` is the first chain's sample, and the log's energy is that sample's.
    """

    gives_marginals = True
    limit_reason = "all sweeps done"

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings)
        self._random = random.Random(settings.seed)
        self._burn_in = settings.iterations // 5 if settings.burn_in == "auto" else settings.burn_in
        self._sums = np.zeros_like(self.packed.costs)
        self._sweeps = 0
        self._energies: list[list[float]] = []
        self.chains = [self.layout.zeros(dtype=np.uint16) for _ in range(settings.chains)]
        # The first chain starts from the data alone, and the others far apart, so that poor mixing shows.
        for number, chain in enumerate(self.chains):
            self.draw(chain, None, 0.01 / cost_unit(field) if number else 1, coupled=False)
        if start is not None:
            self.chains[0] = self.packed_start(start)
        self._other_sample = np.zeros_like(self.current)

    @classmethod
    def objection(cls, field: Field, settings: Inference) -> str | None:
        if settings.burn_in != "auto" and settings.burn_in >= settings.iterations:
            return "inference.burn_in leaves no sweeps; inference.iterations includes it, so raise that"
        return None

    @classmethod
    def bytes_per_pixel(cls, field: Field, settings: Inference) -> float:
        return super().bytes_per_pixel(field, settings) + 2 * settings.chains + 4

    @property
    def _uses_log_odds(self) -> bool:
        return self.field.label_count == 2 and self.field.penalty.is_potts

    def pack(self) -> PackedField:
        if not self._uses_log_odds:
            return super().pack()
        table = self.field.unary.table
        odds = pack_rows(self.field, self.layout, (table[:, 1] - table[:, 0]).astype(np.float32), FORBIDDEN)
        return PackedField(self.field, self.layout, odds[:, None])

    def draw(self, chain: Array, sums: Array | None, coldness: float, coupled: bool = True) -> None:
        kernel = self.sites.gibbs_two_labels if self._uses_log_odds else self.sites.gibbs
        self.layout.sweep(partial(kernel, chain, sums, self.next_key(), coldness, coupled), self.work)

    def next_key(self) -> int:
        return self._random.getrandbits(64)

    def advance(self, chain: Array, sums: Array | None) -> None:
        self.draw(chain, sums, 1)

    def step(self) -> Step:
        self._sweeps += 1
        counts = self._sweeps > self._burn_in
        for chain in self.chains:
            self.advance(chain, self._sums if counts else None)
        step = self.assess(self.chains[0])
        if counts:
            self._energies.append([step.energy or 0.0, *map(self._energy_of, self.chains[1:])])
        return step

    def _energy_of(self, chain: Array) -> float:
        self.layout.unpack_labels(chain, self._other_sample)
        return self.field.energy(self._other_sample)

    def labels(self) -> Array:
        draws = len(self._energies) * len(self.chains)
        modes = self._sums[:, 0] > draws / 2 if self._uses_log_odds else self._sums.argmax(axis=1)
        labels = np.zeros_like(self.current)
        self.layout.unpack_labels(modes.astype(np.uint16), labels)
        return labels

    def probabilities(self) -> Array:
        sums = self.layout.unpack(self._sums)
        if self._uses_log_odds:
            ones = np.minimum(sums / (len(self._energies) * len(self.chains)), 1)
            if self.field.grid.mask is not None:
                ones *= self.field.grid.mask[..., None]
            return np.concatenate([1 - ones, ones], axis=-1)
        sums /= sums.sum(axis=-1, keepdims=True)
        return sums

    def details(self) -> dict[str, Any]:
        return {"r_hat": split_r_hat(np.array(self._energies).T)}


class Metropolis(Gibbs):
    """Proposes one label for each pixel, so a sweep costs the same however many labels there are."""

    _uses_log_odds = False

    def advance(self, chain: Array, sums: Array | None) -> None:
        # Among many ordered labels, nearly every distant proposal would be rejected.
        is_local = not self.field.penalty.is_potts and self._sweeps % 4
        reach = self.field.label_count >> (3 + self._sweeps % 4) if is_local else 0
        self.layout.sweep(partial(self.sites.metropolis, chain, sums, self.next_key(), reach), 4)


class Annealing(Gibbs):
    """Gibbs sampling while the temperature falls geometrically, ending cold enough to be a descent."""

    gives_marginals = False

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings, start)
        # Between ordered labels the largest costs are for jumps that never happen; a nat is what matters.
        hot = cost_unit(field) if field.penalty.is_potts else min(cost_unit(field), 1.0)
        quench = max(1, settings.iterations // 20)
        cooling = hot * np.geomspace(1, 0.1, settings.iterations - quench)
        self._temperatures = iter([*cooling.tolist(), *[hot * 1e-4] * quench])

    @classmethod
    def objection(cls, field: Field, settings: Inference) -> str | None:
        return None

    def step(self) -> Step:
        temperature = next(self._temperatures)
        for chain in self.chains:
            self.draw(chain, None, 1 / temperature)
        step = self.assess(min(self.chains, key=self._energy_of) if len(self.chains) > 1 else self.chains[0])
        step.extra = {"temperature": temperature}
        return step

    def labels(self) -> Array:
        return SiteSolver.labels(self)

    def details(self) -> dict[str, Any]:
        return {}
