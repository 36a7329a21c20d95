"""Pairwise denoising of continuous tone: in continuous values if the energy is convex, else over levels."""

import time
from typing import get_args

import numpy as np
from msgspec import structs

from mrfcli.errors import InputError, UsageError
from mrfcli.fitting.tone import Tone
from mrfcli.model.scene import Scene
from mrfcli.solvers.base import Solution
from mrfcli.solvers.driver import Step, Stepper, drive
from mrfcli.solvers.solve import solve, solver_class
from mrfcli.spec.schema import Spec
from mrfcli.tasks.result import Result
from mrfcli.terms import AnyDataTerm
from mrfcli.terms.numeric import NumericTerm
from mrfcli.terms.pairwise import Distance, Pairwise


def check_tone_spec(spec: Spec) -> None:
    """Refuse a spec that the pairwise model cannot solve."""
    if not isinstance(spec.unary, NumericTerm):
        kinds = ", ".join(kind().kind for kind in _numeric_kinds())
        raise UsageError(f"for continuous tone unary.kind must be one of {kinds}")
    if spec.pairwise is None:
        raise UsageError("this spec has no pairwise section; start from --config grey")


def denoise_tone(scene: Scene, spec: Spec, probabilities: bool = False, report_alpha: bool = False) -> Result:
    """Restore an image under a fitted numeric data term. The result's image is (*shape, C).

    Args:
        probabilities: also return marginals over the levels: (*shape, K), or (*shape, C, K) with channels.
        report_alpha: if alpha is given, also estimate it, for the summary.
    """
    started = time.perf_counter()
    assert isinstance(spec.unary, NumericTerm) and spec.pairwise
    term: NumericTerm = spec.unary
    pairwise: Pairwise = spec.pairwise
    informative = scene.informative
    if informative is not None and not informative.any() and pairwise.alpha != 0:
        if scene.mask is None or scene.mask.any():
            raise InputError("no pixel is observed, so there is nothing to restore the image from")
        pairwise = structs.replace(pairwise, alpha=0.0)
    continuous = is_continuous(spec, term, probabilities)
    tone = Tone(term.clip_scene(scene), term)
    method = spec.inference.method
    is_averaging = method != "auto" and solver_class(method).gives_marginals
    given_alpha, pairwise = pairwise.alpha, tone.fitted(pairwise, continuous, is_averaging)
    spec = spec.replace(unary=tone.term, pairwise=pairwise)
    if pairwise.alpha == 0 and not probabilities:
        solution = _unchanged(scene, "primal-dual" if continuous else method)
    elif continuous:
        assert isinstance(pairwise, Distance)
        solution = solve(tone.convex_model(pairwise, pairwise.grid(scene)), spec.inference)
    else:
        from mrfcli.tasks.levels import solve_over_levels

        solution = solve_over_levels(tone, spec, probabilities)
    if report_alpha and given_alpha != "auto" and pairwise.alpha != 0:
        automatic = structs.replace(pairwise, alpha="auto")
        solution.details["estimated_alpha"] = tone.fitted(automatic, continuous, is_averaging).alpha
    image = solution.labels
    for untouched in (scene.keep, None if scene.mask is None else ~scene.mask, pairwise.alpha == 0 or None):
        if untouched is not None:
            np.copyto(image, scene.image, where=np.asarray(untouched)[..., None])
    return Result.of(image, spec, solution, started, scene)


def _numeric_kinds() -> list[type[NumericTerm]]:
    return [kind for kind in get_args(AnyDataTerm) if issubclass(kind, NumericTerm)]


def is_continuous(spec: Spec, term: NumericTerm, probabilities: bool) -> bool:
    pairwise, method = spec.pairwise, spec.inference.method
    convex = (
        isinstance(pairwise, Distance)
        and pairwise.truncate is None
        and (pairwise.alpha == "auto" or pairwise.alpha >= 0)
    )
    possible = convex and spec.labels == "auto" and _has_convex_form(term)
    if method == "primal-dual" and (probabilities or not possible):
        needs = "gives no probabilities" if possible else "needs `labels: auto` and a convex energy"
        raise UsageError(f"primal-dual {needs}; leave the method to auto")
    return possible and not probabilities and method in ("auto", "primal-dual")


def _has_convex_form(term: NumericTerm) -> bool:
    return type(term).fidelity is not NumericTerm.fidelity


class _Unsmoothed(Stepper):
    def step(self) -> Step:
        return Step(energy=0.0, lower_bound=0.0, changed=0, stop="alpha is 0")


def _unchanged(scene: Scene, method: str) -> Solution:
    """Without smoothness the data are their own optimum, and cost nothing."""
    return Solution(scene.image.copy(), 0.0, method, drive(_Unsmoothed(), 1, 0), 0.0)
