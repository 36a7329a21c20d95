"""How much to smooth a classifier's scores, judged from the scores alone.

A pixel's lead is how much less its class costs than the next. After a light smoothing, the leads show how
noisy the scores are and how far an error reaches. Errors that reach further are counted by more pixels, so
they need more smoothing, and so do boundaries that a guide has made cheap. Fine structure looks like noise
too, so that estimate is only a ceiling: less is used if it overrules too much for what it tidies.
"""

import math
from itertools import pairwise

import numpy as np

from mrfcli.fitting.mosaic import patches
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.field import Field
from mrfcli.model.grid import Grid
from mrfcli.model.penalty import Penalty
from mrfcli.model.pixels import boundaries, centred_sums
from mrfcli.model.unary import FORBIDDEN, Unary
from mrfcli.solvers.moves import Mover, commonest_first, expansions, move_between
from mrfcli.threads import run_each

# Smoothness is measured here in mean leads per edge, on a grid of eight neighbours.
_EIGHT_NEIGHBOURS = 2 + math.sqrt(2)
_LIGHT = 0.18  # removes a speck of one or two pixels, but not a line
_MOST = 12.0
_GAIN = {2: 1.7, 3: 1.0}  # by dimensions; this and the powers below were fitted to simulated classifiers
_RUNGS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_TIDINESS = 0.8  # what removing all boundaries is worth, in expected errors of the scores
_SLACK = 0.003  # where the trade is this even, more smoothing wins
_CONTESTED = 20  # pixels further than this from any boundary say nothing about errors
_MOST_SAMPLED = {2: 66_000, 3: 140_000}  # pixels, by dimensions: four patches judge as well as more


class _Patch:
    """A window of the scores, with only the classes that win somewhere in it.

    Attributes:
        raw: each pixel's cheapest class.
        counted: the pixels that have scores and lie near a boundary.
        leads: what each pixel's second class costs more than its first.
        weights: those of the edges, for each direction.
    """

    def __init__(self, field: Field) -> None:
        self.grid = grid = field.grid
        costs = np.moveaxis(field.unary.dense(grid.shape), -1, 0)
        best = costs.argmin(axis=0)
        wins = np.bincount(best.ravel(), minlength=len(costs))
        self.classes = np.sort(np.argsort(-wins, kind="stable")[: max(2, np.count_nonzero(wins))])
        costs = costs[self.classes]
        self.costs = np.minimum(costs - costs.min(axis=0), FORBIDDEN).astype(np.float32)
        self.raw = np.searchsorted(self.classes, best).astype(np.uint16)
        self.leads = self.leads_of(self.raw)
        self.counted = _near_boundary(self.raw, _CONTESTED) & (self.costs.max(axis=0) > 0)
        self.counted &= self.leads < FORBIDDEN / 2
        if grid.mask is not None:
            self.counted &= grid.mask
            self.raw *= grid.mask
        self.weights = [grid.weights(direction) for direction in range(len(grid.offsets))]

    def leads_of(self, labels: Array) -> Array:
        """What the best other class costs more than each pixel's label; negative where that is overruled."""
        others = self.costs.copy()
        np.put_along_axis(others, labels[None], np.inf, 0)
        return others.min(axis=0) - np.take_along_axis(self.costs, labels[None], 0)[0]

    def smoothed(self, alpha: float, start: Array) -> Array:
        count = len(self.costs)
        unary = Unary.per_pixel(np.moveaxis(self.costs, 0, -1))
        mover = Mover(Field(self.grid, unary, Penalty.potts(count, alpha)), start)
        present = commonest_first(start, count)[: np.count_nonzero(np.bincount(start.ravel()))]
        for move in expansions(count, present) if count > 2 else [move_between(0, 1, 2)]:
            mover.make(move)
        return mover.labels.reshape(start.shape)


class _Smoothing:
    """The patches' labels at one smoothness, and their boundaries.

    Attributes:
        length: the boundaries' total weight if there were no guide.
        weight: their total weight.
    """

    def __init__(self, parts: list[_Patch], labels: list[Array]) -> None:
        self.parts, self.labels = parts, labels
        self.length = self.weight = 0.0
        for part, image in zip(parts, labels):
            for direction, strength in enumerate(part.grid.strengths):
                here, there = part.grid.ends(direction)
                weights = part.weights[direction][here][image[here] != image[there]]
                self.length += strength * np.count_nonzero(weights)
                self.weight += float(weights.sum(dtype=np.float64))
        self.counted = np.concatenate([image[part.counted] for part, image in zip(parts, labels)])

    def raised_to(self, alpha: float) -> _Smoothing:
        pairs = list(zip(self.parts, self.labels))
        work = 20 * sum(part.costs.size for part in self.parts)
        return _Smoothing(self.parts, run_each(lambda pair: pair[0].smoothed(alpha, pair[1]), pairs, work))

    def changes(self, other: _Smoothing) -> Mask:
        return self.counted != other.counted


def fitted_alpha(field: Field) -> float:
    """The factor for `field.penalty` that should leave the fewest errors; 0 if one class wins everywhere."""
    grid = field.grid
    best = field.unary.dense(grid.shape)[(slice(None, None, 2),) * len(grid.shape)].argmin(axis=-1)
    where = boundaries(best)
    for axis, size in enumerate(grid.shape):
        where = where.repeat(2, axis)[(slice(None),) * axis + (slice(size),)]
    budget = int(np.clip(400_000 // field.label_count, 50_000, _MOST_SAMPLED[len(grid.shape)]))
    windows = patches(grid.shape, where if grid.mask is None else where & grid.mask, budget)
    parts = run_each(lambda window: _Patch(field.crop(window)), windows, 20 * budget * field.label_count)
    leads = np.concatenate([part.leads[part.counted] for part in parts]).astype(np.float64)
    if not leads.any() or not len(grid.offsets):
        return 0.0
    lead = float(leads.mean())
    tie = (
        1.0 if grid.modulation is None else float(np.mean([grid.modulation[:, *at].mean() for at in windows]))
    )
    unit = lead * _EIGHT_NEIGHBOURS / (tie * float(grid.strengths.sum()))

    raw = _Smoothing(parts, [part.raw for part in parts])
    light = raw.raised_to(_LIGHT * unit)
    noise, roughness, is_speckled = _errors(light)
    cheapness = (tie * light.length + 1) / (light.weight + 1)
    smoothness = _GAIN[len(grid.shape)] * (noise / lead) ** 3 * roughness**-0.45 * cheapness**0.9
    # Where labels are so scrambled that the light smoothing cannot bite, its measures mean nothing.
    least = 0.6 if light.length > 0.35 * len(leads) * grid.strengths.sum() else 0.0
    if is_speckled:  # specks add little noise, but must go however confident they are
        removed = light.changes(raw)
        resistance = leads[removed].sum() / max(raw.weight - light.weight, 1) / unit
        # Where specks are common they clump, and thin lines are broken anyway.
        needed = 2 * resistance if removed.mean() > 0.03 else min(2 * resistance, _LIGHT)
        smoothness = max(smoothness, needed)
        if removed.any() and leads[removed].mean() > lead / 2:
            least = max(least, needed)
    least = max(least, _past_blotches(light, max(smoothness, least), unit))
    smoothness = max(_worth_its_changes(raw, min(smoothness, _MOST) * unit, lead) / unit, min(least, _MOST))
    return float(f"{smoothness * unit / _usual_penalty(field.penalty, light):.3g}")


def _errors(smoothing: _Smoothing) -> tuple[float, float, bool]:
    """The spread of the leads within classes; the share of their variance that neighbours do not have in
    common; and whether many overruled pixels lie inside regions, not at their edges.
    """
    variance = count = steps = pairs = inner = overruled = 0.0
    for part, labels in zip(smoothing.parts, smoothing.labels):
        leads = np.where(part.counted, part.leads_of(labels), 0).astype(np.float64)
        classes, values = labels[part.counted], leads[part.counted]
        means = np.bincount(classes, values) / np.maximum(np.bincount(classes), 1)
        variance += np.square(values - means[classes]).sum()
        count += len(values)
        lattice = Grid.regular(labels.shape)
        for here, there in map(lattice.ends, range(len(lattice.offsets))):
            alike = (labels[here] == labels[there]) & part.counted[here] & part.counted[there]
            steps += np.square((leads[here] - leads[there])[alike]).sum()
            pairs += np.count_nonzero(alike)
        overruled += np.count_nonzero(leads < 0)
        inner += np.count_nonzero((leads < 0) & ~_near_boundary(labels, 1))
    variance /= count
    roughness = steps / (2 * pairs * variance) if pairs and variance else 1.0
    return math.sqrt(variance), roughness + 1e-3, inner > 0.3 * overruled


def _worth_its_changes(raw: _Smoothing, ceiling: float, lead: float) -> float:
    """The alpha that best trades the boundaries it leaves against the errors that the scores say it adds.

    Scores can be overconfident, so they are taken to err by half a pixel along each boundary at least.
    """
    to_nats = 1 if 0.2 < lead < 50 else 2 / lead  # costs can come in any unit
    beliefs = [np.exp(-np.minimum(part.costs * to_nats, 50)) for part in raw.parts]
    for odds in beliefs:
        odds /= odds.sum(axis=0)

    def doubts(smoothing: _Smoothing) -> float:
        return sum(
            float((1 - np.take_along_axis(odds, labels[None], 0)[0][part.counted]).sum(dtype=np.float64))
            for odds, labels, part in zip(beliefs, smoothing.labels, raw.parts)
        )

    # If no rung is worth it, just enough is left to break ties and to fill in pixels that have no score.
    unavoidable, present, least, best = doubts(raw), raw, _TIDINESS, ceiling / 100
    expected = max(unavoidable, 0.5 * raw.length / raw.parts[0].grid.strengths.sum(), 1)
    for rung in _RUNGS:
        present = present.raised_to(rung * ceiling)
        regret = (doubts(present) - unavoidable) / expected
        left = math.sqrt(present.length * present.weight / (raw.length * raw.weight + 1e-9))
        loss = regret + _TIDINESS * left
        if loss < least + _SLACK:
            least, best = min(least, loss), rung * ceiling
        elif regret > least:
            break
    return best


def _past_blotches(light: _Smoothing, smoothness: float, unit: float) -> float:
    """A smoothness that removes blotches as confident as the truth, or 0 if there is no sign of any.

    The sign is that most boundaries go, much remains, and far more smoothness changes next to nothing.
    """
    if smoothness > 1.4:
        return 0.0
    rungs = [max(smoothness, 0.55), 2.0, 4.0]
    present = light.raised_to(rungs[0] * unit)
    for rung, following in pairwise(rungs):
        removed = np.count_nonzero(present.changes(light))
        remaining = len(present.counted) - int(np.bincount(present.counted).max())
        is_drastic = 2 * present.length < light.length and removed < min(
            2 * remaining, 0.2 * len(light.counted)
        )
        if not is_drastic and following == rungs[-1]:
            break
        before, present = present, present.raised_to(following * unit)
        if is_drastic and np.count_nonzero(present.changes(before)) < 0.1 * removed:
            return 1.25 * rung if rung > smoothness else 0.0
    return 0.0


def _usual_penalty(penalty: Penalty, smoothing: _Smoothing) -> float:
    """What a boundary costs for each edge, which is 1 for the Potts model."""
    costs = []
    for part, labels in zip(smoothing.parts, smoothing.labels):
        classes = part.classes[labels].ravel()
        costs.append(penalty.table[classes[:-1], classes[1:]][classes[:-1] != classes[1:]])
    pooled = np.concatenate(costs)
    return abs(float(pooled.mean() if pooled.any() else penalty.cap)) or 1.0


def _near_boundary(labels: Array, radius: int) -> Mask:
    return centred_sums(boundaries(labels), (2 * radius + 1,) * labels.ndim)
