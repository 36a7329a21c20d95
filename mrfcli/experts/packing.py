"""Lays out weights and feature maps for the kernels of `mrfcli.kernels.experts`."""

import math
from typing import NamedTuple

import numpy as np

from mrfcli.model.arrays import Array

_BLOCK_WIDTH = 16
# Three taps as the values of their polynomial at 0, 1, -1, 2, -2 and infinity, scaled for interpolation.
_WINOGRAD = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], "f4") / 24


class PackedMap(NamedTuple):
    """A linear map and its adjoint."""

    forward: Array
    adjoint: Array


def pack_matrix(weights: Array) -> PackedMap:
    """Pack (outputs, inputs) weights."""
    return PackedMap(_pack_weights(weights), _pack_weights(weights.T))


def pack_correlation(weights: Array) -> PackedMap:
    """Pack the Winograd transform of (outputs, inputs, 3, 3) kernels."""
    return PackedMap(*map(_transform_kernels, (weights, weights[:, :, ::-1, ::-1].swapaxes(0, 1))))


def allocate_aligned(*shape: int) -> Array:
    """Return uninitialized float32 that starts on a cache line."""
    spare = np.empty(math.prod(shape) + _BLOCK_WIDTH, np.float32)
    return spare[-spare.ctypes.data // 4 % _BLOCK_WIDTH :][: math.prod(shape)].reshape(shape)


def _pack_weights(weights: Array) -> Array:
    """Rearrange (..., outputs, inputs) as (..., outputs / 16, inputs, 16), with zeros for missing outputs."""
    *leading, output_count, input_count = weights.shape
    if output_count % _BLOCK_WIDTH:
        weights = np.pad(weights, [(0, 0)] * len(leading) + [(0, -output_count % _BLOCK_WIDTH), (0, 0)])
    block_count = weights.shape[-2] // _BLOCK_WIDTH
    packed = allocate_aligned(*leading, block_count, input_count, _BLOCK_WIDTH)
    packed[...] = weights.reshape(*leading, block_count, _BLOCK_WIDTH, input_count).swapaxes(-1, -2)
    return packed


def _transform_kernels(weights: Array) -> Array:
    blocks = _pack_weights(weights.transpose(2, 3, 0, 1))
    transformed = allocate_aligned(36, *blocks.shape[2:])
    np.matmul(np.kron(_WINOGRAD, _WINOGRAD), blocks.reshape(9, -1), out=transformed.reshape(36, -1))
    return transformed
