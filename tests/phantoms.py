"""Images with known labels, for the tests of segmentation."""

import runpy
from pathlib import Path

import numpy as np


def slabs():
    """A 14-voxel cube of three slabs at 300, 600 and 900 in a 20-voxel volume of zeros, and its labels."""
    truth = np.zeros((20, 20, 20), np.uint8)
    truth[3:17, 3:17, 3:17] = np.repeat([1, 2, 3], [5, 4, 5])[:, None, None]
    noise = np.random.default_rng(0).normal(0, 40, truth.shape)
    return np.where(truth > 0, 300.0 * truth + noise, 0).astype(np.float32), truth


def regions(shape, count, seed=0):
    """Labels for 24 broad regions with winding borders."""
    rng = np.random.default_rng(seed)
    places = np.indices(shape).astype(np.float32)
    places += 4 * np.sin(places[::-1] / 9)
    centres = (rng.random((24, len(shape))) * shape).reshape(24, -1, *[1] * len(shape))
    return (((places - centres) ** 2).sum(axis=1).argmin(axis=0) % count).astype(np.uint8)


def noisy(truth, sd, seed=1):
    return truth + sd * np.random.default_rng(seed).standard_normal(truth.shape)


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def brain(**options):
    """The phantom of the sample images."""
    return runpy.run_path(str(Path(__file__).parents[1] / "sample_images/scenes.py"))["brain"](**options)
