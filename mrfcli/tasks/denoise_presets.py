"""Selects the preset of `denoise` from the image's content and the options."""

from mrfcli.errors import UsageError
from mrfcli.fitting.content import (
    MAX_INSTANCE_IDS,
    has_flat_areas,
    is_dithered,
    is_label_map,
    is_mostly_extreme,
    two_values_under_ringing,
)
from mrfcli.model.field import MAX_LABELS
from mrfcli.model.scene import Scene
from mrfcli.model.values import Values, few_values
from mrfcli.spec.request import Request
from mrfcli.spec.schema import Spec
from mrfcli.terms.categorical import CategoricalTerm

_PRESETS = ("binary", "labels", "textbook", "grey", "photo", "photo-fast")
_PHOTO_NOISE = (None, "gaussian", "poisson", "impulse", "profile")
_MOST_LABELS_UNASKED = 256


def resolve_spec(scene: Scene, request: Request, probabilities: bool) -> tuple[Spec, Values | None]:
    """The resolved spec and, if the image has few, its values."""
    if request.preset not in (None, *_PRESETS):
        raise UsageError(f"the preset '{request.preset}' is not for denoising; use {', '.join(_PRESETS)}")
    if request.given("pairwise") and (request.preset in ("photo", "photo-fast") or request.given("photo")):
        raise UsageError("photo has no alpha or pairwise term; set photo.strength, or use --config grey")
    if request.preset in ("grey", "photo", "photo-fast"):
        return request.resolve(request.preset), None
    where = scene.informative
    values = few_values(scene.image, _MOST_LABELS_UNASKED, where)
    count = _MOST_LABELS_UNASKED if values is None else len(values.table)
    if (scene.lossy and count > 2) or (count > 16 and is_mostly_extreme(scene.image)):
        values = two_values_under_ringing(scene.image, where) or values

    wants_pairwise = probabilities or any(map(request.given, ("labels", "pairwise", "inference.method")))
    on_tone = "grey" if wants_pairwise or request.given("unary.kind") not in _PHOTO_NOISE else "photo"
    has_two = values is not None and len(values.table) <= 2
    on_labels = "binary" if has_two and request.given("labels") in (None, 2) else "labels"
    if request.given("photo"):
        preset = "photo"
    elif request.given("unary.kind"):
        preset = on_labels if isinstance(request.resolve("labels").unary, CategoricalTerm) else on_tone
    elif request.given("unary.sigma"):
        preset = on_tone
    else:
        values = values or _find_instance_ids(scene)
        is_labels = values is not None and (is_label_map(values, where) or is_dithered(values, where))
        preset = on_labels if is_labels else on_tone
    return request.resolve(preset), values if values and len(values.table) <= MAX_LABELS else None


def _find_instance_ids(scene: Scene) -> Values | None:
    """Return the values of an image that has more than 256, if it is flat enough to be a label map."""
    if scene.lossy or not has_flat_areas(scene.image):
        return None
    max_count = MAX_INSTANCE_IDS if scene.image.shape[-1] == 1 else MAX_LABELS
    return few_values(scene.image, max_count, scene.informative)
