"""What `segment` reports beside its labels: a table of the classes, and how unsure each pixel is."""

import math
from typing import Any

import numpy as np

from mrfcli.fitting.observations import Observations
from mrfcli.kernels import gaussians
from mrfcli.model.arrays import Array, value_counts
from mrfcli.model.scene import Scene
from mrfcli.terms.numeric import rounded
from mrfcli.threads import run_each


def class_table(
    scene: Scene, observations: Observations, classes: Array, values: list[int]
) -> list[dict[str, Any]]:
    """A row for each class in `classes` (*shape), which is len(values) where there is none.

    The area or volume is in the units of the scene's spacing. Mean and sd are None without any data.
    """
    labels = classes.reshape(-1).astype(np.uint16)
    usable = np.ones(len(labels), bool) if scene.informative is None else scene.informative.reshape(-1)

    def add_up(channel: Array) -> Array:
        sums = np.zeros((len(values) + 1, 3))
        gaussians.class_sums(channel, labels, usable.view(np.uint8), sums)
        return sums[:-1]

    counts, first, second = np.transpose(
        run_each(add_up, list(observations.values), observations.values.size)
    )
    means = first / np.maximum(counts, 1)
    spreads = np.sqrt((second / np.maximum(counts, 1) - means**2).clip(0)) * observations.scale
    means = means * observations.scale + observations.centre
    all_seen = scene.observed is None
    sizes = counts[:, 0] if all_seen else value_counts(classes.reshape(-1), len(values) + 1)
    extent = "area" if len(scene.shape) == 2 else "volume"
    suffixes = [""] if observations.channels == 1 else [f"_{c}" for c in range(observations.channels)]
    rows = []
    for place, value in enumerate(values):
        pixels = int(sizes[place])
        row: dict[str, Any] = {
            "label": value,
            "pixels": pixels,
            extent: rounded(pixels * math.prod(scene.spacing or (1.0,)), 12),
        }
        for name, numbers in (("mean", means[place]), ("sd", spreads[place])):
            row |= {
                name + end: rounded(number, 8) if counts[place, 0] else None
                for end, number in zip(suffixes, numbers)
            }
        rows.append(row)
    return rows


def uncertainty(probabilities: Array) -> Array:
    """(*shape) float32: the entropy of (*shape, K) probabilities: 0 when sure, 1 when all are equal."""
    entropy = np.zeros(probabilities.shape[:-1], np.float32)
    for plane in np.moveaxis(probabilities, -1, 0):
        entropy -= plane * np.log(np.maximum(plane, 1e-30))
    return (entropy / np.float32(math.log(max(probabilities.shape[-1], 2)))).clip(0, 1)
