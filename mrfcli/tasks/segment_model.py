"""From an image, a spec and the user's guidance to the field that `segment` solves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from mrfcli.errors import InputError, UsageError
from mrfcli.fitting.evidence import Evidence
from mrfcli.fitting.gaussians import Gaussians
from mrfcli.fitting.observations import Observations
from mrfcli.fitting.segmentation import Fitted, Segmenter
from mrfcli.fitting.texture import texture_features
from mrfcli.model.arrays import Array
from mrfcli.model.deferred import DeferredField
from mrfcli.model.field import Field
from mrfcli.model.scene import Scene
from mrfcli.solvers.tiles import check_memory_budget
from mrfcli.spec.schema import Spec
from mrfcli.spec.segmentation import Atlas, Fitting
from mrfcli.tasks.guidance import Marks, atlas_maps, prior_costs, structure_homes
from mrfcli.tasks.segment_memory import estimate_minimum_bytes
from mrfcli.tasks.segment_scene import gathered, within_mask
from mrfcli.terms.mixture import Mixture
from mrfcli.terms.pairwise import Table

Maps = Sequence[ArrayLike] | Array | None

_MOST_CLASSES = 255
_MOST_CHANNELS = 256


class SegmentModel:
    """Works within the mask's bounding window: make it, `guide` it, then `build` it.

    Attributes:
        scene: that window, with every input as channels.
        measured: its values, with any bias divided out.
        values: the label that each class is written as.
        keeps_values: whether those are the user's own, rather than 0..K-1 or 1..K.
        homes: the class of each structure's tissue.
    """

    def __init__(self, scene: Scene, spec: Spec, others: Sequence[ArrayLike], has_mask: bool) -> None:
        assert isinstance(spec.unary, Mixture) and spec.pairwise
        self.spec, self.term = spec, spec.unary
        self._whole, self._own_channels = gathered(scene, others, self.term, has_mask)
        self.scene, self._window = within_mask(self._whole)
        self._first_label = int(has_mask or self.term.zero_is_outside)
        self._marks: Marks | None = None
        self._gains: Array | None = None
        self.homes: list[int] = []

    @property
    def finds_objects(self) -> bool:
        return self._marks is not None and self.spec.objects is not None

    @property
    def fills_the_image(self) -> bool:
        return self._whole.mask is None or bool(self._whole.mask.mean() > 0.99)

    def guide(
        self, seeds: ArrayLike | None, box: Sequence[float] | None, priors: Maps, structures: Maps, asked: Any
    ) -> None:
        """Settle the classes from all that can name them. `asked` is the user's own word on `labels`."""
        spec, whole = self.spec, self._whole
        self._tissue_maps, self._structure_maps = (
            None if maps is None or not len(maps) else atlas_maps(name, maps, whole.shape, self._window)
            for name, maps in (("priors", priors), ("structures", structures))
        )
        listed = _listed_labels(spec)
        if seeds is not None or box is not None:
            self._marks = Marks.of(seeds, box, whole.shape, whole.mask, listed)
            listed = self._marks.values
        if box is not None and spec.objects is None:
            raise UsageError(f"a box needs the preset objects, not '{spec.preset}'")
        if spec.objects is not None and self._marks is None and not self.term.given():
            raise UsageError("the preset objects needs --seeds or --box")
        if self.finds_objects and (self._tissue_maps is not None or self._structure_maps is not None):
            raise UsageError("atlas maps do not go with the preset objects; add --config segment or brain")
        guests = 0 if self._structure_maps is None else len(self._structure_maps)
        if not guests and spec.atlas and spec.atlas.tissues != []:
            raise UsageError("atlas.tissues is set, but no structure maps are given (--structure)")
        self._count = _agreed_count(
            {
                "the spec's labels": len(asked) if isinstance(asked, list) else asked,
                "the marks": self._marks and len(self._marks.values),
                "the prior maps": self._tissue_maps is not None and len(self._tissue_maps),
                "pairwise.table": isinstance(spec.pairwise, Table) and len(spec.pairwise.table) - guests,
                "unary.classes": self.term.given() and len(self.term.given()) - guests,
            }
        ) or (spec.labels if isinstance(spec.labels, int) else 0)
        if seeds is None and self._first_label and 0 in listed:
            listed = []  # 0 is needed for the outside
        self.values, self.keeps_values = listed, bool(listed)

    def build(self) -> tuple[Fitted, Field | DeferredField]:
        """Fit whatever the spec leaves open."""
        segmenter, atlas = self._segmenter(), self.spec.atlas or Atlas()
        self._check_memory(self._count or 2)
        self.evidence = tissues = self._prepared(segmenter, atlas.weight)
        count = self._count or segmenter.class_count(tissues)
        self._check_memory(count)
        self.values = self.values or list(range(self._first_label, self._first_label + count))
        if self.finds_objects:
            return self._objects(segmenter)
        if self._structure_maps is not None:
            self.homes = structure_homes(atlas.tissues, len(self._structure_maps), self.values)
            priors = prior_costs(self._tissue_maps, self._structure_maps, count, atlas.weight)
            self.evidence = structs.replace(tissues, priors=priors)
        if self.term.given():
            fitted = segmenter.given(self.evidence)
        else:
            is_named = self._marks is not None or self._tissue_maps is not None
            fitted = segmenter.fit(tissues, count, None if is_named else self._own_channels)
            if self.homes:
                fitted = segmenter.fit_structures(self.evidence, fitted, self.homes)
        # Through the spec's own numbers, so that giving the spec back repeats the result to the bit.
        self.classes = Gaussians.from_spec(fitted.term.given(), tissues.observations)
        pairwise = structs.replace(segmenter.pairwise, alpha=fitted.alpha)
        penalty = pairwise.penalty(np.arange(self.classes.count))
        return fitted, Field(tissues.grid, self.evidence.unary(self.classes), penalty)

    def uncropped(self, array: Array, beyond: float = 0) -> Array:
        """An array on the window, with any trailing axes, on the image's own grid."""
        if self.scene.shape == self._whole.shape:
            return array
        whole = np.zeros(self._whole.shape + array.shape[len(self._window) :], array.dtype)
        if beyond:
            whole[...] = beyond
        whole[self._window] = array
        return whole

    def bias_maps(self) -> dict[str, Array]:
        """The gain, which is 1 outside the mask, and the image divided by it."""
        if self._gains is None:
            return {}
        inside = self.scene.mask
        gains = self.uncropped(
            self._gains if inside is None else np.where(inside[..., None], self._gains, 1), 1
        )
        maps = {"bias": gains, "corrected": np.divide(self._whole.image, gains, dtype=np.float32)}
        return {name: array[..., 0] if array.shape[-1] == 1 else array for name, array in maps.items()}

    def _check_memory(self, class_count: int) -> None:
        image = self.scene.image
        channel_count = image.shape[-1]
        bytes_per_pixel = estimate_minimum_bytes(
            image.itemsize * channel_count, channel_count, class_count, self.finds_objects
        )
        check_memory_budget(bytes_per_pixel * image[..., 0].size, self.spec.inference.max_memory)

    def _segmenter(self) -> Segmenter:
        spec, fitting = self.spec, self.spec.fitting or Fitting()
        assert spec.pairwise
        pairwise = structs.replace(spec.pairwise, alpha=0.0) if fitting.method == "kmeans" else spec.pairwise
        # An atlas already holds the classes' proportions; with no atlas and no neighbours, nothing else does.
        proportions = self._tissue_maps is None and (self.term.proportions or pairwise.alpha == 0)
        return Segmenter(
            structs.replace(self.term, proportions=proportions), pairwise, spec.inference, fitting
        )

    def _prepared(self, segmenter: Segmenter, weight: float) -> Evidence:
        """The evidence, with any bias divided out and any texture measured."""
        scene, image, usable = self.scene, self.scene.image, self.scene.informative
        # Objects weigh their edges by colours of their own.
        pairwise = (
            structs.replace(segmenter.pairwise, edge_aware=False)
            if self.finds_objects
            else segmenter.pairwise
        )
        self.measured = observations = self._observations(image)
        evidence = Evidence(
            pairwise.grid(scene),
            observations,
            None if usable is None else usable.reshape(-1),
            None if self._tissue_maps is None else prior_costs(self._tissue_maps, None, self._count, weight),
            None if self._marks is None else self._marks.seeds[self._window].reshape(-1),
        )
        if self.term.bias:
            self._count = self._count or segmenter.class_count(evidence)
            self._gains = segmenter.gains(evidence, self._count)
            image = image / self._gains
            self.measured = observations = self._observations(image)
        if self.term.texture:
            observations = self._observations(texture_features(image, self.term.texture, usable))
        return structs.replace(evidence, observations=observations)

    def _observations(self, image: Array) -> Observations:
        if image.shape[-1] > _MOST_CHANNELS:
            raise InputError(f"{image.shape[-1]} channels are more than the limit of {_MOST_CHANNELS}")
        usable = self.scene.informative
        return Observations.of(
            image.reshape(-1, image.shape[-1]), None if usable is None else usable.reshape(-1)
        )

    def _objects(self, segmenter: Segmenter) -> tuple[Fitted, Field | DeferredField]:
        from mrfcli.fitting.objects import ObjectFinder

        assert self._marks and self.spec.objects
        box = self._marks.box
        if box is not None:
            spans = [window.indices(size)[:2] for window, size in zip(self._window, self._whole.shape)]
            box = tuple(
                slice(max(b.start, low) - low, min(b.stop, high) - low) for b, (low, high) in zip(box, spans)
            )
            if any(part.start >= part.stop for part in box):
                raise InputError("the box lies wholly outside the mask")
        finder = ObjectFinder(
            self.evidence, segmenter, self.spec.objects, len(self.values), box, self._marks.background
        )
        fitted = Fitted(self.term, finder.alpha) if self.term.given() else finder.fit()
        self.classes = Gaussians.from_spec(fitted.term.given(), self.evidence.observations)
        return fitted, finder.outline(self.classes)


def _agreed_count(claims: dict[str, Any]) -> int:
    """The number of classes that every source that names one gives; 0 if none does."""
    counts = {source: count for source, count in claims.items() if count and count != "auto"}
    if len(set(counts.values())) > 1:
        told = ", ".join(f"{count} from {source}" for source, count in counts.items())
        raise InputError(f"the number of classes disagrees: {told}")
    count = next(iter(counts.values()), 0)
    if not 0 <= count <= _MOST_CLASSES:
        raise UsageError(f"segment takes 1 to {_MOST_CLASSES} classes, not {count}")
    return count


def _listed_labels(spec: Spec) -> list[int]:
    if not isinstance(spec.labels, list):
        return []
    if len(set(spec.labels)) < len(spec.labels) or not all(
        0 <= v < 2**31 and v == int(v) for v in spec.labels
    ):
        raise UsageError(f"labels must be different whole numbers, none negative, not {spec.labels}")
    return [int(value) for value in spec.labels]
