"""The data term for salt and pepper."""

import math
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, structs

from mrfcli.model.arrays import Array, Mask
from mrfcli.model.scene import Scene
from mrfcli.terms.base import Auto, known
from mrfcli.terms.gaussian import Gaussian
from mrfcli.terms.numeric import rounded

_WINDOWS = 30_000
# Half of all impulses strike the half of the pixels further from the extreme; clipped noise does not.
_MIN_REMOTE_FRACTION = 0.25
_CHANCE = 2e-4  # of an impulse having so many like neighbours that it passes for part of the picture


class Impulse(Gaussian, frozen=True, kw_only=True, tag="impulse"):
    """Salt and pepper over Gaussian noise: stray values at the image's extremes carry no data."""

    rate: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | Auto,
        Meta(description="The share of values that noise set to the darkest or the brightest."),
    ] = "auto"

    @classmethod
    def recognised(cls, scene: Scene) -> bool:
        """Whether the image plainly has salt or pepper."""
        return any(evident for _, evident in _stray_extremes(scene))

    def fitted(self, scene: Scene) -> Self:
        term = self
        if self.rate == "auto":
            term = self._with_rate(sum(share for share, _ in _stray_extremes(scene)))
        return Gaussian.fitted(term, scene)

    def learned(self, seen: Array, clean: Array) -> Self:
        low, high = seen.min(), seen.max()
        middling = np.abs(clean - (low + high) / 2) < (high - low) / 4
        term = self
        if self.rate == "auto" and middling.any():
            term = self._with_rate(float(((seen == low) | (seen == high))[middling].mean()))
        return Gaussian.learned(term, seen, clean)

    def _with_rate(self, rate: float) -> Self:
        return structs.replace(self, rate=rounded(min(max(rate, 0.001), 0.99), 3))

    def trusted(self, scene: Scene) -> Mask:
        """Everything but extreme values, unless chance cannot explain their like neighbours."""
        from mrfcli.model.pixels import centred_sums
        from mrfcli.terms.noise import extremes, plane_sides

        image, sides = scene.image, [side | 1 for side in plane_sides(scene.shape, 3)]
        trusted, (low, high) = np.ones(image.shape, bool), extremes(scene)
        others, chance = math.prod(sides) - 1, known(self.rate) / 2
        tails = np.cumsum(
            [math.comb(others, k) * chance**k * (1 - chance) ** (others - k) for k in range(others, 0, -1)]
        )
        needed = min(others, others + 1 - int(np.searchsorted(tails, _CHANCE)))
        for limit in (low, high) if low < high else ():
            extreme = image == limit
            trusted &= ~extreme | (centred_sums(extreme.view(np.uint8), sides) > needed)
        return trusted


def _stray_extremes(scene: Scene) -> list[tuple[float, bool]]:
    """For pepper and for salt: its share of the values, and whether it is plainly there.

    Only places whose neighbours are all far from that extreme count, which leaves out lines and saturated
    areas. Clipped Gaussian noise and real highlights come with many values just short of the extreme.
    """
    from mrfcli.terms.noise import extremes, plane_sides, sample_windows

    (low, high), sides, channels = extremes(scene), plane_sides(scene.shape, 3), scene.image.shape[-1]
    planes = (scene.image[..., channel] for channel in range(channels))
    found = [sample_windows(plane, sides, _WINDOWS // channels + 1, scene.informative) for plane in planes]
    windows = np.concatenate(found).reshape(-1, math.prod(sides)).T.copy()
    if len(windows) < 2:
        return []
    centre, around = (
        windows[len(windows) // 2].astype(np.float64),
        np.delete(windows, len(windows) // 2, axis=0),
    )
    findings = []
    for limit in (low, high):
        nearest = around.min(axis=0) if limit == low else around.max(axis=0)
        far = np.abs(nearest.astype(np.float64) - limit) > (high - low) / 4
        strays = int(np.count_nonzero(far & (centre == limit)))
        near = int(np.count_nonzero(far & (np.abs(centre - limit) < (high - low) / 8))) - strays
        share = strays / max(int(np.count_nonzero(far)), 1)
        distances = np.abs(around[:, far].mean(axis=0) - limit)
        remote_strays = np.count_nonzero(
            (centre[far] == limit)[np.argsort(distances, kind="stable")[len(distances) // 2 :]]
        )
        is_everywhere = remote_strays >= _MIN_REMOTE_FRACTION * strays
        findings.append((share, bool(strays >= max(8, 4 * near) and share >= 0.0005 and is_everywhere)))
    return findings
