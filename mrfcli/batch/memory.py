"""Memory estimates from an input's header, before any pixel is decoded."""

import os
from collections.abc import Callable

from mrfcli.batch.job import Job
from mrfcli.batch.recipe import recipe_named
from mrfcli.errors import InputError, MrfError
from mrfcli.io import Header, open_image
from mrfcli.io.document import show_shape
from mrfcli.solvers.settings import Inference
from mrfcli.solvers.tiles import MEBIBYTE, check_memory_budget, compute_minimum_budget
lazy from mrfcli.tasks.segment_memory import estimate_minimum_bytes

_INTERPRETER_BYTES = 64 * MEBIBYTE
_COST_BYTES = 4  # float32


def estimate(job: Job) -> int:
    """Return an upper estimate of a job's peak bytes, which decides how many jobs run at once."""
    if isinstance(job.input, bytes) or not os.path.isfile(job.input):  # a pipe can be read only once
        return _INTERPRETER_BYTES
    try:
        header = open_image(job.input, volume=job.options.get("volume", False)).header
    except MrfError:
        return _INTERPRETER_BYTES  # the job itself will report it
    solver_bytes = header.pixels * recipe_named(job.command).bytes_per_pixel(header)
    # The input and the result, each with its codec's copy, and at least a byte per pixel for other files.
    other_bytes = 1 + len(job.reads[1:]) + len(job.extras) + 7 * ("probabilities" in job.extras)
    file_bytes = 3 * header.nbytes + header.pixels * other_bytes
    return _INTERPRETER_BYTES + file_bytes + int(min(solver_bytes, MEBIBYTE * _get_budget(job)))


def require_room(job: Job, header: Header) -> None:
    """Refuse a job whose full-size arrays, which tiling cannot shrink, exceed the budget or the machine."""
    input_bytes = header.nbytes / header.pixels
    bytes_per_pixel = max(
        2 * input_bytes,  # decoding holds two copies
        compute_minimum_budget(4, 0),
        _MINIMUM_BYTES_PER_PIXEL[job.command](job, header, input_bytes)
        if job.command in _MINIMUM_BYTES_PER_PIXEL
        else 0,
    )
    _check_budget(job, header, header.pixels * bytes_per_pixel)


def check_score_budget(job: Job, header: Header) -> None:
    """Refuse scores that exceed the budget on any class axis, which is known only after decoding."""
    if len(header.shape) == 2 and header.frames == 1:
        require_room(job, header)
        return
    sample_count = header.pixels * header.channels * header.frames
    bytes_per_sample = compute_minimum_budget(_COST_BYTES, header.dtype.itemsize + 2 * _COST_BYTES)
    _check_budget(job, header, sample_count * bytes_per_sample)


def _check_budget(job: Job, header: Header, minimum_bytes: float) -> None:
    try:
        check_memory_budget(minimum_bytes, _get_budget(job))
    except InputError as error:
        raise InputError(f"{job.name}: with {show_shape(header.shape)} pixels, {error}") from None


def _get_budget(job: Job) -> int:
    return job.request.given("inference.max_memory") or Inference().max_memory


def _estimate_segment_bytes(job: Job, header: Header, input_bytes: float) -> float:
    if job.companions.get("mask"):  # the task works on the mask's bounding box, and checks that itself
        return 0
    labels = job.request.given("labels")
    class_count = len(labels) if isinstance(labels, list) else labels if isinstance(labels, int) else 2
    finds_objects = bool(job.companions.get("seeds") or job.options.get("box"))
    return estimate_minimum_bytes(input_bytes, header.channels, class_count, finds_objects)


def _estimate_refine_bytes(job: Job, header: Header, input_bytes: float) -> float:
    cost_bytes = _COST_BYTES * max(header.channels, 2)
    return compute_minimum_budget(cost_bytes + 4, input_bytes + 2 * cost_bytes)


# For commands that hold more than the input, the output and the labels.
_MINIMUM_BYTES_PER_PIXEL: dict[str, Callable[[Job, Header, float], float]] = {
    "binarize": lambda job, header, input_bytes: input_bytes + 8,
    "refine": _estimate_refine_bytes,
    "segment": _estimate_segment_bytes,
}
