"""The data term for the noise of a real instrument."""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct

from mrfcli.errors import InputError
from mrfcli.model.arrays import Array
from mrfcli.model.scene import Scene
from mrfcli.terms.base import Auto
from mrfcli.terms.gaussian import Gaussian

STACK_DEPTH = 4  # slices that are restored together
MIN_FACTOR, MAX_FACTOR = 1e-3, 1e3
_MIN_EXTRAPOLATED_VARIANCE = 0.1  # relative to the darkest knot's

Factor = Annotated[float, Meta(ge=MIN_FACTOR, le=MAX_FACTOR)]
Factors = Annotated[list[Factor], Meta(min_length=1, max_length=64)]
Spectrum = Annotated[list[Factor], Meta(min_length=12, max_length=12)]
WHITE = [1.0] * 12


class NoiseShape(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """How the noise of one channel, or of three color channels, departs from uniform white noise.

    Attributes:
        brightness: rising values in the image's units, at which `factors` multiply sigma.
        spectrum: factors for 12 frequency bands; one row, or three for brightness and two color differences.
        slice_spectrum: factors for the frequencies across slices.
        position: factors on an even grid from corner to corner.
    """

    brightness: Annotated[list[float], Meta(max_length=64)] = []
    factors: Annotated[list[Factor], Meta(max_length=64)] = []
    spectrum: Annotated[list[Spectrum], Meta(min_length=1, max_length=3)]
    slice_spectrum: Annotated[list[Factor], Meta(min_length=STACK_DEPTH, max_length=STACK_DEPTH)] | None = (
        None
    )
    position: Annotated[list[Factors], Meta(min_length=1, max_length=64)] | None = None

    def __post_init__(self) -> None:
        if len(self.brightness) != len(self.factors) or (np.diff(self.brightness) <= 0).any():
            raise ValueError("brightness must rise, and have as many values as factors")
        if len(self.spectrum) == 2:
            raise ValueError("spectrum must have 1 or 3 rows, not 2")
        if self.position and len({len(row) for row in self.position}) > 1:
            raise ValueError("the rows of position must have the same length")

    @property
    def is_white(self) -> bool:
        return all(row == WHITE for row in self.spectrum) and self.slice_spectrum is None

    @property
    def is_uniform(self) -> bool:
        return not self.factors and self.position is None

    def compute_brightness_variance(self, brightness: Array) -> Array:
        """Return the squared factor, which is linear between knots and follows a rising trend beyond them."""
        knots, variances = np.array(self.brightness or [0.0]), np.square(self.factors or [1.0])
        interpolated = np.interp(brightness, knots, variances)
        if variances[-1] > variances[0]:
            slope = (variances[-1] - variances[0]) / (knots[-1] - knots[0])
            interpolated += slope * (brightness - np.clip(brightness, knots[0], knots[-1]))
        return np.clip(interpolated, _MIN_EXTRAPOLATED_VARIANCE * variances.min(), MAX_FACTOR**2)

    def compute_position_factor(self, rows: Array, columns: Array) -> Array:
        """Return (rows, columns) for coordinates from 0 to 1."""
        grid = np.log(self.position or [[1.0]])
        by_column = np.array(
            [np.interp(columns, np.linspace(0, 1, len(line)), line) for line in grid], np.float32
        )
        index = rows * (len(grid) - 1)
        above = np.clip(index.astype(np.intp), 0, len(grid) - 1)
        fraction = (index - above).astype(np.float32)[:, None]
        return np.exp(
            by_column[above] * (1 - fraction) + by_column[np.minimum(above + 1, len(grid) - 1)] * fraction
        )


class Profile(Gaussian, frozen=True, kw_only=True, tag="profile"):
    """(x - y)' C^-1 (x - y) / 2: noise that is correlated, or varies with color, brightness or position."""

    shapes: Annotated[
        Annotated[list[NoiseShape], Meta(min_length=1)] | Auto,
        Meta(description="How the noise departs from `sigma`: one entry, or one for each channel."),
    ] = "auto"
    stripes: Annotated[
        Annotated[list[Annotated[float, Meta(ge=0)]], Meta(min_length=2, max_length=2)] | Auto,
        Meta(description="The standard deviations of offsets of whole rows and of whole columns."),
    ] = "auto"
    hot_pixels: Annotated[bool | Auto, Meta(description="Replace isolated outliers.")] = "auto"
    mosaic: Annotated[bool | Auto, Meta(description="Restore the four planes of a Bayer mosaic apart.")] = (
        "auto"
    )

    def get_shape(self, channel: int) -> NoiseShape:
        assert self.shapes != "auto", "the term was used before it was fitted"
        return self.shapes[channel % len(self.shapes)]

    @property
    def color_count(self) -> int:
        """How many channels share a shape and are restored together: 1 or 3."""
        return len(self.get_shape(0).spectrum)

    def fitted(self, scene: Scene) -> Self:
        """Check the channel count. `mrfcli.estimation.noise_model` resolves the automatic keys."""
        channel_count = scene.image.shape[-1]
        shapes = [] if self.shapes == "auto" else self.shapes
        described = sum(len(shape.spectrum) for shape in shapes)
        if described > 1 and (described != channel_count or len(shapes) not in (1, channel_count)):
            raise InputError(
                f"unary.shapes describes {described} channels, but the image has {channel_count}"
            )
        return Gaussian.fitted(self, scene)


def make_white_profile(sigma: float | list[float] | Auto, color_count: int) -> Profile:
    shapes = [NoiseShape(spectrum=[WHITE] * color_count)]
    return Profile(sigma=sigma, shapes=shapes, stripes=[0.0, 0.0], hot_pixels=False, mosaic=False)
