"""The `page` section of a spec: what ink looks like on one scan."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from mrfcli.terms.base import Auto

_Share = Annotated[float, Meta(ge=0.02, le=1.9)]


class Page(Struct, frozen=True, kw_only=True):
    """What `binarize` measures on each page. Darkness is the share of the paper's light that is missing."""

    ink: Annotated[Literal["dark", "light", "auto"], Meta(description="`light` is for negatives.")] = "auto"
    stroke: Annotated[
        Annotated[float, Meta(ge=1, le=500)] | Auto,
        Meta(description="The width of a stroke in pixels. Grey patches nine times as wide are paper."),
    ] = "auto"
    blur: Annotated[
        Annotated[float, Meta(ge=0.3, le=120)] | Auto,
        Meta(description="The smoothing before edges are sought, in pixels. More ignores more grain."),
    ] = "auto"
    slope: Annotated[
        Annotated[float, Meta(ge=1e-6, le=1e6)] | Auto,
        Meta(description="The rise in darkness per pixel at a typical edge of ink; the unit of the energy."),
    ] = "auto"
    level: Annotated[
        Annotated[float, Meta(ge=1e-3, le=1)] | Auto,
        Meta(description="The darkness at a typical edge of ink."),
    ] = "auto"
    strong: Annotated[
        _Share | Auto,
        Meta(description="The share of `slope` that an edge must reach. Less keeps fainter marks."),
    ] = "auto"
    weak: Annotated[
        _Share | Auto, Meta(description="The share of `slope` down to which a strong edge is followed.")
    ] = "auto"
    min_contrast: Annotated[
        float, Meta(gt=0, le=1, description="A page with no marks about this dark is blank.")
    ] = 0.08
    clear_margins: Annotated[
        bool, Meta(description="Whiten wide black areas that touch the border, such as a scanner's lid.")
    ] = True
