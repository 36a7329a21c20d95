"""Filters on 2-D images. Beyond the border, the border's pixels repeat."""

import math

import numpy as np

from mrfcli.kernels import edges
from mrfcli.model.arrays import Array


def blurred(image: Array, sigma: float) -> Array:
    """A Gaussian blur of a contiguous float32 image."""
    if sigma < 0.2:
        return image
    taps = np.array([math.exp(-0.5 * (step / sigma) ** 2) for step in range(math.ceil(3 * sigma) + 1)])
    line, out = np.empty(image.shape[1] + 2 * len(taps), np.float32), np.empty_like(image)
    edges.blur(image, (taps / (2 * taps.sum() - 1)).astype(np.float32), line, out)
    return out


def dilated(image: Array, radius: int) -> Array:
    """The greatest value in a square around each pixel."""
    image = np.pad(image, radius, "edge")
    for _ in range(2):
        covered = 1
        while step := min(covered, 2 * radius + 1 - covered):
            image = np.maximum(image[:-step], image[step:])
            covered += step
        image = image.T
    return image


def eroded(image: Array, radius: int) -> Array:
    return -dilated(-image, radius)


def slopes_and_ridges(image: Array) -> tuple[Array, Array]:
    """The length of the gradient, and the same with zeros except on its crests."""
    slopes, ridges = np.empty(np.add(image.shape, 2), np.float32), np.empty_like(image)
    edges.ridges(np.pad(image, 2, "edge"), slopes, ridges)
    return slopes[1:-1, 1:-1], ridges


def spread_peaks(values: Array) -> Array:
    """In place, give each connected group of nonzero uint8 values, all below 128, its greatest."""
    edges.spread_peaks(values, np.empty(np.count_nonzero(values), np.intp))
    return values
