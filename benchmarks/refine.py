"""`refine` beside pydensecrf, on the same noisy scores. Needs pydensecrf2 and SciPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Row, Setting, main, time_call
from PIL import Image
from scipy.ndimage import gaussian_filter

import mrfcli

# The truth's lead in logits, its blur, and the size and reach of the noise.
ERRORS = {"independent": (2, 0, 1.3, 0), "blotchy": (2, 0, 1.1, 5), "coarse": (7, 5, 1.5, 6)}


def noisy_scores(truth: np.ndarray, count: int, errors: str, rng: np.random.Generator) -> np.ndarray:
    lead, blur, size, reach = ERRORS[errors]
    noise = gaussian_filter(rng.standard_normal((*truth.shape, count), np.float32), (reach, reach, 0))
    logits = lead * gaussian_filter(np.eye(count, dtype=np.float32)[truth], (blur, blur, 0))
    logits[..., truth.max() + 1 :] -= lead  # a classifier seldom proposes a class that is absent
    odds = np.exp(logits + size * noise / noise.std())
    return odds / odds.sum(axis=-1, keepdims=True)


def dense_crf(scores: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """With the settings in pydensecrf's README."""
    from pydensecrf import densecrf, utils

    height, width, count = scores.shape
    model = densecrf.DenseCRF2D(width, height, count)
    model.setUnaryEnergy(np.ascontiguousarray(utils.unary_from_softmax(np.moveaxis(scores, -1, 0))))
    model.addPairwiseGaussian(sxy=3, compat=3)
    model.addPairwiseBilateral(sxy=80, srgb=13, rgbim=photo, compat=10)
    return np.argmax(model.inference(5), axis=0).reshape(height, width)


def guided(setting: Setting) -> Iterator[Row]:
    """Defaults with a guide, through the Python API, on every fifth GrabCut photograph; means per image."""
    rng = np.random.default_rng(0)
    mrfcli.refine(rng.random((9, 9)), guide=np.eye(9))  # so that no case pays for the imports
    for count in (2, 21):
        for errors in ERRORS:
            readings = []
            for path in sorted((setting.data / "objects/images").iterdir())[2::5]:
                photo = np.array(Image.open(path).convert("RGB"))
                marks = np.array(Image.open(setting.data / f"objects/truth/{path.stem}.png").convert("L"))
                truth = (marks > 127).astype(int)
                scores = noisy_scores(truth, count, errors, rng)
                seconds, ours = time_call(partial(mrfcli.refine, scores, guide=photo), runs=2)
                peer_seconds, theirs = time_call(partial(dense_crf, scores, photo), runs=2)
                labellings = (scores.argmax(axis=-1), ours.image, theirs)
                wrong = [100 * (labels != truth)[marks != 128].mean() for labels in labellings]
                readings.append((seconds, peer_seconds, *wrong))
            seconds, peer_seconds, raw, refined, peer = np.mean(readings, axis=0)
            note = f"wrong: {raw:.2f}% before, {refined:.2f}% after, {peer:.2f}% by the peer"
            yield Row(f"{count} classes, {errors} errors", seconds, "pydensecrf", peer_seconds, note=note)


if __name__ == "__main__":
    main(guided)
