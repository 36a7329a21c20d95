"""The `scores` section of a spec: how a classifier's output becomes costs."""

import math
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from mrfcli.errors import InputError
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.unary import FORBIDDEN

# Rounding to float16 or 8 bits, and resampling, leave probabilities this far from their range and sum.
SLACK = 0.05
_SAMPLES = 4096
_ADVICE = "if they are logits or costs, say so with --values"
_EVIDENCE = {
    "probabilities": "they sum to 1 at each pixel",
    "logits": "their exponentials sum to 1 at each pixel",
    "costs": "the exponentials of their negatives sum to 1 at each pixel",
}


class Scores(Struct, frozen=True, kw_only=True):
    """What `refine` is given."""

    values: Annotated[
        Literal["probabilities", "logits", "costs"],
        Meta(description="What the scores are. Costs are used as given, in nats."),
    ] = "probabilities"
    floor: Annotated[
        float,
        Meta(ge=1e-30, lt=1, description="No class is less probable than this share of a pixel's best."),
    ] = 1e-5

    def check_values(self, scores: Array) -> str | None:
        """Raise InputError if (*shape, K) `scores` are evidently not `values`; return a warning if unclear.

        With two classes, the costs (1 - p, p) have the form of probabilities, so those are only warned of.
        """
        if self.values == "probabilities" or (detected := _detect_values(scores)) in (None, self.values):
            return None
        evidence = _EVIDENCE[detected] if scores.shape[-1] > 1 else "the single channel is between 0 and 1"
        message = f"the scores look like {detected}, not {self.values}: {evidence}; use --values {detected}"
        keeps_order = (detected, self.values) == ("probabilities", "logits")
        if scores.shape[-1] == 1:
            raise InputError(f"{message}, since as {self.values} they favor one class at every pixel")
        if scores.shape[-1] == 2 or keeps_order:
            return message
        raise InputError(f"{message} or, if they are {self.values}, add a constant to them")

    def costs(self, scores: Array) -> tuple[Array, Mask | None]:
        """(*shape, K) costs of (*shape, K) scores, and the pixels that have no usable score and cost nothing.

        A single channel scores class 1 against class 0.
        """
        with np.errstate(invalid="ignore", over="ignore"):
            if self.values == "costs":
                costs = _two_classes(scores.astype(np.result_type(scores, np.float32), copy=False), 0)
                if costs.min() > -FORBIDDEN and costs.max() <= FORBIDDEN:
                    return costs, None
                best = costs.min(axis=-1)
                costs, unusable = np.minimum(costs, FORBIDDEN), ~(np.abs(best) < FORBIDDEN)
            else:
                logits = _planar(scores) if self.values == "logits" else _log_probabilities(scores)
                logits = np.minimum(_two_classes(logits, 0), FORBIDDEN)
                costs = np.minimum(logits.max(axis=-1, keepdims=True) - logits, -math.log(self.floor))
                unusable = np.isnan(costs[..., 0])
        if not unusable.any():
            return costs, None
        costs[unusable] = 0
        return costs, unusable


def sums_to_one(scores: Array, axis: int) -> bool:
    """Whether nearly all pixels that hold any probability hold 1 in all, judged from a sample."""
    pixels = np.moveaxis(scores, axis, -1)
    count = math.prod(pixels.shape[:-1])
    for stride in (count // _SAMPLES | 1, 1):  # the sample may miss a small object
        sums = _sample_pixels(pixels, stride).sum(-1, np.float64)
        sums = sums[np.isfinite(sums) & (sums != 0)]
        if sums.size:
            return bool(np.mean(np.abs(sums / _certainty(scores) - 1) <= SLACK) >= 0.9)
    return False


def _detect_values(scores: Array) -> str | None:
    """Return the `values` under which (*shape, K) scores are normalized probabilities, if there is one."""
    if scores.shape[-1] == 1:
        low, high = np.fmin.reduce(scores, axis=None), np.fmax.reduce(scores, axis=None)
        return "probabilities" if 0 <= low < high <= _certainty(scores) else None
    sample = _sample_pixels(scores, math.prod(scores.shape[:-1]) // _SAMPLES | 1)
    if not (sample[:, :1] != sample).any():  # equal scores mean the same under every `values`
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        if not (sample < -SLACK).any() and sums_to_one(sample, -1):
            return "probabilities"
        signs = {"logits": 1.0, "costs": -1.0}
        return next((name for name, sign in signs.items() if _is_log_normalized(sign * sample)), None)


def _is_log_normalized(sample: Array) -> bool:
    """Whether (M, K) values are log-probabilities. Clipping keeps rows that overflow or underflow counted."""
    return sums_to_one(np.exp(sample.astype(np.float64).clip(-100, 100)), -1)


def _sample_pixels(scores: Array, stride: int) -> Array:
    """Return (M, K): every `stride`-th pixel of (*shape, K) scores."""
    shape = scores.shape[:-1]
    return scores[np.unravel_index(np.arange(0, math.prod(shape), stride), shape)]


def _certainty(scores: Array) -> float:
    """The stored value of probability 1."""
    is_image = scores.dtype.kind == "u" and scores.itemsize <= 2 and scores.max() > 1
    return np.iinfo(scores.dtype).max if is_image else 1


def _log_probabilities(scores: Array) -> Array:
    probabilities = _planar(scores)
    probabilities /= _certainty(scores)
    probabilities[np.isinf(probabilities)] = np.nan
    low, high = np.fmin.reduce(probabilities, axis=None), np.fmax.reduce(probabilities, axis=None)
    if low < -SLACK or high > 1 + SLACK:
        raise InputError(f"scores from {low:.3g} to {high:.3g} are not probabilities; {_ADVICE}")
    if scores.shape[-1] > 1 and high > 0 and not sums_to_one(scores, -1):
        raise InputError(f"the {scores.shape[-1]} scores of a pixel do not sum to 1; {_ADVICE}")
    probabilities = _two_classes(probabilities, 1 - probabilities if scores.shape[-1] == 1 else 0)
    # So a pixel of zeros, as outside a classifier's own mask, prefers no class.
    return np.log(np.maximum(probabilities, 1e-37, out=probabilities), out=probabilities)


def _planar(scores: Array) -> Array:
    """A float32 copy with each class contiguous, which makes reductions over the classes fast."""
    return np.moveaxis(np.moveaxis(scores, -1, 0).astype(np.float32, order="C"), 0, -1)


def _two_classes(scores: Array, first: Array | float) -> Array:
    """A single channel with the scores of class 0 put before it."""
    if scores.shape[-1] > 1:
        return scores
    pair = np.moveaxis(np.empty((2, *scores.shape[:-1]), scores.dtype), 0, -1)
    pair[..., :1], pair[..., 1:] = first, scores
    return pair
