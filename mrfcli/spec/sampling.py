"""The section of a spec that only `sample` reads."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Nats = Annotated[float, Meta(ge=-1e12, le=1e12)]


class Sampling(Struct, frozen=True, kw_only=True):
    """How a draw from the prior is biased and begun."""

    field: Annotated[
        Nats | list[Nats],
        Meta(description="The external field: nats in favour of the last label, or of each label in turn."),
    ] = 0.0
    start: Annotated[
        Literal["auto", "random", "ordered"],
        Meta(
            description="Begin from independent labels, or in a state of least energy. "
            "auto is ordered above the phase transition if the method is auto too."
        ),
    ] = "auto"
