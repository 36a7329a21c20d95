"""What the terms of an energy have in common. A term's fields are its keys in a spec."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Auto = Literal["auto"]
Positive = Annotated[float, Meta(gt=0)]


class Term(Struct, frozen=True, kw_only=True, tag_field="kind"):
    """A section of the spec that comes in kinds; a subclass names its own with `tag`."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


def known(value: float | Auto) -> float:
    """A parameter that fitting has already settled."""
    assert value != "auto", "the term was used before it was fitted"
    return value
