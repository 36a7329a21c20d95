"""Settles a continuous-tone model: the noise, the shape of the prior, and alpha."""

import math
from functools import cached_property

import numpy as np
from msgspec import structs

from mrfcli.errors import InputError
from mrfcli.fitting.ladder import least_on_ladder
from mrfcli.model.arrays import Array, Mask, Window
from mrfcli.model.bands import filter_bands, make_dct_matrix
from mrfcli.model.continuous import Continuous, Fidelity, Smoothness
from mrfcli.model.grid import Grid
from mrfcli.model.scene import Scene
from mrfcli.solvers.primal_dual import PrimalDual
from mrfcli.solvers.settings import Inference
from mrfcli.terms.base import known
from mrfcli.terms.huber import Huber
from mrfcli.terms.noise import extremes, faintest_noise, middle, sample_values, sample_windows
from mrfcli.terms.numeric import NumericTerm, rounded
from mrfcli.terms.pairwise import Distance, Pairwise
from mrfcli.terms.profile import Profile
from mrfcli.threads import run_each

_KNEE = 0.1  # noise levels: as accurate as total variation, in a third of the iterations
_SAMPLE = 48_000  # pixels
_TILE_SIDES = {2: 24, 3: 12}
_ALPHA_STEP = 1.4
_MOST_COUPLED = 2048  # channels
_NUDGE = 0.2  # noise levels


class Tone:
    """A scene with its fitted data term, from which the rest of a model follows.

    Attributes:
        trusted: (*shape, C or 1), the values that are data; None for all.
        held: the pixels that are to be kept and have a value to keep.
        noise: the noise's standard deviation at a typical brightness.
    """

    def __init__(self, scene: Scene, term: NumericTerm) -> None:
        self.scene, self.term = scene, term.fitted(scene)
        self.held = scene.keep
        if self.held is not None and scene.non_finite:
            self.held = self.held & np.isfinite(scene.image).all(axis=-1)
        self.trusted = self.term.trusted(scene)
        if scene.observed is not None:
            observed = scene.observed[..., None]
            self.trusted = observed if self.trusted is None else self.trusted & observed
        if self.trusted is not None and self.held is not None:
            self.trusted = self.trusted | self.held[..., None]
        self.limits = extremes(scene, also=self.held)
        values = sample_values(scene)
        self.centre = middle(values)
        self.noise = math.sqrt(float(np.mean(self.term.variance(values))))
        self.unit = max(self.noise, float(faintest_noise(scene).max()))

    def fitted(self, pairwise: Pairwise, continuous: bool, averaging: bool = False) -> Pairwise:
        """The prior with every `auto` settled, for solving in continuous values or over levels.

        `averaging` says that the result will be the posterior mean rather than the mode.
        """
        if not isinstance(pairwise, Distance):
            return structs.replace(pairwise, alpha=1.5) if pairwise.alpha == "auto" else pairwise
        if pairwise.scale == "auto":
            pairwise = structs.replace(pairwise, scale=rounded(self.noise or self.unit))
        if isinstance(pairwise, Huber):
            smooth = continuous and pairwise.alpha != 0
            if pairwise.chroma == "auto":
                pairwise = structs.replace(pairwise, chroma=self.chroma() if smooth else None)
            elif pairwise.chroma and self.scene.image.shape[-1] > _MOST_COUPLED:
                raise InputError(f"pairwise.chroma must be null for more than {_MOST_COUPLED} channels")
            if pairwise.knee == "auto":
                knee = self._knee() * (2 if pairwise.chroma else 1) if smooth else 0
                pairwise = structs.replace(pairwise, knee=rounded(knee / known(pairwise.scale), 2))
        if pairwise.alpha == "auto":
            # A mean under a pointed prior, or a truncated parabola, smooths less than the model tried.
            boost = (1.8 if averaging else 1) if pairwise.power == 1 else (1.4 if pairwise.truncate else 1)
            pairwise = structs.replace(pairwise, alpha=rounded(boost * self._alpha(pairwise), 3))
        return pairwise

    def convex_model(self, pairwise: Distance, grid: Grid) -> Continuous:
        """The model without any truncation. A Gaussian stands in for a data term that has no convex form."""
        alpha, scale = known(pairwise.alpha), known(pairwise.scale)
        if isinstance(pairwise, Huber):
            chroma = None if pairwise.chroma is None else known(pairwise.chroma)
            smoothness = Smoothness(alpha / scale, known(pairwise.knee) * scale, chroma)
        elif pairwise.power == 1:
            smoothness = Smoothness(alpha / scale, 0.0)
        else:
            smoothness = Smoothness(2 * alpha / scale**2, None)
        fidelity = self.term.fidelity() or Fidelity("squared", np.array([self.unit**-2]))
        frame = (self.limits, self.centre, self.unit)
        return Continuous(grid, self.scene.image, fidelity, smoothness, *frame, self.trusted, self.held)

    @cached_property
    def _sample(self) -> tuple[Array, Mask]:
        """Tiles from all over the image, (N, *sides, C): their values in float64, and which are data."""
        scene, channels = self.scene, self.scene.image.shape[-1]
        budget = _SAMPLE if channels == 1 else _SAMPLE * 2 // 3
        whole = math.prod(scene.shape) <= budget
        sides = [size if whole else min(size, _TILE_SIDES[len(scene.shape)]) for size in scene.shape]
        count = budget // math.prod(sides)

        def tiles(image: Array) -> Array:
            planes = (image[..., channel] for channel in range(image.shape[-1]))
            where = None if whole else scene.informative
            return np.stack([sample_windows(plane, sides, count, where, False) for plane in planes], axis=-1)

        values = tiles(scene.image).astype(np.float64)
        usable = np.ones((*values.shape[:-1], channels), bool)
        for region in (self.trusted, None if scene.mask is None else scene.mask[..., None]):
            if region is not None:
                usable &= tiles(region)
        return np.where(usable, values, self.centre), usable

    def _steps(self, distance: int) -> tuple[Array, Mask]:
        """(N, C) differences between sampled pixels this far apart along rows, and which are between data."""
        (values, usable), channels = self._sample, self.scene.image.shape[-1]
        axis = int(np.argmax(values.shape[1:-1])) + 1
        values, usable = np.moveaxis(values, axis, 0), np.moveaxis(usable, axis, 0)
        steps, both = values[distance:] - values[:-distance], usable[distance:] & usable[:-distance]
        return steps.reshape(-1, channels), both.reshape(-1, channels)

    def _knee(self) -> float:
        """Where holes cost more than noise, the knee is a typical step, so that they fill smoothly."""
        if self.trusted is not None:
            steps, usable = self._steps(1)
            typical = float(np.abs(steps[usable]).mean()) if usable.any() else 0.0
            missing = 1 - np.count_nonzero(self.trusted) / self.trusted.size
            is_faint = typical > 4 * self.unit
            if missing * typical**2 > (0.05 if is_faint else 2) * self.unit**2:
                return max(typical, _KNEE * self.unit)
        return _KNEE * self.unit

    def chroma(self) -> float | None:
        """Hue is smoothed harder the less it varies beside brightness; unrelated channels are left apart."""
        channels = self.scene.image.shape[-1]
        if not 1 < channels <= _MOST_COUPLED:
            return None
        steps, usable = self._steps(6)
        steps = steps[usable.all(axis=1)] / self.unit
        if not len(steps):
            return None
        brightness = channels * float(np.mean(steps.mean(axis=1) ** 2))
        hue = (float(np.mean(steps**2)) * channels - brightness) / (channels - 1)
        ratio = max(brightness - 2, 0) / max(hue - 2, 0.05)  # a difference holds two variances of noise
        return rounded(min(ratio**0.3, 3), 2) if ratio > 2 else None

    def _alpha(self, pairwise: Distance) -> float:
        """The alpha of least expected squared error, by Stein's unbiased estimate on the sample.

        How much the result follows its own noise is measured by nudging the data (Ramani et al. 2008).
        """
        values, usable = self._sample
        grid = Grid.regular(values.shape[1:-1], pairwise.neighbors, self.scene.spacing)
        if not usable.any() or not len(grid.offsets):
            return 0.5
        counted = np.zeros_like(usable)
        counted[self._interior(values.shape)] = True
        # Tiles lie side by side; their rims, which touch strangers, are not counted.
        values, counted, usable = (np.concatenate(part, -2) for part in (values, counted & usable, usable))
        (low, high), variance = self.limits, self.term.variance(values)
        signs = self._draw_probe(values.shape) * ((low < values) & (values < high))  # clipped values stay so
        nudged = np.clip(values + _NUDGE * np.sqrt(variance) * signs, low, high)
        grid = structs.replace(grid, shape=values.shape[:-1])
        model = self.convex_model(structs.replace(pairwise, alpha=1.0), grid)
        trusted = None if usable.all() else usable
        models = [structs.replace(model, data=data, trusted=trusted, held=None) for data in (values, nudged)]
        data = [each.planar(each.data) for each in models]
        probe = (data[1] - data[0]) * (2 / _NUDGE**2)
        # A clipped observation stands for one that lay, on average, a little way beyond the limit.
        beyond = (data[0] == data[0].max()).astype(np.float32)
        if variance.all():  # a count of no photons has none, and is not clipped
            beyond -= data[0] == data[0].min()
        target = data[0] + 0.6 * beyond
        weights = counted.reshape(-1, *counted.shape[-2:]).transpose(0, 2, 1).astype(np.float32, order="C")
        first = 1.1 / grid.strengths.sum() / (model.smoothness.strength * self.unit)
        if model.smoothness.knee is None:
            first /= self.unit

        def risk(alpha: float) -> float:
            strength = alpha * model.smoothness.strength
            smoothness = model.smoothness._replace(strength=strength)
            trials = [structs.replace(each, smoothness=smoothness) for each in models]
            plain, moved = run_each(_roughly_solved, trials, work=50 * values.size)
            return float((weights * ((plain - target) ** 2 + probe * (moved - plain))).sum(dtype=np.float64))

        return least_on_ladder(risk, first, _ALPHA_STEP, range(-9, 7))

    def _draw_probe(self, shape: tuple[int, ...]) -> Array:
        """Return (*shape, C) values of about unit variance, correlated within slices as the noise is."""
        signs = _random_signs(shape)
        if not isinstance(self.term, Profile):
            return signs
        planes = np.moveaxis(signs, -1, 0).reshape(shape[-1], -1, shape[-2]).astype(np.float32, order="C")
        color_count = self.term.color_count
        for channel, plane in enumerate(planes):
            plane[...] = filter_bands(
                plane, np.array(self.term.get_shape(channel).spectrum[channel % color_count])
            )
        planes = np.einsum(
            "co,gc...->go...", make_dct_matrix(color_count), planes.reshape(-1, color_count, *shape[:-1])
        )
        return np.moveaxis(planes.reshape(shape[-1], *shape[:-1]), 0, -1)

    def _interior(self, shape: tuple[int, ...]) -> Window:
        rim = 2 if len(self.scene.shape) == 2 else 1
        cut = [side < size for side, size in zip(shape[1:-1], self.scene.shape)]
        return (slice(None), *(slice(rim, -rim) if is_cut else slice(None) for is_cut in cut))


def _roughly_solved(model: Continuous) -> Array:
    solver = PrimalDual(model, Inference())
    for _ in range(solver.rough_sweeps):
        solver.advance()
    return solver.planar_values()


def _random_signs(shape: tuple[int, ...]) -> Array:
    """Fixed random signs from a hash, as importing NumPy's generators would cost more than the fit."""
    from hashlib import shake_128

    size = math.prod(shape)
    bits = np.unpackbits(np.frombuffer(shake_128().digest(size // 8 + 1), np.uint8), count=size)
    return (2 * bits.astype(np.int8) - 1).reshape(shape)
