"""Denoising under the learned higher-order prior."""

import time

import numpy as np

from mrfcli.errors import InputError, UsageError
from mrfcli.estimation.noise_model import convert_to_profile
from mrfcli.estimation.patches import find_slice_axis, view_as_stack
from mrfcli.experts.blocks import BlockNoise
from mrfcli.experts.partitions import plan_partitions
from mrfcli.experts.prior import load_prior
from mrfcli.experts.restoration import Restoration, Stacks
from mrfcli.fitting.tone import Tone
from mrfcli.model.arrays import Array
from mrfcli.model.scene import Scene
from mrfcli.solvers.base import Solution
from mrfcli.solvers.driver import History, Step, Stepper, drive
from mrfcli.solvers.tiles import MEBIBYTE, check_memory_budget
from mrfcli.spec.photo import Photo
from mrfcli.spec.schema import Spec
from mrfcli.tasks.result import Result
from mrfcli.terms.gaussian import Gaussian
from mrfcli.terms.poisson import Poisson
from mrfcli.terms.profile import Profile

_METHOD = "descent"
_USABLE_MEMORY_FRACTION = 0.75  # the rest is for the interpreter and for files being read or written
_MAX_UNNOTICED_SIGMA = 0.1  # an integer would have to move five noise levels to change


def check_photo_spec(spec: Spec, probabilities: bool) -> None:
    """Refuse settings that only the pairwise model has."""
    if not isinstance(spec.unary, Gaussian | Poisson):
        raise UsageError(
            "the photo preset takes unary.kind gaussian, poisson, impulse or profile; try --config grey"
        )
    if probabilities or spec.pairwise or spec.labels != "auto" or spec.inference.method != "auto":
        raise UsageError(
            "the photo preset has no labels, probabilities, pairwise term or choice of method; "
            "set photo.strength, or use --config grey"
        )


def denoise_photo(scene: Scene, spec: Spec) -> Result:
    """Restore an image or a volume under a fitted data term. The result's image is (*shape, C)."""
    start_time, term, photo = time.perf_counter(), spec.unary, spec.photo or Photo()
    assert isinstance(term, Gaussian | Poisson)
    is_idle = photo.strength == 0 or (scene.mask is not None and not scene.mask.any())
    if not is_idle and scene.informative is not None and not scene.informative.any():
        raise InputError("no pixel is observed, so there is nothing to restore the image from")
    tone = Tone(scene, term)
    profile = convert_to_profile(scene, term)
    is_exact = scene.image.dtype.kind != "f" and tone.trusted is None and type(term) is Gaussian

    solve_time = time.perf_counter()
    details: dict[str, int] = {}
    histories: list[History] = []
    image = scene.image.copy()
    if not is_idle and not (is_exact and profile.sigmas.max() * photo.strength <= _MAX_UNNOTICED_SIGMA):
        histories, details = _restore_image(tone, profile, spec, image)
    history = _sum_histories(histories) if histories else drive(_Idle(), 1, 0)
    if histories:  # descents overlap on several threads, so their times are scaled to the wall time
        scale = (time.perf_counter() - solve_time) / history.log[-1]["seconds"]
        history.log = [row | {"seconds": row["seconds"] * scale} for row in history.log]
    solution = Solution(
        image, history.log[-1]["energy"], "auto", history, time.perf_counter() - solve_time, details=details
    )
    result = Result.of(image, spec, solution, start_time, scene)
    result.method = _METHOD
    return result


class _Idle(Stepper):
    def step(self) -> Step:
        return Step(changed=0, stop="nothing to change")


def _restore_image(
    tone: Tone, profile: Profile, spec: Spec, image: Array
) -> tuple[list[History], dict[str, int]]:
    """Write the result to `image`. Return the history of each descent, and how the image was cut up."""
    scene, photo, axis = tone.scene, spec.photo or Photo(), find_slice_axis(tone.scene)
    color_count, budget = profile.color_count, spec.inference.max_memory

    def view_channels(array: Array, first: int) -> Array:
        array = array if array.ndim == image.ndim else array[..., None]
        array = array if array.shape == image.shape else np.broadcast_to(array, image.shape)
        return np.moveaxis(view_as_stack(array, axis), -1, 0)[first : first + color_count]

    valid = tone.trusted
    if scene.mask is not None:
        valid = scene.mask if valid is None else valid & scene.mask[..., None]
    if valid is not None and not valid.any():
        raise InputError("every pixel is taken for salt or pepper; try --set unary.kind=gaussian")
    # The prior takes noise that it is not told of for detail, so a lower strength scales the change instead.
    factors = np.array([photo.luma_strength, photo.chroma_strength, photo.chroma_strength][:color_count])
    strengths, fractions = photo.strength * np.maximum(factors, 1), np.minimum(factors, 1)
    histories, tile_count = [], 1
    for first in range(0, image.shape[-1], color_count):
        masks = [
            None if mask is None else view_channels(mask, first) for mask in (valid, scene.mask, tone.held)
        ]
        values, output = view_channels(scene.image, first), view_channels(image, first)
        sigmas = np.array([profile.sigma_of(channel) for channel in range(first, first + color_count)])
        noise = BlockNoise(profile.get_shape(first), sigmas, tone.centre, strengths, fractions)
        partitions = plan_partitions(
            values.shape[1:], scene.spacing, noise.shape, spec.preset == "photo-fast"
        )
        held_bytes = 2 * image.nbytes
        if len(partitions) > 1:  # their changes are summed in single precision
            held_bytes += 4 * values.size
            check_memory_budget(held_bytes, budget)
        stacks = Stacks(values, masks[0], masks[1], masks[2], output, tone.limits)
        restoration = Restoration(
            stacks, noise, load_prior(spec.preset), partitions, spec.inference.iterations
        )
        histories += restoration.run(budget * MEBIBYTE * _USABLE_MEMORY_FRACTION - held_bytes)
        tile_count = max(tile_count, restoration.tile_count)
    details = {"tiles": tile_count} if tile_count > 1 else {}
    return histories, details if axis is None else details | {"slice_axis": axis}


def _sum_histories(histories: list[History]) -> History:
    log = [
        rows[0] | {name: sum(row[name] for row in rows) for name in ("seconds", "energy")}
        for rows in zip(*(history.log for history in histories))
    ]
    return History(log, histories[0].stop)
