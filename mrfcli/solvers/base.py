"""What a solver provides, and what solving returns."""

from typing import Any, ClassVar, Protocol, Self

from msgspec import Struct

from mrfcli.model.arrays import Array, Window
from mrfcli.model.grid import Grid
from mrfcli.solvers.driver import History, Stepper
from mrfcli.solvers.settings import Inference


class Model(Protocol):
    """An energy on a grid that can be cut into tiles."""

    @property
    def grid(self) -> Grid: ...
    def energy(self, labels: Array) -> float: ...
    def crop(self, window: Window) -> Self: ...


class Solver[SolvedModel: Model](Stepper):
    """Makes its state when built, takes a step when the driver asks, and reads out at the end."""

    gives_marginals: ClassVar[bool] = False

    def __init__(self, field: SolvedModel, settings: Inference, start: Array | None = None) -> None:
        """`start` is a hint: labels (*shape) or probabilities (*shape, K) to begin from."""
        self.field, self.settings = field, settings

    @classmethod
    def objection(cls, field: SolvedModel, settings: Inference) -> str | None:
        """Why this solver cannot handle a model, naming one that can; None if it can."""
        return None

    @classmethod
    def specialised(cls, field: SolvedModel, settings: Inference) -> type[Solver[SolvedModel]]:
        """A faster form of the same method, if there is one for this model."""
        return cls

    @classmethod
    def bytes_per_pixel(cls, field: SolvedModel, settings: Inference) -> float:
        """The peak memory of solving, beyond the model itself."""
        raise NotImplementedError

    def labels(self) -> Array:
        """(*shape): the best labelling seen or, from marginals, each pixel's most probable label."""
        raise NotImplementedError

    def probabilities(self) -> Array | None:
        """(*shape, K) float32 marginals, if the method has any."""
        return None

    def details(self) -> dict[str, Any]:
        """Further facts for the summary."""
        return {}


class Solution(Struct):
    """Labels with their energy, and the record of how they were found. `mean` is the posterior mean."""

    labels: Array
    energy: float
    method: str
    history: History
    seconds: float
    probabilities: Array | None = None
    mean: Array | None = None
    details: dict[str, Any] = {}
