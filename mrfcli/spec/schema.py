"""The sections of a spec. This is the register: a new section is a struct and a field here."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from mrfcli.model.field import MAX_LABELS
from mrfcli.solvers.settings import Inference
from mrfcli.spec.photo import Photo
from mrfcli.spec.sampling import Sampling
from mrfcli.spec.segmentation import Atlas, Fitting, Objects
from mrfcli.terms import AnyDataTerm, AnyPairwise
from mrfcli.terms.base import Auto
from mrfcli.terms.page import Page
from mrfcli.terms.scores import Scores


class Spec(Struct, frozen=True, kw_only=True):
    """A whole model and how to solve it. A section that the preset does not use is None."""

    preset: Annotated[str, Meta(description="The preset that supplies whatever this spec leaves out.")] = ""
    labels: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_LABELS)]
        | Annotated[list[int | float], Meta(min_length=1, max_length=MAX_LABELS)]
        | Auto,
        Meta(description="How many labels there are, or the values that they stand for."),
    ] = "auto"
    unary: AnyDataTerm | None = None
    scores: Scores | None = None
    page: Page | None = None
    pairwise: AnyPairwise | None = None
    photo: Photo | None = None
    sampling: Sampling | None = None
    inference: Inference = Inference()
    fitting: Fitting | None = None
    atlas: Atlas | None = None
    objects: Objects | None = None

    def replace(self, **sections: Any) -> Spec:
        return structs.replace(self, **sections)

    def as_dict(self) -> dict[str, Any]:
        """Plain data that, given back as a spec, means the same."""
        return {name: part for name, part in msgspec.to_builtins(self).items() if part is not None}
