"""Resolves the automatic keys of a data term for continuous tone from one estimate of the noise's profile."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from mrfcli.estimation import sensor_defects
from mrfcli.estimation.noise_shape import (
    PatchNoise,
    fit_noise_shape,
    measure_patch_noise,
    predict_patch_noise,
)
from mrfcli.estimation.patches import (
    count_joint_channels,
    find_slice_axis,
    measure_flat_fraction,
    read_patches,
    sample_patches,
    view_as_stack,
)
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.pixels import cast_like
from mrfcli.model.scene import Scene
from mrfcli.terms.gaussian import Gaussian
from mrfcli.terms.impulse import Impulse
from mrfcli.terms.noise import (
    estimate_sigma,
    faintest_noise,
    middle,
    plane_sides,
    sample_values,
    sample_windows,
    scattered,
)
from mrfcli.terms.numeric import AdditiveTerm, NumericTerm, rounded
from mrfcli.terms.poisson import Poisson
from mrfcli.terms.profile import STACK_DEPTH, WHITE, NoiseShape, Profile, make_white_profile

MOSAIC_PLANES = [np.s_[row::2, column::2] for row, column in np.ndindex(2, 2)]
_DEFECT_KEYS = ("stripes", "hot_pixels", "mosaic")
_MIN_HOT_PIXELS = 4  # fewer may be highlights, such as those in a pair of eyes
_INSPECTED_PLANES = 3
# A drawing has constant blocks even in its busiest patches, and a faint estimate relative to its contrast.
_MIN_DRAWING_FLATNESS = 0.05
_MAX_DRAWING_NOISE = 0.01
_MAX_LINE_ERROR = 0.1  # relative, in variance, for noise to count as photon and read noise
_MAX_COUNT_VARIANCE_RATIO = 1.3  # of the local variance to that of counts; clipped noise has far more
_ROUNDING_SIGMA = 12**-0.5
_MAX_WHITE_RATIO = 1.3  # between the bands of a spectrum
_MAX_WHITE_CORRECTION = 1.7  # a direct measurement that exceeds the estimate by more has read texture
_MAX_SIGMA_RATIO = 1.15  # between channels that share one sigma


def resolve_noise(
    scene: Scene, term: NumericTerm, may_change_kind: bool, is_pairwise: bool = False
) -> NumericTerm:
    """Return `term` with every automatic key estimated.

    With `may_change_kind`, the result is of the simplest kind that describes the noise. The pairwise model
    has no Poisson term for values below the offset, so with `is_pairwise` these keep their profile.
    """
    if may_change_kind and Impulse.recognised(scene):
        term = Impulse()
    elif may_change_kind:
        profile = estimate_profile(scene, Profile())
        term = _simplify_profile(scene, profile)
        has_read_noise = isinstance(term, Poisson) and term.estimate_variance_floor(sample_values(scene)) > 0
        return profile if is_pairwise and has_read_noise else term
    if isinstance(term, Profile):
        return estimate_profile(scene, term)
    if isinstance(term, Poisson) and "auto" in (term.gain, term.offset):
        return _fit_photon_noise(scene, term, estimate_profile(scene, Profile()))
    if isinstance(term, AdditiveTerm) and not isinstance(term, Impulse) and term.sigma == "auto":
        return structs.replace(term, sigma=estimate_profile(scene, Profile()).sigma)
    return term.fitted(scene)


def estimate_profile(scene: Scene, given: Profile) -> Profile:
    """Return `given` with its automatic keys estimated from the scene."""
    profile = _resolve_defects(scene, given)
    if "auto" not in (profile.sigma, profile.shapes):
        return profile.fitted(scene)
    planes = [remove_defects(plane, profile) for plane in split_mosaic(scene, profile)]
    color_count = count_joint_channels(scene)
    fits = [
        _fit_channels(planes, slice(first, first + color_count))
        for first in range(0, scene.image.shape[-1], color_count)
    ]
    if all(fit and not fit[0] for fit in fits):  # the dots and lines of a drawing are not defects
        defaults = make_white_profile("auto", color_count)
        profile = structs.replace(
            given, **{key: getattr(defaults, key) for key in _DEFECT_KEYS if getattr(given, key) == "auto"}
        )
    if None in fits:  # too small or too full of holes for patches
        sigma, shapes = Gaussian().fitted(planes[0]).sigma, [NoiseShape(spectrum=[WHITE] * color_count)]
    else:
        sigma, shapes = _join_fits([fit for fit in fits if fit], faintest_noise(scene))
    profile = structs.replace(profile, shapes=shapes) if profile.shapes == "auto" else profile
    return (structs.replace(profile, sigma=sigma) if profile.sigma == "auto" else profile).fitted(scene)


def learn_profile(pairs: Sequence[tuple[Scene, Array]], given: Profile) -> Profile | None:
    """Return `given` with its level and shapes measured against clean images; None if these are too small."""
    color_count, fits = count_joint_channels(pairs[0][0]), []
    for first in range(0, pairs[0][0].image.shape[-1], color_count):
        measured = []
        for scene, clean in pairs:
            axis, channels = find_slice_axis(scene), slice(first, first + color_count)
            stack, truth = (view_as_stack(image[..., channels], axis) for image in (scene.image, clean))
            valid = None if scene.informative is None else view_as_stack(scene.informative, axis)
            patches = sample_patches(stack, valid, STACK_DEPTH if len(stack) >= STACK_DEPTH else 1)
            if patches and patches.corners.size:
                values = [read_patches(patches, each, valid) for each in (stack, truth)]
                if not np.array_equal(values[0], values[1]):
                    measured.append(measure_patch_noise(values[0], values[1], patches.centers))
        if not measured:
            return None
        fits.append(fit_noise_shape(_join_patch_noise(measured)))
    sigma, shapes = _join_fits(fits, faintest_noise(pairs[0][0]))
    profile = structs.replace(given, shapes=shapes) if given.shapes == "auto" else given
    return structs.replace(profile, sigma=sigma) if given.sigma == "auto" else profile


def convert_to_profile(scene: Scene, term: Gaussian | Poisson) -> Profile:
    """Return the profile of a fitted term of any kind that the photo prior accepts."""
    if isinstance(term, Profile):
        return term
    if isinstance(term, Gaussian):
        return make_white_profile(term.sigma, count_joint_channels(scene))
    values = sample_values(scene)
    typical, floor = float(np.mean(term.variance(values))), term.estimate_variance_floor(values)
    typical = max(typical, floor, float(faintest_noise(scene).min()) ** 2)
    variances = np.array([max(floor, typical / 100), 2 * typical])
    profile = make_white_profile(math.sqrt(typical), count_joint_channels(scene))
    brightness, factors = term.invert_variance(variances).tolist(), np.sqrt(variances / typical).tolist()
    shape = structs.replace(profile.get_shape(0), brightness=brightness, factors=factors)
    return structs.replace(profile, shapes=[shape])


def split_mosaic(scene: Scene, term: NumericTerm) -> list[Scene]:
    """Return the four planes of a Bayer mosaic, or else the scene itself."""
    if not (
        isinstance(term, Profile) and term.mosaic is True and len(scene.shape) == 2 and min(scene.shape) > 1
    ):
        return [scene]
    arrays = {name: getattr(scene, name) for name in ("image", "mask", "observed", "keep")}
    return [
        structs.replace(
            scene,
            **{
                name: np.ascontiguousarray(array[plane])
                for name, array in arrays.items()
                if array is not None
            },
        )
        for plane in MOSAIC_PLANES
    ]


def remove_defects(scene: Scene, term: NumericTerm) -> Scene:
    """Return the scene without the hot pixels and stripes that `term` declares. Kept pixels do not change."""
    if not isinstance(term, Profile) or not (
        term.hot_pixels is True or (term.stripes != "auto" and any(term.stripes))
    ):
        return scene
    repaired = structs.replace(scene, image=scene.image.copy())
    for plane, valid in _iterate_planes(repaired):
        if term.hot_pixels is True:
            index, medians = sensor_defects.find_hot_pixels(plane, valid)
            plane[index] = medians
        for sigma, (lines, mask) in zip(
            [] if term.stripes == "auto" else term.stripes, _view_both_axes(plane, valid)
        ):
            if sigma:
                offsets = sensor_defects.estimate_row_offsets(lines, mask, sigma)
                np.copyto(lines, cast_like(lines - offsets[:, None], lines.dtype), where=mask is None or mask)
    if scene.keep is not None:
        repaired.image[scene.keep] = scene.image[scene.keep]
    return repaired


def _iterate_planes(scene: Scene, limit: int | None = None) -> Iterator[tuple[Array, Mask | None]]:
    """Yield a view and the validity of each channel of each slice, or of `limit` of them."""
    axis, informative = find_slice_axis(scene), scene.informative
    stack = view_as_stack(scene.image, axis)
    total = len(stack) * stack.shape[-1]
    for index in (
        range(total) if limit is None or total <= limit else scattered(limit + 1, total)[1:].tolist()
    ):
        depth, channel = divmod(index, stack.shape[-1])
        yield (
            stack[depth, :, :, channel],
            None if informative is None else view_as_stack(informative, axis)[depth],
        )


def _view_both_axes(plane: Array, valid: Mask | None) -> list[tuple[Array, Mask | None]]:
    return [(plane, valid), (plane.T, None if valid is None else valid.T)]


def _resolve_defects(scene: Scene, profile: Profile) -> Profile:
    if profile.mosaic == "auto":
        is_gray = len(scene.shape) == 2 and scene.image.shape[-1] == 1
        profile = structs.replace(
            profile, mosaic=is_gray and sensor_defects.is_mosaic(scene.image[..., 0], scene.informative)
        )
    planes = [
        plane for part in split_mosaic(scene, profile) for plane in _iterate_planes(part, _INSPECTED_PLANES)
    ]
    if profile.hot_pixels == "auto":
        profile = structs.replace(
            profile,
            hot_pixels=any(
                sensor_defects.find_hot_pixels(*plane)[1].size >= _MIN_HOT_PIXELS for plane in planes
            ),
        )
    if profile.stripes == "auto":
        sigmas = [
            [sensor_defects.estimate_row_sigma(*lines) for lines in _view_both_axes(*plane)]
            for plane in planes
        ]
        profile = structs.replace(
            profile, stripes=[rounded(middle(column), 3) for column in np.array(sigmas).T]
        )
    return profile


def _fit_channels(scenes: list[Scene], channels: slice) -> tuple[float, NoiseShape] | None:
    """Fit the noise that one channel, or three colors, have in all `scenes`; None if no patches fit."""
    values, centers = [], []
    for scene in scenes:
        axis = find_slice_axis(scene)
        stack = view_as_stack(scene.image[..., channels], axis)
        valid = None if scene.informative is None else view_as_stack(scene.informative, axis)
        if (patches := sample_patches(stack, valid)) is None:
            return None
        patches = patches.select(np.arange(0, patches.corners.shape[1], len(scenes)))
        values.append(read_patches(patches, stack, valid))
        centers.append(patches.centers)
    joined, noiseless = np.concatenate(values), (0.0, NoiseShape(spectrum=[WHITE] * stack.shape[-1]))
    if not np.ptp(joined.sum(axis=(1, 2)), axis=(1, 2)).any():
        return noiseless
    noise = predict_patch_noise(joined, np.concatenate(centers, axis=1))
    sigma, shape = fit_noise_shape(noise)
    # Noise that is white and uniform, in all channels or in brightness, can be measured more precisely.
    if shape.is_uniform and shape.is_white:
        measured = math.sqrt(
            np.mean(estimate_sigma(scenes[0].image[..., channels], scenes[0].informative) ** 2)
        )
        sigma = measured if measured < _MAX_WHITE_CORRECTION * sigma else sigma
    elif (
        shape.is_uniform
        and joined.shape[1:3] == (3, 1)
        and max(luma := shape.spectrum[0]) < _MAX_WHITE_RATIO * min(luma)
    ):
        brightness = joined.sum(axis=1).reshape(-1, joined.shape[-1], 1) / math.sqrt(3)
        correction = float(estimate_sigma(brightness)[0]) / (sigma * math.sqrt(np.mean(np.square(luma[:3]))))
        if 1 < correction < _MAX_WHITE_CORRECTION:
            noise.spectrum[0] *= correction**2
            sigma, shape = fit_noise_shape(noise)
    is_drawing = measure_flat_fraction(joined).mean() > _MIN_DRAWING_FLATNESS
    is_rounding = stack.dtype.kind != "f" and sigma < _ROUNDING_SIGMA
    return (
        noiseless
        if is_rounding or (is_drawing and sigma < _MAX_DRAWING_NOISE * np.ptp(joined))
        else (sigma, shape)
    )


def _join_patch_noise(parts: list[PatchNoise]) -> PatchNoise:
    brightness, variance, centers, spectra = zip(*parts)
    if len({spectrum.shape for spectrum in spectra}) > 1:
        spectra = tuple(spectrum.mean(axis=1, keepdims=True) for spectrum in spectra)
    return PatchNoise(
        np.concatenate(brightness), np.concatenate(variance), np.hstack(centers), np.mean(spectra, axis=0)
    )


def _join_fits(
    fits: list[tuple[float, NoiseShape]], faintest: Array
) -> tuple[float | list[float], list[NoiseShape]]:
    """Return one sigma and one shape, unless the channels clearly differ."""
    sigmas, shapes = (
        np.maximum([sigma for sigma, _ in fits], faintest.reshape(len(fits), -1).max(axis=1)),
        [shape for _, shape in fits],
    )
    sigma = (
        rounded(sigmas.mean())
        if sigmas.max() <= _MAX_SIGMA_RATIO * sigmas.min()
        else list(map(rounded, sigmas))
    )
    return sigma, shapes[:1] if all(shape == shapes[0] for shape in shapes) else shapes


def _simplify_profile(scene: Scene, profile: Profile) -> NumericTerm:
    assert profile.shapes != "auto"
    if profile.mosaic or profile.hot_pixels or profile.stripes != [0, 0]:
        return profile
    if not all(shape.is_white and shape.position is None for shape in profile.shapes):
        return profile
    if counts := _detect_photon_counts(scene):
        return counts
    if all(shape.is_uniform for shape in profile.shapes):
        return Gaussian(sigma=profile.sigma)
    term, (values, variances) = (
        _fit_photon_noise(scene, Poisson(), profile),
        _sample_variances(scene, profile),
    )
    error = math.sqrt(np.mean(np.square(term.variance(values) / variances - 1)))
    return term if error < _MAX_LINE_ERROR else profile


def _detect_photon_counts(scene: Scene) -> Poisson | None:
    """Return the exact term of bare counts of so few photons that their zeros would pass for clipping."""
    values = np.sort(sample_values(scene), axis=None)
    steps = np.diff(values)
    if values[len(values) // 20] > values[0] or not steps.any():
        return None
    gain = float(steps[steps > 0][0])
    pairs = sample_windows(scene.image[..., 0], plane_sides(scene.shape, 2), 8192, scene.informative)
    pairs = pairs.reshape(len(pairs), math.prod(pairs.shape[1:])) - values[0]
    if pairs.shape[1] < 2 or not pairs.any():
        return None
    ratio = pairs.var(axis=1, ddof=1).mean() / (gain * pairs.mean())
    is_poisson = 1 / _MAX_COUNT_VARIANCE_RATIO < ratio < _MAX_COUNT_VARIANCE_RATIO
    return Poisson(gain=rounded(gain), offset=float(values[0])) if is_poisson else None


def _sample_variances(scene: Scene, profile: Profile) -> tuple[Array, Array]:
    """Return brightnesses across the range that each channel's shape was fitted on, and their variances."""
    values, variances, typical = [], [], sample_values(scene).mean(axis=0)
    for channel in range(0, scene.image.shape[-1], profile.color_count):
        shape = profile.get_shape(channel)
        values.append(np.array(shape.brightness[1:-1] or typical[channel : channel + 1]))
        variances.append(profile.sigma_of(channel) ** 2 * shape.compute_brightness_variance(values[-1]))
    return np.concatenate(values), np.concatenate(variances)


def _fit_photon_noise(scene: Scene, term: Poisson, profile: Profile) -> Poisson:
    """Fit the line variance = gain * (value - offset). A given key stays, and the other suits it."""
    values, variances = _sample_variances(scene, profile)
    weights = variances**-2 / (variances**-2).sum()
    value, variance = float(weights @ values), float(weights @ variances)
    gain, offset = term.gain, term.offset
    if gain == "auto" and offset == "auto":
        spread = float(weights @ (values - value) ** 2)
        slope = float(weights @ ((values - value) * (variances - variance))) / spread if spread else 0.0
        if slope > 0:
            gain = rounded(slope)
        else:  # the line then starts at zero, or below any negative values
            offset = min(0.0, float(sample_values(scene).min()) - math.sqrt(variance))
    if gain == "auto":
        assert offset != "auto"
        gain = rounded(variance / max(value - offset, math.sqrt(variance) / 100))
    if offset == "auto":
        offset = round(value - variance / gain, 3 - math.floor(math.log10(variance) / 2))
    return Poisson(gain=gain, offset=offset)
