"""The three questions about a discrete model: its marginals, its best joint state, and samples."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from msgspec import structs

from mrfcli.blas import limit_blas_threads
from mrfcli.errors import InputError, UsageError, emit_result_warnings
from mrfcli.graphs.blocks import Blocks
from mrfcli.graphs.factors import ImpossibleError
from mrfcli.graphs.junction import JunctionTree, Plan, is_forest, plan_for
from mrfcli.graphs.memory import check_memory, estimate_inference_bytes, resolve_max_memory
from mrfcli.graphs.model import Evidence, Model
from mrfcli.graphs.propagation import MaxProduct, MeanField, Method, SumProduct
from mrfcli.graphs.sampling import MarkovChains, Proposal, random_keys
from mrfcli.model.arrays import Array
from mrfcli.solvers.driver import History, Step, Stepper, drive
from mrfcli.solvers.settings import Inference, Schedule

CHAINS = ("gibbs", "metropolis")
METHODS = {
    "marginals": ("auto", "junction-tree", "sum-product", "mean-field", *CHAINS),
    "map": ("auto", "junction-tree", "max-product", "mean-field", *CHAINS),
    "sample": ("auto", "junction-tree", "ancestral", "rejection", "likelihood-weighting", *CHAINS),
}
_SYNONYMS = {"exact": "junction-tree", "metropolis-hastings": "metropolis", "meanfield": "mean-field"}
_PROPAGATION = {"marginals": "sum-product", "map": "max-product", "sample": "lbp"}
_ITERATIONS, _SWEEPS, _SPACING = 1000, 10_000, 10


class Options(TypedDict, total=False):
    """The keys of a spec's `inference` section, as keywords. None says nothing."""

    method: str | None
    iterations: int | None
    tolerance: float | None
    seed: int | None
    schedule: Schedule | None
    damping: float | None
    burn_in: int | Literal["auto"] | None
    chains: int | None
    max_memory: int | None


class Answer:
    """What a method found. Whatever the question or the method does not give is None.

    Attributes:
        exact: whether there is no approximation; for samples, whether they are independent true draws.
        log_z: the log of the sum of the product over the states that agree with the evidence. In a
            belief network that is the log probability of the evidence.
        probabilities: every state's marginal, variable after variable; `marginals` has them by name.
        labels, energy: (V,) the best joint state, and minus the log of its product; `states` has the names.
        draws, weights: (N, V) samples as state indices, and (N,) their weights if these differ.
        warnings: reasons to doubt the answer, each also issued as an `MrfWarning`.
    """

    history: History
    log_z: float | None = None
    probabilities: Array | None = None
    labels: Array | None = None
    energy: float | None = None
    draws: Array | None = None
    weights: Array | None = None
    seconds = 0.0

    def __init__(self, model: Model, evidence: dict[str, str]) -> None:
        self.model, self.evidence = model, evidence
        self.method, self.exact = "auto", False
        self.details: dict[str, Any] = {}
        self.warnings: list[str] = []

    def __repr__(self) -> str:
        return f"<{'exact' if self.exact else 'approximate'} answer by {self.method} on {self.model}>"

    @cached_property
    def marginals(self) -> dict[str, Array]:
        """Each variable's probabilities, in the order of its states. For samples, their frequencies."""
        if self.probabilities is None:
            raise UsageError("the best joint state comes without marginals")
        spans = pairwise(self.model.factors.state_starts.tolist())
        return {name: self.probabilities[first:last] for name, (first, last) in zip(self.model.names, spans)}

    @cached_property
    def states(self) -> dict[str, str]:
        if self.labels is None:
            raise UsageError("only most_probable gives a joint state")
        return self.model.named(dict(enumerate(self.labels.tolist())))


def marginals(model: Model, evidence: Evidence | None = None, **options: Unpack[Options]) -> Answer:
    """Every variable's distribution given the evidence, and log Z. Exact by default if memory allows."""
    return _Query("marginals", model, evidence, options).ask(_Query.marginals)


def most_probable(model: Model, evidence: Evidence | None = None, **options: Unpack[Options]) -> Answer:
    """The best joint state given the evidence, which need not hold each variable's likeliest state."""
    return _Query("map", model, evidence, options).ask(_Query.most_probable)


def sample(
    model: Model, count: int = 1000, evidence: Evidence | None = None, **options: Unpack[Options]
) -> Answer:
    """Joint states drawn given the evidence. Independent and exact by default if memory allows."""
    return _Query("sample", model, evidence, options).ask(lambda query: query.sample(count))


class _Once(Stepper):
    """The log's one row for a method that does not iterate."""

    def __init__(self, energy: float | None) -> None:
        self.energy = energy

    def step(self) -> Step:
        return Step(self.energy, stop="finished")


class _Query:
    """One question: works on the factors that the evidence leaves, and fills in an answer."""

    def __init__(self, question: str, model: Model, evidence: Evidence | None, options: Options) -> None:
        self.started = time.perf_counter()
        self.question, self.model = question, model
        self.given = {key: value for key, value in options.items() if value is not None}
        self.settings = _settings(question, self.given)
        self.observed = model.observe(evidence)
        self.model_bytes = self._check_memory(is_exact=True)
        self.factors = model.factors.given(self.observed)
        self.answer = Answer(model, model.named(self.observed))

    def ask(self, solve: Callable[[_Query], None]) -> Answer:
        answer = self.answer
        try:
            with limit_blas_threads():
                solve(self)
        except ImpossibleError:
            pairs = [f"{name}={state}" for name, state in answer.evidence.items()]
            shown = ", ".join(pairs if len(pairs) <= 8 else [*pairs[:8], "..."])
            cause = f"the evidence {shown} is impossible" if pairs else "every joint state is impossible"
            raise ImpossibleError(f"{cause}: the tables give it probability 0") from None
        answer.method = self.settings.method
        if not hasattr(answer, "history"):
            answer.history = drive(_Once(answer.energy), 1, 0, self.started)
        answer.seconds = time.perf_counter() - self.started
        emit_result_warnings(answer.warnings, stacklevel=3)
        return answer

    def marginals(self) -> None:
        if tree := self._exact("sum-product"):
            self.answer.log_z, shares = tree.log_total, tree.marginals()
        else:
            method, blocks = self._iterate()
            self.answer.log_z, shares = method.log_z(), method.marginals()
            shares = blocks.marginals(shares) if blocks else shares
        whole = self.model.factors
        if self.factors is not whole:
            places = whole.state_starts[:-1] + whole.filled(self.observed) - self.factors.state_starts[:-1]
            places = places.repeat(self.factors.sizes) + np.arange(len(shares))
            shares = np.bincount(places, shares, whole.state_starts[-1])
        self.answer.probabilities = shares

    def most_probable(self) -> None:
        if tree := self._exact("max-product"):
            labels = tree.states("best")[0]
        else:
            method, blocks = self._iterate()
            labels = blocks.labels(method.most_probable()) if blocks else method.most_probable()
        self.answer.labels = labels + self.model.factors.filled(self.observed)
        self.answer.energy = self.model.factors.energy(self.answer.labels)

    def sample(self, count: int) -> None:
        answer, whole = self.answer, self.model.factors
        most = (self.settings.max_memory << 20) // (12 * len(whole.sizes) + 24)
        if not 1 <= count <= most:
            raise UsageError(f"the count must be from 1 to {most:,}, which is what max_memory allows")
        if self.settings.method == "auto" and self.model.directed and not self.observed:
            self._use("ancestral")
        if self.settings.method in ("ancestral", "rejection", "likelihood-weighting"):
            states = self._propose(count)
        elif tree := self._exact("gibbs"):
            key = random_keys(np.random.default_rng(self.settings.seed), 1)[0]
            answer.log_z, states = tree.log_total, tree.states("draw", count, key)
        else:
            self._check_memory(is_exact=False)
            blocks = Blocks(self.factors)
            states = blocks.labels(self._run_chains(blocks, count).draws)
        states += whole.filled(self.observed)
        tallies = [np.bincount(column, answer.weights, size) for column, size in zip(states.T, whole.sizes)]
        answer.draws = states
        answer.probabilities = np.concatenate(tallies) / tallies[0].sum()

    def _check_memory(self, is_exact: bool) -> int:
        """Return the estimated bytes of inference; raise InputError if they exceed the budget."""
        factors = self.model.factors
        required_bytes = estimate_inference_bytes(
            factors, is_exact=is_exact, has_evidence=bool(self.observed), chains=self.settings.chains
        )
        subject = f"inference on {factors.state_starts[-1]:,} states and {len(factors.logs):,} table entries"
        check_memory(required_bytes, self.settings.max_memory, subject, "raise --max-memory")
        return required_bytes

    def _use(self, method: str, **changes: Any) -> None:
        self.settings = structs.replace(self.settings, method=method, **changes)

    def _exact(self, fallback: str) -> JunctionTree | None:
        """The junction tree, if that is the method. Settles what `auto` means."""
        method, budget = self.settings.method, (self.settings.max_memory << 20) - self.model_bytes
        on_tree = method.endswith("product") and self.settings.schedule == "auto"
        if not (method in ("auto", "junction-tree") or (on_tree and is_forest(self.factors))):
            return None
        plan = plan_for(self.factors, budget)
        if plan is None or plan.nbytes > budget:
            requirement = _describe_requirement(plan, self.model_bytes)
            need = f"the junction tree {requirement} {self.settings.max_memory:,} MiB allowed"
            if method == "junction-tree":
                raise InputError(f"{need}; use --method {fallback}, or raise --max-memory if there is room")
            self.answer.details["why_approximate"] = need
            # Damping costs a model that would converge a few sweeps, and rescues many that would not.
            self._use(fallback, damping=self.settings.damping if "damping" in self.given else 0.5)
            return None
        self._use(method if on_tree else "junction-tree")
        self.answer.exact, self.answer.details["largest_clique"] = True, int(plan.largest)
        return JunctionTree(self.factors, plan, maximise=self.question == "map")

    def _iterate(self) -> tuple[Method, Blocks | None]:
        self._check_memory(is_exact=False)
        name = self.settings.method
        blocks = None if name.endswith("product") else Blocks(self.factors)
        if blocks and name in CHAINS:
            return self._run_chains(blocks, 0), blocks
        kind = {"sum-product": SumProduct, "max-product": MaxProduct, "mean-field": MeanField}[name]
        method = kind(blocks.factors if blocks else self.factors, self.settings)
        self.answer.history = drive(method, self.settings.iterations, self.settings.tolerance, self.started)
        if self.answer.history.stop != "converged":
            self.answer.warnings.append(f"{name} did not converge; try more --damping or --iterations")
        return method, blocks

    def _run_chains(self, blocks: Blocks, count: int) -> MarkovChains:
        if "iterations" not in self.given:
            kept = _SPACING * math.ceil(count / self.settings.chains) if count else _SWEEPS * 4 // 5
            burn_in = max(kept // 4, 200) if self.settings.burn_in == "auto" else self.settings.burn_in
            self._use(self.settings.method, iterations=kept + burn_in, burn_in=burn_in)
        chains = MarkovChains(blocks.factors, self.settings, count)
        self.answer.history = drive(chains, chains.steps, 0, self.started)
        if self.settings.chains > 1:
            gap = self.answer.details["chain_disagreement"] = chains.disagreement()
            if gap > 0.2:
                self.answer.warnings.append(
                    f"chains differ by {gap:.2f} on a probability; they need more sweeps"
                )
        if len(blocks.factors.constraints):
            self.answer.warnings.append("zeros in the tables may keep the chain from reaching some states")
        return chains

    def _propose(self, count: int) -> Array:
        self._check_memory(is_exact=False)
        answer, whole, method = self.answer, self.model.factors, self.settings.method
        easy = (
            self.factors.sizes[whole.scopes[whole.scope_starts[1:] - 1]] > 1 if self.model.directed else None
        )
        proposal = Proposal(self.factors, easy, self.model.ancestral_order, self.settings.seed)
        if method == "ancestral" and not proposal.is_exact:
            obstacle = "evidence below the roots" if self.model.directed else "a Markov network"
            raise UsageError(f"ancestral sampling cannot handle {obstacle}; use junction-tree or rejection")
        answer.exact = method != "likelihood-weighting"
        draws = proposal.accepted(count) if answer.exact else proposal.weighted(count)
        answer.weights, answer.log_z, answer.details = draws.weights, draws.log_z, draws.details
        if (worth := draws.details.get("effective_count", count)) < min(count / 10, 100):
            answer.warnings.append(f"a few weights dominate: the draws are worth about {worth:.0f}")
        return draws.states


def _settings(question: str, given: dict[str, Any]) -> Inference:
    for name in given.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument '{name}'")
    method = "-".join(given.get("method", "auto").lower().replace("_", " ").split())
    method = _PROPAGATION[question] if method == "lbp" else _SYNONYMS.get(method, method)
    if method not in METHODS[question]:
        raise UsageError(
            f"the method for {question} cannot be '{method}'; choose from {', '.join(METHODS[question])}"
        )
    keys = {key: value for key, value in given.items() if key != "method"}
    if keys:
        from mrfcli.spec.validation import checked_layer

        keys = checked_layer({"inference": keys}, "options")["inference"]
    settings = Inference(**{"method": method, "iterations": _ITERATIONS, **keys})
    return structs.replace(settings, max_memory=resolve_max_memory(settings.max_memory))


def _describe_requirement(plan: Plan | None, model_bytes: int) -> str:
    if plan is None:
        return "needs far more than the"
    return f"needs {math.ceil((plan.nbytes + model_bytes) / 2**20):,} MiB, over the"
