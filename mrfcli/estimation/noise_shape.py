"""Fits a `NoiseShape` to the noise of patches, as predicted from an image or measured against its truth."""

import math
from typing import NamedTuple

import numpy as np

from mrfcli.estimation.noise_network import PATCH_SIZE, predict_noise
from mrfcli.model.arrays import Array
from mrfcli.model.bands import BAND_FRACTIONS, SCALE_COUNT, make_band_windows, make_dct_matrix
from mrfcli.terms.numeric import rounded
from mrfcli.terms.profile import MAX_FACTOR, MIN_FACTOR, STACK_DEPTH, WHITE, NoiseShape

_KNOT_COUNT = 6
_GRID_SIZE = 5
_FIT_ROUNDS = 4
_CURVATURE_PENALTY = 0.3  # in patches
_POSITION_PENALTY = 0.5
# Smaller departures from uniform white noise, as the root mean square of a log factor, lie within the
# estimator's error on such noise. tests/test_noise_estimation.py pins them.
_MIN_SPECTRUM_DEPARTURE = 0.07
_MIN_BRIGHTNESS_DEPARTURE = 0.04
_MIN_POSITION_DEPARTURE = 0.09
_BAND_WEIGHTS = (0.5 ** np.arange(SCALE_COUNT)).repeat(3)


class PatchNoise(NamedTuple):
    """The noise of a set of patches.

    Attributes:
        brightness, variance: (P,), each patch's mean value and noise variance.
        centers: (2, P), its position as fractions of the image's size.
        spectrum: (colors, depth, BAND_COUNT), relative variances after a DCT across colors and slices.
    """

    brightness: Array
    variance: Array
    centers: Array
    spectrum: Array


def decorrelate_patches(values: Array) -> Array:
    """Apply a DCT across the colors and across the slices of (P, colors, depth, H, W)."""
    matrix = np.kron(*map(make_dct_matrix, values.shape[1:3]))
    flat = values.reshape(len(values), len(matrix), -1)
    return values if len(matrix) == 1 else (matrix @ flat).reshape(values.shape)


def predict_patch_noise(values: Array, centers: Array) -> PatchNoise:
    """Estimate the noise of float64 patches (P, colors, depth, H, W) from themselves alone."""
    color_count, depth = values.shape[1:3]
    clipped = np.stack(
        [(values == limit).mean(axis=(1, 2, 3, 4)) for limit in (values.min(), values.max())], 1
    )
    brightness, planes = values.mean(axis=(1, 2, 3, 4)), decorrelate_patches(values)
    if depth == 1:
        sigma, spectrum = predict_noise(planes[:, :, 0], clipped, "color" if color_count == 3 else "gray")
        return PatchNoise(brightness, sigma**2, centers, spectrum[:, None] ** 2)
    predictions = [predict_noise(planes[:, color], clipped, "stack") for color in range(color_count)]
    variance = predictions[0][0] ** 2
    spectra = [np.mean(sigma**2) / variance.mean() * spectrum**2 for sigma, spectrum in predictions]
    return PatchNoise(brightness, variance, centers, np.array(spectra))


def measure_patch_noise(values: Array, clean: Array, centers: Array) -> PatchNoise:
    """Measure the noise of float64 patches (P, colors, depth, H, W) against their true values."""
    residual = decorrelate_patches(values - clean)
    variance = np.square(residual).mean(axis=(1, 2, 3, 4))
    variance += 1e-4 * variance.mean()
    dct, windows = make_dct_matrix(PATCH_SIZE), make_band_windows(PATCH_SIZE)
    power = (np.square(dct @ residual @ dct.T) / variance[:, None, None, None, None]).mean(axis=0)
    power[..., 0, 0] = power[..., 0, 1]  # a difference in exposure is not noise
    spectrum = np.tensordot(power, windows, ((2, 3), (1, 2))) / windows.sum(axis=(1, 2))
    return PatchNoise(clean.mean(axis=(1, 2, 3, 4)), variance, centers, spectrum)


def fit_noise_shape(noise: PatchNoise) -> tuple[float, NoiseShape]:
    """Return the noise's standard deviation and its shape, without the parts that are too weak to tell."""
    spectrum = np.maximum(noise.spectrum, MIN_FACTOR**2)
    total = float((spectrum * BAND_FRACTIONS).sum(axis=-1).mean())
    spectrum, variance = spectrum / total, noise.variance * total
    in_plane = spectrum.mean(axis=1)
    across = np.average((spectrum / in_plane[:, None]).mean(axis=0), axis=1, weights=_BAND_WEIGHTS)
    across = np.interp(np.linspace(0, 1, STACK_DEPTH), np.linspace(0, 1, len(across)), across)
    is_white = (
        _measure_departure(in_plane, np.broadcast_to(_BAND_WEIGHTS, in_plane.shape)) < _MIN_SPECTRUM_DEPARTURE
    )

    unit = float(variance.mean())
    knots, curve, grid = _fit_variation(noise.brightness, noise.centers, variance / unit)
    fitted = np.interp(noise.brightness, knots, curve)
    is_flat = _measure_departure(fitted / fitted.mean()) < _MIN_BRIGHTNESS_DEPARTURE
    decimals = 4 - math.floor(math.log10(knots[-1] - knots[0]))
    shape = NoiseShape(
        brightness=[] if is_flat else [round(knot, decimals) for knot in knots.tolist()],
        factors=[] if is_flat else _to_factors(curve),
        spectrum=[WHITE if is_white else _to_factors(row) for row in in_plane],
        slice_spectrum=None if _measure_departure(across) < _MIN_SPECTRUM_DEPARTURE else _to_factors(across),
        position=None if grid is None else [_to_factors(row) for row in grid],
    )
    return rounded(math.sqrt(unit * (fitted.mean() if is_flat else 1))), shape


def _fit_variation(brightness: Array, centers: Array, variance: Array) -> tuple[Array, Array, Array | None]:
    """Fit variance = curve(brightness) * grid(position); return the knots, the curve and the grid or None."""
    span = max(float(np.ptp(brightness)), 1e-6 * abs(float(brightness[0])), 1e-30)
    fractions = np.linspace(0, 1, _KNOT_COUNT) ** 2  # noise changes fastest in the dark
    knots = brightness.min() + span * fractions
    curve_basis = _make_hat_basis(brightness, knots)
    rows, columns = (_make_hat_basis(axis, np.linspace(0, 1, _GRID_SIZE)) for axis in centers)
    grid_basis = (rows[:, :, None] * columns[:, None]).reshape(len(variance), -1)
    # Photon and read noise give a straight line, so only bends are penalized.
    slopes = np.diff(np.eye(_KNOT_COUNT), axis=0) / np.diff(fractions)[:, None]
    bends = np.diff(slopes, axis=0) * np.diff(fractions)[1:, None]
    steps = np.diff(np.eye(_GRID_SIZE), axis=0)
    roughness = np.vstack([np.kron(steps, np.eye(_GRID_SIZE)), np.kron(np.eye(_GRID_SIZE), steps)])

    def fit_curve(targets: Array) -> Array:
        curve = np.full(_KNOT_COUNT, targets.mean())
        for _ in range(_FIT_ROUNDS):
            weights, penalty = (
                1 / (curve_basis @ curve),
                math.sqrt(_CURVATURE_PENALTY) * bends / curve[1:-1, None],
            )
            curve = _solve_ridge(curve_basis * weights[:, None], targets * weights, penalty)
            curve = np.clip(curve, targets.min() / 2, targets.max() * 2)
        return curve

    curve = alone = fit_curve(variance)
    for _ in range(_FIT_ROUNDS):
        log_grid = _solve_ridge(
            grid_basis, np.log(variance / (curve_basis @ curve)), math.sqrt(_POSITION_PENALTY) * roughness
        )
        log_grid -= (grid_basis @ log_grid).mean()
        by_position = np.exp(grid_basis @ log_grid)
        if _measure_departure(by_position) < _MIN_POSITION_DEPARTURE:
            return knots, alone, None
        curve = fit_curve(variance / by_position)
    return knots, curve, np.exp(log_grid).reshape(_GRID_SIZE, _GRID_SIZE)


def _make_hat_basis(values: Array, knots: Array) -> Array:
    """Return (values, knots): the weights of linear interpolation."""
    return np.stack([np.interp(values, knots, unit) for unit in np.eye(len(knots))], axis=1)


def _solve_ridge(design: Array, targets: Array, penalty: Array) -> Array:
    gram = design.T @ design + penalty.T @ penalty
    return np.linalg.solve(gram + 1e-9 * np.diag(np.diag(gram)), design.T @ targets)


def _measure_departure(variances: Array, weights: Array | None = None) -> float:
    """Return the root mean square of the log of the standard deviations."""
    return math.sqrt(np.average(np.log(variances) ** 2, weights=weights)) / 2


def _to_factors(variances: Array) -> list[float]:
    return [rounded(factor, 3) for factor in np.sqrt(variances).clip(MIN_FACTOR, MAX_FACTOR)]
