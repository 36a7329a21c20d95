"""The sections of a spec that only segmentation reads."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Fitting(Struct, frozen=True, kw_only=True):
    """How the classes are fitted to an image."""

    method: Annotated[
        Literal["em", "kmeans"],
        Meta(description="`em` refines a k-means start; `kmeans` stops there, with round classes."),
    ] = "em"
    iterations: Annotated[int, Meta(ge=1, description="The most EM iterations.")] = 50
    tolerance: Annotated[
        float, Meta(ge=0, description="Stop when no class moves by more than this share of its spread.")
    ] = 5e-3
    sweeps: Annotated[int, Meta(ge=1, description="The solver's iterations in each E-step.")] = 2
    pixels: Annotated[
        int, Meta(ge=1024, description="A larger image is fitted on tiles that hold about this many pixels.")
    ] = 262144
    least_share: Annotated[
        float, Meta(ge=0, le=0.5, description="Prefer a k-means start with no class smaller than this share.")
    ] = 0.0
    max_classes: Annotated[int, Meta(ge=2, le=64, description="The most classes that `auto` may choose.")] = 8


class Atlas(Struct, frozen=True, kw_only=True):
    """How probability maps of tissues and structures are used."""

    weight: Annotated[float, Meta(ge=0, le=100, description="The factor on -log of every prior.")] = 1.0
    tissues: Annotated[
        int | list[int], Meta(description="The label of each structure's tissue, or one label for them all.")
    ] = []


class Objects(Struct, frozen=True, kw_only=True):
    """How objects are found from strokes or a box."""

    geodesic: Annotated[
        float,
        Meta(ge=0, le=1e6, description="The weight of the log geodesic distance from a class's strokes."),
    ] = 1.0
    connected: Annotated[
        bool, Meta(description="Give the background any piece of an object that does not touch its strokes.")
    ] = True
