# cython: infer_types=True
"""Updates of single pixels given their neighbours: Gibbs, Metropolis, ICM and mean field."""

import cython
from cython.cimports.libc.math import fabsf

from mrfcli.kernels.inline.lattice import (
    RUN,
    Lattice,
    choose_least,
    copy_rows,
    free_scratch,
    largest,
    new_scratch,
    to_probabilities,
)
from mrfcli.kernels.inline.maths import fast_exp, greater, lesser, logistic, single, total
from mrfcli.kernels.inline.randomness import random_unit


@cython.final
@cython.cclass
class Sites(Lattice):
    """Each method updates the runs from `first` to `last`. Labels are (lines, stride).

    `sums`, (lines, K, stride), gathers the marginals of a sampler. An update that is not `coupled` ignores
    the neighbours, which makes a starting state.
    """

    def gibbs(
        self,
        labels: cython.ushort[:, ::1],
        sums: cython.float[:, :, ::1] | None,
        key: cython.ulonglong,
        coldness: cython.float,
        coupled: cython.bint,
        first: cython.Py_ssize_t,
        last: cython.Py_ssize_t,
    ) -> None:
        """Draw from each conditional at inverse temperature `coldness`, and add the conditional to `sums`."""
        summing: cython.bint = sums is not None
        scores: cython.p_float = new_scratch(self.count)
        luck = cython.declare(cython.float[256])
        drawn = cython.declare(cython.float[256])
        run: cython.Py_ssize_t
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        with cython.nogil:
            for run in range(first, last):
                line, start, n = self.runs[run, 0], self.runs[run, 1], self.runs[run, 2]
                self._conditional_costs(scores, labels, run, coupled)
                to_probabilities(scores, luck, coldness, self.count, n)
                _draw_uniform(luck, key, line * self.stride + start, n)
                for i in range(n):
                    drawn[i] = 0
                for k in range(self.count):
                    label: cython.float = k
                    for i in range(n):
                        # The last possible label reached wins, so rounding never picks an impossible one.
                        chance: cython.float = scores[k * RUN + i]
                        reached: cython.bint = (luck[i] >= 0) & (chance > 0)
                        drawn[i] = greater(drawn[i], label if reached else single(0))
                        luck[i] -= chance
                    if summing:
                        for i in range(n):
                            sums[line, k, start + i] += scores[k * RUN + i]
                for i in range(n):
                    labels[line, start + i] = cython.cast(cython.int, drawn[i])
        free_scratch(scores)

    def gibbs_two_labels(
        self,
        labels: cython.ushort[:, ::1],
        sums: cython.float[:, :, ::1] | None,
        key: cython.ulonglong,
        coldness: cython.float,
        coupled: cython.bint,
        first: cython.Py_ssize_t,
        last: cython.Py_ssize_t,
    ) -> None:
        """`gibbs` for a Potts penalty, where `costs` (as log-odds) and `sums` hold label 1 alone."""
        summing: cython.bint = sums is not None
        chance = cython.declare(cython.float[256])
        luck = cython.declare(cython.float[256])
        half: cython.Py_ssize_t = self.weights.shape[1]
        run: cython.Py_ssize_t
        d: cython.Py_ssize_t
        i: cython.Py_ssize_t
        with cython.nogil:
            for run in range(first, last):
                line, start, n = self.runs[run, 0], self.runs[run, 1], self.runs[run, 2]
                against: cython.p_float = cython.address(self.costs[line, 0, start])
                for d in range(half if coupled else 0):
                    # Both sides of an axis in one pass. At a border, the only side counts twice by half.
                    one: cython.Py_ssize_t = d if self.links[line, d, 0] >= 0 else d + half
                    two: cython.Py_ssize_t = d + half if self.links[line, d + half, 0] >= 0 else d
                    if self.links[line, one, 0] < 0:
                        continue
                    ties_one: cython.p_float = self.weights_towards(line, start, one)
                    ties_two: cython.p_float = self.weights_towards(line, start, two)
                    side_one = cython.address(
                        labels[self.links[line, one, 0], start + self.links[line, one, 1]]
                    )
                    side_two = cython.address(
                        labels[self.links[line, two, 0], start + self.links[line, two, 1]]
                    )
                    pull: cython.float = self.cap if one == two else 2 * self.cap
                    for i in range(n):
                        votes: cython.float = ties_one[i] * (single(side_one[i]) - single(0.5))
                        votes += ties_two[i] * (single(side_two[i]) - single(0.5))
                        chance[i] = against[i] - pull * votes
                    against = chance
                for i in range(n):
                    chance[i] = lesser(greater(-coldness * against[i], -40), 40)
                for i in range(n):
                    chance[i] = logistic(chance[i])
                _draw_uniform(luck, key, line * self.stride + start, n)
                own = cython.address(labels[line, start])
                for i in range(n):
                    own[i] = single(1) - luck[i] <= chance[i]
                if summing:
                    tally: cython.p_float = cython.address(sums[line, 0, start])
                    for i in range(n):
                        tally[i] += chance[i]

    def metropolis(
        self,
        labels: cython.ushort[:, ::1],
        sums: cython.float[:, :, ::1] | None,
        key: cython.ulonglong,
        reach: cython.int,
        first: cython.Py_ssize_t,
        last: cython.Py_ssize_t,
    ) -> None:
        """Propose a label within `reach` of the present one, wrapping round; any label if `reach` is 0."""
        summing: cython.bint = sums is not None
        luck = cython.declare(cython.float[256])
        rise = cython.declare(cython.float[256])
        proposed = cython.declare(cython.int[256])
        count: cython.int = self.count
        choices: cython.float = 2 * reach + 1 if reach else count
        table: cython.p_float = cython.address(self.table[0, 0])
        cap: cython.float = self.cap
        stride: cython.Py_ssize_t = self.stride
        run: cython.Py_ssize_t
        d: cython.Py_ssize_t
        i: cython.Py_ssize_t
        with cython.nogil:
            for run in range(first, last):
                line, start, n = self.runs[run, 0], self.runs[run, 1], self.runs[run, 2]
                own = cython.address(labels[line, start])
                _draw_uniform(luck, key, line * stride + start, n)
                for i in range(n):
                    label: cython.int = own[i] + cython.cast(cython.int, luck[i] * choices) - reach
                    proposed[i] = label + (count if label < 0 else 0) - (count if label >= count else 0)
                costs: cython.p_float = cython.address(self.costs[line, 0, start])
                for i in range(n):
                    rise[i] = costs[proposed[i] * stride + i] - costs[own[i] * stride + i]
                for d in range(self.links.shape[1]):
                    if self.links[line, d, 0] < 0:
                        continue
                    weights: cython.p_float = self.weights_towards(line, start, d)
                    beside = cython.address(labels[self.links[line, d, 0], start + self.links[line, d, 1]])
                    if self.is_potts:
                        for i in range(n):
                            broken: cython.int = (own[i] == beside[i]) - (proposed[i] == beside[i])
                            rise[i] += weights[i] * cap * single(broken)
                    else:
                        for i in range(n):
                            row: cython.p_float = table + beside[i] * count
                            rise[i] += weights[i] * (row[proposed[i]] - row[own[i]])
                _draw_uniform(luck, (key >> 32) | (key << 32), line * stride + start, n)
                for i in range(n):
                    own[i] += (proposed[i] - own[i]) * (luck[i] < fast_exp(-rise[i]))
                if summing:
                    for i in range(n):
                        sums[line, own[i], start + i] += 1

    def modes(
        self,
        labels: cython.ushort[:, ::1],
        coupled: cython.bint,
        first: cython.Py_ssize_t,
        last: cython.Py_ssize_t,
    ) -> None:
        """Give each pixel its cheapest label, unless the present one is as cheap."""
        scores: cython.p_float = new_scratch(self.count)
        chosen = cython.declare(cython.ushort[256])
        run: cython.Py_ssize_t
        i: cython.Py_ssize_t
        with cython.nogil:
            for run in range(first, last):
                n = self.runs[run, 2]
                own = cython.address(labels[self.runs[run, 0], self.runs[run, 1]])
                self._conditional_costs(scores, labels, run, coupled)
                choose_least(chosen, scores, self.count, n)
                for i in range(n):
                    if chosen[i] != own[i] and scores[chosen[i] * RUN + i] < scores[own[i] * RUN + i]:
                        own[i] = chosen[i]
        free_scratch(scores)

    def mean_field(
        self,
        labels: cython.ushort[:, ::1],
        beliefs: cython.float[:, :, ::1],
        tallies: cython.double[::1],
        damping: cython.float,
        coupled: cython.bint,
        first: cython.Py_ssize_t,
        last: cython.Py_ssize_t,
    ) -> float:
        """Returns the largest change in a probability.

        `tallies` receives each run's part of the free energy, less `cap` for each unit of edge weight.
        """
        count, stride = self.count, self.stride
        scores: cython.p_float = new_scratch(3 * count + 1)
        ahead: cython.p_float = scores + count * RUN
        votes: cython.p_float = ahead + count * RUN
        moved: cython.p_float = votes + count * RUN
        free_energy = cython.declare(cython.float[256])
        run: cython.Py_ssize_t
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        with cython.nogil:
            for run in range(first, last):
                line, start, n = self.runs[run, 0], self.runs[run, 1], self.runs[run, 2]
                copy_rows(scores, cython.address(self.costs[line, 0, start]), stride, count, n)
                if coupled:
                    self._add_expected_costs(scores, ahead, votes, beliefs, run, True)
                # Edges to pixels not yet visited are counted later, from their other end.
                waiting: cython.bint = coupled and self._add_expected_costs(
                    scores, ahead, votes, beliefs, run, False
                )
                choose_least(cython.address(labels[line, start]), scores, count, n)
                to_probabilities(scores, free_energy, 1, count, n)
                own: cython.p_float = cython.address(beliefs[line, 0, start])
                for k in range(count):
                    if waiting:
                        for i in range(n):
                            free_energy[i] -= scores[k * RUN + i] * ahead[k * RUN + i]
                    for i in range(n):
                        change: cython.float = own[k * stride + i] - scores[k * RUN + i]
                        moved[i] = greater(moved[i], fabsf(change))
                        own[k * stride + i] = scores[k * RUN + i] + damping * change
                tallies[run] = total(free_energy, n)
        residual: cython.float = largest(moved, RUN)
        free_scratch(scores)
        return residual

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _conditional_costs(
        self,
        scores: cython.p_float,
        labels: cython.ushort[:, ::1],
        run: cython.Py_ssize_t,
        coupled: cython.bint,
    ) -> cython.void:
        line, start, n = self.runs[run, 0], self.runs[run, 1], self.runs[run, 2]
        d: cython.Py_ssize_t
        copy_rows(scores, cython.address(self.costs[line, 0, start]), self.stride, self.count, n)
        for d in range(self.links.shape[1] if coupled else 0):
            if self.links[line, d, 0] >= 0:
                beside = cython.address(labels[self.links[line, d, 0], start + self.links[line, d, 1]])
                self.add_pair_costs(scores, self.weights_towards(line, start, d), beside, n)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _add_expected_costs(
        self,
        scores: cython.p_float,
        expected: cython.p_float,
        votes: cython.p_float,
        beliefs: cython.float[:, :, ::1],
        run: cython.Py_ssize_t,
        earlier: cython.bint,
    ) -> cython.bint:
        """Add the mean of V - cap over the earlier or the later neighbours, if any; `expected` keeps it."""
        line, start, n = self.runs[run, 0], self.runs[run, 1], self.runs[run, 2]
        count, stride = self.count, self.stride
        found: cython.bint = False
        a: cython.Py_ssize_t
        d: cython.Py_ssize_t
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        for d in range(self.links.shape[1]):
            if self.links[line, d, 0] < 0 or self.links[line, d, 2] != earlier:
                continue
            weights: cython.p_float = self.weights_towards(line, start, d)
            beside = cython.address(beliefs[self.links[line, d, 0], 0, start + self.links[line, d, 1]])
            for k in range(count):
                for i in range(n):
                    so_far: cython.float = votes[k * RUN + i] if found else single(0)
                    votes[k * RUN + i] = so_far + weights[i] * beside[k * stride + i]
            found = True
        for k in range(count if found else 0):
            lowest: cython.Py_ssize_t = max(0, k - self.band)
            for a in range(lowest, min(count, k + self.band + 1)):
                saving: cython.float = self.table[k, a] - self.cap
                for i in range(n):
                    so_far = expected[k * RUN + i] if a > lowest else single(0)
                    expected[k * RUN + i] = so_far + saving * votes[a * RUN + i]
            for i in range(n):
                scores[k * RUN + i] += expected[k * RUN + i]
        return found


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _draw_uniform(
    luck: cython.p_float, key: cython.ulonglong, position: cython.Py_ssize_t, n: cython.Py_ssize_t
) -> cython.void:
    i: cython.int
    for i in range(cython.cast(cython.int, n)):
        luck[i] = random_unit(key, cython.cast(cython.uint, position) + cython.cast(cython.uint, i))
