"""The `inference` section of a spec, and the register of solvers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

# Method name: the module in this package and its class. Modules are imported only when used.
SOLVERS = {
    "lbp": ("propagation", "MaxProduct"),
    "sum-product": ("propagation", "SumProduct"),
    "trws": ("propagation", "TreeReweighted"),
    "graphcut": ("graphcut", "GraphCut"),
    "gibbs": ("sampling", "Gibbs"),
    "metropolis": ("sampling", "Metropolis"),
    "swendsen-wang": ("clusters", "SwendsenWang"),
    "anneal": ("sampling", "Annealing"),
    "icm": ("local", "ConditionalModes"),
    "mean-field": ("local", "MeanField"),
    "primal-dual": ("primal_dual", "PrimalDual"),
}
METHODS = ("auto", *SOLVERS)
Schedule = Literal["auto", "parallel", "checkerboard", "sequential", "random"]


class Inference(Struct, frozen=True, kw_only=True):
    """How the model is solved."""

    method: Annotated[
        str,
        Meta(description="The solver; `auto` picks the best valid one.", extra_json_schema={"enum": METHODS}),
    ] = "auto"
    iterations: Annotated[
        int,
        Meta(
            ge=1, description="The most iterations; for a sampler, the exact number of sweeps with burn-in."
        ),
    ] = 100
    tolerance: Annotated[
        float,
        Meta(ge=0, description="Stop at this residual, or at this relative gap or gain in energy."),
    ] = 1e-4
    settled: Annotated[
        float, Meta(ge=0, le=1, description="Stop once iterations change under this share of the labels.")
    ] = 0.0
    seed: Annotated[int, Meta(ge=0, description="The seed of everything random.")] = 0
    schedule: Annotated[Schedule, Meta(description="The order in which messages are sent.")] = "auto"
    damping: Annotated[
        float, Meta(ge=0, lt=1, description="The share of its old value that a message keeps.")
    ] = 0.0
    burn_in: Annotated[
        Annotated[int, Meta(ge=0)] | Literal["auto"],
        Meta(description="The sweeps that a sampler discards; `auto` is a fifth of them."),
    ] = "auto"
    chains: Annotated[int, Meta(ge=1, le=256, description="How many chains a sampler runs.")] = 1
    max_memory: Annotated[
        int, Meta(ge=1, description="The budget of one job in MiB. A larger job is solved in tiles.")
    ] = 2048
