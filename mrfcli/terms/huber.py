"""Smoothness that is quadratic for small differences and linear across edges."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from mrfcli.model.arrays import Array
from mrfcli.terms.base import Auto, Positive
from mrfcli.terms.pairwise import Distance


class Huber(Distance, frozen=True, kw_only=True, tag="huber"):
    """With d = |a - b| / scale: d^2 / (2 knee) up to the knee and d - knee / 2 beyond, up to `truncate`."""

    power = 1
    knee: Annotated[
        Annotated[float, Meta(ge=0)] | Auto,
        Meta(description="Where quadratic turns linear, in units of `scale`. Over levels `auto` is 0."),
    ] = "auto"
    chroma: Annotated[
        Positive | Auto | None,
        Meta(
            description="Channels share their edges, and a change of hue counts this many times as much as "
            "one of brightness; null smooths each channel alone, as the methods over levels must."
        ),
    ] = "auto"

    def potential(self, levels: Array) -> Array:
        gaps = np.abs(levels[:, None] - levels) / (1.0 if self.scale == "auto" else self.scale)
        if self.knee != "auto" and self.knee > 0:
            gaps = np.where(gaps < self.knee, gaps**2 / (2 * self.knee), gaps - self.knee / 2)
        return np.minimum(gaps, self.truncate or np.inf)
