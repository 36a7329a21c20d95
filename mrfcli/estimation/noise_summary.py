"""Reduces a noise profile to a few figures that a user can read."""

import math
from typing import Any

import numpy as np

from mrfcli.model.bands import BAND_FRACTIONS, compute_neighbor_correlation
from mrfcli.terms.numeric import rounded
from mrfcli.terms.profile import Profile


def summarize_noise(profile: Profile) -> dict[str, Any]:
    """Return the figures that apply to the first channel, or to the three colors, of a fitted profile."""
    shape, sigma = profile.get_shape(0), profile.sigma_of(0)
    variances = np.square(shape.spectrum)
    summary: dict[str, Any] = {
        "neighbor_correlation": round(compute_neighbor_correlation(variances.mean(axis=0)), 2)
    }
    if shape.factors:
        summary["dark_sigma"], summary["bright_sigma"] = (
            rounded(sigma * shape.factors[end], 3) for end in (0, -1)
        )
    if len(variances) == 3:
        luma, *chroma = variances @ BAND_FRACTIONS
        summary["chroma_ratio"] = rounded(math.sqrt(np.mean(chroma) / luma), 2)
    if shape.position:
        summary["position_ratio"] = rounded(float(np.max(shape.position) / np.min(shape.position)), 2)
    defects = {"hot pixels": profile.hot_pixels, "Bayer mosaic": profile.mosaic}
    defects |= dict(zip(("row stripes", "column stripes"), map(bool, profile.stripes)))
    return summary | {"defects": [name for name, is_present in defects.items() if is_present]}
