"""`denoise`: picks the preset that suits the image, and hands over to the model that the spec then names."""

import time
from collections.abc import Sequence
from typing import Unpack

from numpy.typing import ArrayLike

from mrfcli.errors import UsageError
from mrfcli.model.axes import ChannelAxis
from mrfcli.model.field import Field
from mrfcli.model.scene import Scene
from mrfcli.spec.request import Request, SpecOptions
from mrfcli.tasks import relabel
from mrfcli.tasks.denoise_presets import resolve_spec
from mrfcli.tasks.result import Result
from mrfcli.terms.categorical import CategoricalTerm
lazy from mrfcli.tasks.continuous import denoise_continuous


def denoise(
    image: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    keep: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: ChannelAxis = "auto",
    has_alpha: bool | None = None,
    probabilities: bool = False,
    lossy: bool = False,
    **options: Unpack[SpecOptions],
) -> Result:
    """Restore an image or a volume in its own values and type.

    Unless `config` names one, the preset follows from the content: `binary` for two values, `labels` for a
    few, and `photo` for continuous tone, or `grey` when `alpha`, `method` or a pairwise setting is given.
    The noise level and alpha are estimated unless given.

    Args:
        image: 2 or 3 spatial axes, and optionally channels.
        mask: nonzero where to process; other pixels are returned as they are, and influence nothing.
        observed: zero where there is no data, so that the pixel is inpainted. NaN counts as unobserved.
        keep: nonzero where to leave the pixel as it is; it still influences its neighbours.
        spacing: the physical step along each spatial axis. Only the ratios matter.
        channel_axis: the axis of the channels, None if there is none, or `auto` to infer it from the shape.
        has_alpha: whether the last channel is alpha; None infers it. Transparent pixels are outside the mask.
        probabilities: also return each label's probability.
        lossy: the image went through lossy compression, which can hide two values under ringing.
        options: `config`, `settings`, `alpha`, `method`, `iterations` and `seed`.
    """
    started = time.perf_counter()
    scene = Scene.from_image(
        image,
        mask=mask,
        observed=observed,
        keep=keep,
        spacing=spacing,
        channel_axis=channel_axis,
        has_alpha=has_alpha,
        lossy=lossy,
    )
    request = Request.of(**options)
    spec, values = resolve_spec(scene, request, probabilities)
    if isinstance(spec.unary, CategoricalTerm):
        result = relabel.denoise_labels(scene, spec, values, probabilities, started)
        result.details["axes"] = scene.axes
        return result
    result = denoise_continuous(scene, spec, request, probabilities)
    result.details["axes"] = scene.axes
    result.seconds["fit"] = time.perf_counter() - started - result.seconds["solve"]
    return result


def denoising_field(
    image: ArrayLike,
    channel_axis: int | None = None,
    spacing: Sequence[float] | None = None,
    lossy: bool = False,
    mask: ArrayLike | None = None,
    **options: Unpack[SpecOptions],
) -> Field:
    """The fitted model that `denoise` would solve for an image of a few values."""
    scene = Scene.from_image(
        image, mask=mask, spacing=spacing, channel_axis=channel_axis, has_alpha=False, lossy=lossy
    )
    spec, found = resolve_spec(scene, Request.of(**options), probabilities=True)
    if not isinstance(spec.unary, CategoricalTerm):
        raise UsageError("this needs a model of a few labels; try --config labels --set labels=4")
    values = relabel.label_values(scene, spec, found)
    return relabel.label_field(scene, relabel.fitted_spec(scene, spec, values), values)
