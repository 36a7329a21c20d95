"""Adds seeded noise to a clean image, for experiments."""

import math
import zlib

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.errors import InputError, UsageError
from mrfcli.model.arrays import Array
from mrfcli.model.field import MAX_LABELS
from mrfcli.model.pixels import cast_like, nominal_range
from mrfcli.model.scene import Scene
from mrfcli.model.values import few_values
from mrfcli.tasks.noise_simulation import correlate_noise, draw_camera_noise

# Each kind's keyword, and the most that its amount can be.
NOISE_KINDS = {"flip": 1.0, "poisson": math.inf, "camera": math.inf, "gaussian": math.inf, "impulse": 1.0}
_MAX_CORRELATION = 0.95
_MOST_PHOTONS = 1e15


def check_amounts(correlation: float = 0.0, **amounts: float) -> None:
    """Refuse amounts of noise that mean nothing."""
    if not 0 <= correlation <= _MAX_CORRELATION:
        raise UsageError(f"correlation must be from 0 to {_MAX_CORRELATION}, not {correlation}")
    for kind, amount in amounts.items():
        if not (0 <= amount <= NOISE_KINDS[kind] and math.isfinite(amount)):
            limits = "a share from 0 to 1" if NOISE_KINDS[kind] == 1 else "a finite number, 0 or more"
            raise UsageError(f"{kind} noise must be {limits}, not {amount}")


def add_noise(
    image: ArrayLike,
    *,
    flip: float = 0.0,
    poisson: float = 0.0,
    camera: float = 0.0,
    gaussian: float = 0.0,
    correlation: float = 0.0,
    impulse: float = 0.0,
    seed: int = 0,
    mask: ArrayLike | None = None,
    channel_axis: int | None = None,
) -> Array:
    """A noisy copy in the same type; whole numbers are rounded and clipped. Kinds apply in the order below.

    Args:
        flip: the share of pixels replaced by another of the image's values or colours.
        poisson: the value of one photon, so that the variance is this times the pixel's value.
        camera: the standard deviation of demosaiced sensor noise, which is strongest in the shadows.
        gaussian: the standard deviation, in the image's units.
        correlation: that of the gaussian noise at adjacent pixels of a slice.
        impulse: the share of values set to black or white (salt and pepper), in each channel separately.
        seed: it is mixed with the pixels, so different images get independent noise from one seed.
        mask: nonzero where noise is to be added.
    """
    check_amounts(correlation, flip=flip, poisson=poisson, camera=camera, gaussian=gaussian, impulse=impulse)
    if correlation and not gaussian:
        raise UsageError("correlation applies to gaussian noise, which is not given")
    scene = Scene.of(image, mask=mask, channel_axis=channel_axis)
    clean = np.ascontiguousarray(scene.image)
    if clean.dtype == bool and max(gaussian, poisson, camera) > 1:
        raise InputError(
            "a 1-bit image runs from 0 to 1, so this much noise would leave nothing; use flip noise"
        )
    rng = np.random.default_rng([seed, zlib.crc32(clean.data)])
    noisy = _flipped(clean, flip, rng) if flip else clean.copy()
    if poisson or camera or gaussian:
        real = noisy.astype(np.promote_types(clean.dtype, np.float32))
        if poisson:
            photons = np.nan_to_num(real / np.float64(poisson), posinf=0, neginf=0)
            if photons.min() < 0:
                raise InputError("poisson noise counts photons, but the image has negative values")
            if photons.max() > _MOST_PHOTONS:
                raise InputError(
                    f"a poisson gain of {poisson:g} makes over {_MOST_PHOTONS:g} photons a pixel"
                )
            real = float(poisson) * rng.poisson(photons)
        if camera:
            real += camera * draw_camera_noise(clean, rng)
        if gaussian:
            real += gaussian * correlate_noise(rng.standard_normal(real.shape, np.float32), correlation)
        noisy = cast_like(real, clean.dtype)
    if impulse:
        draws = rng.random(clean.shape, np.float32)
        noisy[draws < impulse], noisy[draws < impulse / 2] = nominal_range(clean)
    if scene.informative is not None:
        noisy[~scene.informative] = clean[~scene.informative]
    return scene.as_given(noisy)


def _flipped(clean: Array, rate: float, rng: np.random.Generator) -> Array:
    chosen = rng.random(clean.shape[:-1], np.float32) < rate
    if clean.dtype == bool:
        return clean ^ chosen[..., None]
    found = few_values(clean, MAX_LABELS)
    if found is None or len(found.table) < 2:
        count = "one" if found else f"over {MAX_LABELS}"
        raise InputError(f"flip noise swaps a few values, but the image has {count}; try impulse noise")
    values, labels = found.table, found.index
    noisy = clean.copy()
    steps = rng.integers(1, len(values), np.count_nonzero(chosen))
    noisy[chosen] = values[(labels[chosen] + steps) % len(values)]
    return noisy
