"""Denoises continuous tone: estimates the noise, removes the sensor's defects and runs the chosen prior."""

import numpy as np
from msgspec import structs

from mrfcli.estimation.noise_model import MOSAIC_PLANES, remove_defects, resolve_noise, split_mosaic
from mrfcli.estimation.noise_summary import summarize_noise
from mrfcli.model.arrays import Array
from mrfcli.model.scene import Scene
from mrfcli.spec.photo import Photo
from mrfcli.spec.request import Request
from mrfcli.spec.schema import Spec
from mrfcli.tasks.result import Result
from mrfcli.terms.noise import faintest_noise
from mrfcli.terms.numeric import AdditiveTerm, NumericTerm
from mrfcli.terms.profile import Profile
lazy from mrfcli.tasks.photo import check_photo_spec, denoise_photo
lazy from mrfcli.tasks.tone import check_tone_spec, denoise_tone, is_continuous

PHOTO_PRESETS = ("photo", "photo-fast")
_PAIRWISE_KEYS = ("pairwise.alpha", "inference.method", "labels", "pairwise", "unary.kind")


def denoise_continuous(given: Scene, spec: Spec, request: Request, probabilities: bool) -> Result:
    """Restore an image or a volume under the photo prior or the pairwise model."""
    is_photo = spec.preset in PHOTO_PRESETS
    if is_photo:
        check_photo_spec(spec, probabilities)
    else:
        check_tone_spec(spec)
    assert isinstance(spec.unary, NumericTerm)
    may_collapse = is_photo or is_continuous(spec, spec.unary, probabilities)
    scene = collapse_identical_channels(given, spec.unary) if may_collapse else given
    term = resolve_noise(scene, spec.unary, not request.given("unary") and not _is_idle(spec), not is_photo)
    spec = spec.replace(unary=term)
    has_other_work = probabilities or scene.observed is not None or spec.labels != "auto"
    is_clean = not (request.given("unary") or has_other_work or _is_idle(spec)) and _is_noiseless(scene, term)
    if is_clean and spec.pairwise is None:
        spec = spec.replace(photo=structs.replace(spec.photo or Photo(), strength=0))
    elif is_clean and spec.pairwise and spec.pairwise.alpha == "auto":
        spec = spec.replace(pairwise=structs.replace(spec.pairwise, alpha=0.0))

    results: list[Result] = []
    for plane in [scene] if _is_idle(spec) else split_mosaic(scene, term):
        plane = plane if _is_idle(spec) else remove_defects(plane, term)
        plane_spec = Request.of(config=results[0].spec).resolve(spec.preset) if results else spec
        if is_photo:
            results.append(denoise_photo(plane, spec))
        else:
            results.append(
                denoise_tone(plane, plane_spec, probabilities, report_alpha=not (results or request.preset))
            )
    result = results[0] if len(results) == 1 else _join_mosaic(results, scene.shape)
    copy_count = given.image.shape[-1] // scene.image.shape[-1]
    result.image = given.as_given(
        result.image if copy_count == 1 else np.repeat(result.image, copy_count, axis=-1)
    )

    if isinstance(term, Profile):
        result.details["noise"] = summarize_noise(term)
    if not (is_photo or request.preset):
        result.details["pairwise_selected_by"] = next(
            (key for key in _PAIRWISE_KEYS if request.given(key)), "probabilities"
        )
    if is_clean and _is_idle(spec):
        result.add_warning("no noise was found; to smooth anyway, set unary.sigma")
    elif result.alpha != 0 and _is_lost_in_rounding(scene, result):
        result.add_warning(
            "the picture spans only a few whole numbers, so rounding hides much of it; give it as floats"
        )
    return result


def collapse_identical_channels(scene: Scene, term: NumericTerm) -> Scene:
    """Return gray saved as color with one channel: it holds one observation of each pixel, not three."""
    image = scene.image
    is_profile_per_channel = (
        isinstance(term, Profile) and term.shapes != "auto" and (len(term.shapes) > 1 or term.color_count > 1)
    )
    if image.shape[-1] == 1 or isinstance(getattr(term, "sigma", None), list) or is_profile_per_channel:
        return scene
    for part in (image[:: len(image) // 8 + 1], image):
        if not all(np.array_equal(part[..., 0], part[..., other]) for other in range(1, image.shape[-1])):
            return scene
    return structs.replace(scene, image=image[..., :1])


def _is_idle(spec: Spec) -> bool:
    """Whether the spec asks for the input's pixels back."""
    return spec.pairwise.alpha == 0 if spec.pairwise else spec.photo is not None and spec.photo.strength == 0


def _is_noiseless(scene: Scene, term: NumericTerm) -> bool:
    has_defects = term.kind == "impulse" or (
        isinstance(term, Profile) and bool(term.hot_pixels or term.stripes != [0, 0])
    )
    return (
        isinstance(term, AdditiveTerm)
        and not has_defects
        and bool(term.sigmas.mean() <= 1.001 * faintest_noise(scene).mean())
    )


def _is_lost_in_rounding(scene: Scene, result: Result) -> bool:
    """Whether the image is whole counts of so few photons that the nearest whole numbers say little."""
    if scene.image.dtype.kind == "f" or result.spec["unary"]["kind"] not in ("poisson", "profile"):
        return False
    return bool(int(result.image.max()) - int(result.image.min()) <= 3)


def _join_mosaic(results: list[Result], shape: tuple[int, ...]) -> Result:
    """Interleave the results of a mosaic's planes. The log lists each plane's iterations in turn."""

    def interleave(planes: list[Array]) -> Array:
        joined = np.empty(shape + planes[0].shape[2:], planes[0].dtype)
        for window, plane in zip(MOSAIC_PLANES, planes):
            joined[window] = plane
        return joined

    def add_values(values: list[float | None]) -> float | None:
        return None if None in values else sum(value or 0.0 for value in values)

    log, elapsed = [], 0.0
    for index, result in enumerate(results):
        log += [row | {"seconds": row["seconds"] + elapsed, "plane": index} for row in result.log]
        elapsed += result.seconds["solve"]
    marginals = [result.probabilities for result in results if result.probabilities is not None]
    return structs.replace(
        results[0],
        image=interleave([result.image for result in results]),
        probabilities=interleave(marginals) if marginals else None,
        energy=add_values([result.energy for result in results]),
        lower_bound=add_values([result.lower_bound for result in results]),
        iterations=max(result.iterations for result in results),
        log=log,
        seconds=results[0].seconds | {"solve": elapsed},
    )
