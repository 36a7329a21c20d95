"""The data term of segmentation: a Gaussian, or a mixture of them, for each class."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from mrfcli.errors import UsageError
from mrfcli.model.arrays import Array
from mrfcli.terms.base import Auto, Positive, Term


class Component(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A weighted Gaussian in the image's units, with either `sd` or `covariance`."""

    mean: float | list[float]
    sd: Positive | list[Positive] | None = None
    covariance: list[list[float]] | None = None
    weight: Positive = 1.0
    fractions: Annotated[
        list[Annotated[float, Meta(ge=0, le=1)]] | None,
        Meta(description="The part of each class in the pixels that it stands for, if they are not pure."),
    ] = None

    def __post_init__(self) -> None:
        if (self.sd is None) == (self.covariance is None):
            raise UsageError("each Gaussian needs either sd or covariance")
        channels = np.size(self.mean)
        if self.covariance is None:
            if np.size(self.sd or 0) not in (1, channels):
                raise UsageError(f"sd must be one number, or {channels} like the mean")
        elif [len(row) for row in self.covariance] != [channels] * channels:
            raise UsageError(f"covariance must be {channels} x {channels}, like the mean")
        elif not _is_covariance(np.array(self.covariance)):
            raise UsageError("covariance must be symmetric and positive definite")

    def covariance_matrix(self) -> Array:
        if self.covariance is not None:
            return np.array(self.covariance, np.float64)
        return np.eye(np.size(self.mean)) * np.asarray(self.sd, np.float64) ** 2


class Mixture(Term, frozen=True, kw_only=True, tag="mixture"):
    """-log of a Gaussian, or of a mixture of them, for each class."""

    classes: Annotated[
        Annotated[list[Component | Annotated[list[Component], Meta(min_length=1)]], Meta(min_length=1)]
        | Auto,
        Meta(
            description="For each class a Gaussian, `{mean, sd}` or `{mean, covariance}`, or a list of them, "
            "each with a `weight`. Given classes are used as they are; `auto` fits them."
        ),
    ] = "auto"
    components: Annotated[int, Meta(ge=1, le=32, description="How many Gaussians to fit to each class.")] = 1
    pooling: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | Auto,
        Meta(
            description="How far the classes' spreads are pulled together: 0 not at all, 1 to be equal. "
            "`auto` is near 0 under pixel noise, and rises with blur and shading."
        ),
    ] = 0.0
    proportions: Annotated[
        bool | list[Positive],
        Meta(
            description="Make larger classes likelier: true estimates their sizes, as alpha 0 does anyway. "
            "A list gives the usual sizes, dark to bright; with another number of classes it means true."
        ),
    ] = False
    partial_volume: Annotated[
        bool, Meta(description="Also fit the pixels that blend two classes; each goes to its larger part.")
    ] = False
    bias: Annotated[
        int,
        Meta(ge=0, le=6, description="The degree of a smooth gain to estimate and divide out; 0 for none."),
    ] = 0
    texture: Annotated[
        int, Meta(ge=0, le=255, description="The window of texture features, in pixels; 0 for none.")
    ] = 0
    zero_is_outside: Annotated[
        bool, Meta(description="Pixels of exactly 0 are outside or, inside a given mask, carry no data.")
    ] = False

    def __post_init__(self) -> None:
        if len({np.size(part.mean) for parts in self.given() for part in parts}) > 1:
            raise UsageError("every mean in unary.classes must have the same number of channels")
        if any(
            part.fractions and len(part.fractions) != len(self.classes)
            for own in self.given()
            for part in own
        ):
            raise UsageError("fractions in unary.classes must have a number for each class")

    def given(self) -> list[list[Component]]:
        """The components of each class; empty if the classes are still to be fitted."""
        if self.classes == "auto":
            return []
        return [entry if isinstance(entry, list) else [entry] for entry in self.classes]


def _is_covariance(matrix: Array) -> bool:
    if not (matrix.diagonal() > 0).all():
        return False
    spread = np.sqrt(matrix.diagonal())
    correlation = matrix / spread / spread[:, None]
    return np.allclose(correlation, correlation.T) and bool(np.linalg.eigvalsh(correlation)[0] > 1e-14)
