"""What every task returns."""

import time
from typing import Any

from msgspec import Struct, structs

from mrfcli.model.arrays import Array
from mrfcli.model.scene import Scene
from mrfcli.solvers.base import Solution
from mrfcli.solvers.driver import LogRow
from mrfcli.spec.schema import Spec
from mrfcli.tasks.api import WarningsMixin

NO_DATA = "no data"  # the `stop` of a frame without valid pixels, which is not solved


class Result(Struct, WarningsMixin, kw_only=True):
    """An output image, and all that is known about how it was made.

    Attributes:
        image: the restored image in the input's type and units, or the labels.
        spec: the spec with every `auto` replaced by the value used. Given as `config`, it repeats the run.
        method: the solver that ran.
        alpha: the smoothness used, if the model has one.
        energy: the energy of `image`, in nats.
        lower_bound: no labelling has a lower energy; None if the method proves no bound.
        iterations: how many iterations ran.
        stop: why the run ended.
        log: a row for each iteration.
        seconds: the time spent in `fit` and in `solve`.
        probabilities: (*shape, K) float32 marginals, if they were asked for.
        maps: further images by name, such as `uncertainty`.
        details: further facts for the summary, as plain data.
    """

    image: Array
    spec: dict[str, Any]
    method: str
    alpha: float | None
    energy: float | None
    lower_bound: float | None
    iterations: int
    stop: str
    log: list[LogRow]
    seconds: dict[str, float]
    probabilities: Array | None = None
    maps: dict[str, Array] = {}
    details: dict[str, Any] = {}

    @classmethod
    def of(
        cls, image: Array, spec: Spec, solution: Solution, started: float, scene: Scene | None = None
    ) -> Result:
        """All time since the `perf_counter` reading `started` that was not solving counts as fitting."""
        spec = spec.replace(inference=structs.replace(spec.inference, method=solution.method))
        alpha = spec.pairwise and spec.pairwise.alpha
        non_finite = {"non_finite_pixels": scene.non_finite} if scene and scene.non_finite else {}
        return cls(
            image=image,
            spec=spec.as_dict(),
            method=solution.method,
            alpha=alpha if isinstance(alpha, int | float) else None,
            energy=solution.energy,
            lower_bound=solution.history.lower_bound,
            iterations=max((row["iteration"] for row in solution.history.log), default=0),
            stop=solution.history.stop,
            log=solution.history.log,
            seconds={"fit": time.perf_counter() - started - solution.seconds, "solve": solution.seconds},
            probabilities=solution.probabilities,
            details=solution.details | non_finite,
        )

    def summary(self) -> dict[str, Any]:
        """Everything but the arrays and the log, as plain data."""
        names = ("method", "alpha", "energy", "lower_bound", "iterations", "stop", "spec", "seconds")
        return {name: getattr(self, name) for name in names} | self.details

    def __repr__(self) -> str:
        return (
            f"Result(image={self.image.dtype}{list(self.image.shape)}, method={self.method!r}, "
            f"alpha={self.alpha}, energy={self.energy}, iterations={self.iterations}, stop={self.stop!r})"
        )
