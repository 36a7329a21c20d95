"""The learned estimator of noise. It reads a set of patches, and ignores their scale and offset.

Each patch is described by the power of 48 filters at three scales. Three blocks then update each description
from itself and from an attention-weighted mean over all patches, so that flat areas explain textured ones.
"""

import math
from functools import cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrfcli.estimation.weights import load_weights, make_mode_flags
from mrfcli.model.arrays import Array
from mrfcli.model.bands import BAND_COUNT
from mrfcli.threads import run_each

PATCH_SIZE = 32
# These three are part of the trained model; training/photo has the same values.
_BLOCK_COUNT = 3
_HEAD_COUNT = 8
_MIN_POWER = 1e-4
_PATCHES_PER_TASK = 16
_NANOSECONDS_PER_PATCH = 100_000


@cache
def _get_weights() -> dict[str, Array]:
    return load_weights("estimator")


def predict_noise(patches: Array, clipped: Array, mode: str) -> tuple[Array, Array]:
    """Return the noise's standard deviation in each patch (P,), and its relative spectrum (C, BAND_COUNT).

    Args:
        patches: (P, C, PATCH_SIZE, PATCH_SIZE) float64, after a DCT across the channels.
        clipped: (P, 2), the fractions of each patch at the image's lowest and highest value.
        mode: `gray`, `color` or `stack`.
    """
    patch_count, channel_count = patches.shape[:2]
    means: Array = patches.mean(axis=(2, 3))
    roughness = sum(np.square(np.diff(patches[:, 0], axis=axis)).mean(axis=(1, 2)) for axis in (1, 2))
    roughness = np.asarray(roughness)
    if not roughness.any():
        return np.zeros(patch_count), np.ones((channel_count, BAND_COUNT))
    scale = float(np.exp(np.log(roughness + 1e-6 * roughness.mean()).mean() / 2)) / 2
    span = float(np.ptp(means[:, 0])) + scale
    normalized = ((patches - means[..., None, None]) / scale).astype(np.float32)
    chunks = [
        normalized[start : start + _PATCHES_PER_TASK] for start in range(0, patch_count, _PATCHES_PER_TASK)
    ]
    powers = run_each(partial(_describe_patches, mode), chunks, patch_count * _NANOSECONDS_PER_PATCH)
    brightness: Array = (means[:, :1] - means[:, 0].min()) / span
    differences: Array = np.zeros((patch_count, 3))
    differences[:, : channel_count - 1] = np.tanh(means[:, 1:] / span)
    flags: Array = np.append(make_mode_flags(mode, channel_count), math.log(span / scale) / 2)
    context: Array = np.tile(flags, (patch_count, 1))
    features: list[Array] = [np.concatenate(powers), brightness, np.sqrt(brightness), differences]
    features += [np.sqrt(clipped), context]
    hidden = _apply_layer("stem", np.concatenate(features, axis=1))
    for index in range(_BLOCK_COUNT):
        activation = _apply_layer(f"blocks.{index}.hidden", hidden) + _summarize_patches(index, hidden)
        hidden += _apply_layer(f"blocks.{index}.output", _apply_silu(activation))
    summary = _summarize_patches(_BLOCK_COUNT, hidden)
    log_spectrum = _apply_layer("head", _apply_layer(f"blocks.{_BLOCK_COUNT}.output", _apply_silu(summary)))[
        1:
    ]
    log_sigma = _apply_layer(
        "head", _apply_silu(_apply_layer(f"blocks.{_BLOCK_COUNT}.hidden", hidden) + summary)
    )
    spectrum = np.exp(log_spectrum.reshape(-1, BAND_COUNT)[:channel_count], dtype=np.float64)
    return scale * np.exp(log_sigma[:, 0], dtype=np.float64), spectrum


def _describe_patches(mode: str, patches: Array) -> Array:
    """Return each filter's log power at each scale: on average, in the flattest parts, and typically."""
    weights, features = _get_weights(), []
    for filters, log_pooling in zip(weights[f"{mode}_filters"], weights["log_pooling"]):
        filters = filters[:, : patches.shape[1]]
        filters = (filters - filters.mean(axis=(2, 3), keepdims=True)).reshape(len(filters), -1)
        windows = sliding_window_view(patches, (6, 6), axis=(2, 3))[:, :, ::2, ::2]
        sites = np.moveaxis(windows, 1, 3).reshape(len(patches), -1, filters.shape[1])
        power = (
            np.square((sites.reshape(-1, filters.shape[1]) @ filters.T).reshape(*sites.shape[:2], -1))
            + _MIN_POWER
        )
        pooled = np.einsum("psf,f->ps", power, np.exp(log_pooling))
        flatness = np.square(pooled.min(axis=1, keepdims=True) / pooled)
        flat_power = np.einsum("psf,ps->pf", power, flatness) / flatness.sum(axis=1, keepdims=True)
        mean_power, mean_log = (
            np.einsum("psf->pf", each) / power.shape[1] for each in (power, np.log(power))
        )
        features += [np.log(mean_power), np.log(flat_power), mean_log]
        rows = patches[:, :, ::2] + patches[:, :, 1::2]
        patches = (rows[..., ::2] + rows[..., 1::2]) / 2
    return np.concatenate(features, axis=1) / 2


def _summarize_patches(block: int, hidden: Array) -> Array:
    logits = _apply_layer(f"blocks.{block}.attention", hidden)
    attention = np.exp(logits - logits.max(axis=0))
    heads = hidden.reshape(len(hidden), _HEAD_COUNT, -1)
    pooled = np.einsum("ph,phf->hf", attention / attention.sum(axis=0), heads)
    return _apply_layer(f"blocks.{block}.summary", pooled.ravel())


def _apply_layer(name: str, inputs: Array) -> Array:
    weights = _get_weights()
    return inputs.astype(np.float32, copy=False) @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def _apply_silu(values: Array) -> Array:
    return values * (1 + np.tanh(values / 2)) / 2
