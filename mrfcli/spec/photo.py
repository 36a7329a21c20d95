"""The `photo` section of a spec."""

from typing import Annotated

from msgspec import Meta, Struct


class Photo(Struct, frozen=True, kw_only=True):
    """The learned higher-order prior."""

    strength: Annotated[
        float,
        Meta(
            ge=0,
            le=1000,
            description="Smooth as if the noise were this many times as strong; 0 changes nothing.",
        ),
    ] = 1.0
    luma_strength: Annotated[
        float,
        Meta(
            ge=0,
            le=1000,
            description="For brightness: above 1 it multiplies `strength`, and below 1 the change.",
        ),
    ] = 1.0
    chroma_strength: Annotated[
        float, Meta(ge=0, le=1000, description="The same for the color differences of a color image.")
    ] = 1.0
