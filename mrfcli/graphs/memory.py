"""Memory estimates for inference on factors, checked before anything is allocated."""

import math

from mrfcli.errors import InputError
from mrfcli.graphs.factors import Factors
from mrfcli.machine import memory_limit
from mrfcli.solvers.settings import Inference

_FLOAT_BYTES = 8


def resolve_max_memory(max_memory: int | None) -> int:
    """Return the budget in MiB: `max_memory` or its default, at most two thirds of the machine's memory."""
    return min(max_memory or Inference().max_memory, memory_limit() * 2 // 3 >> 20)


def estimate_inference_bytes(factors: Factors, *, is_exact: bool, has_evidence: bool, chains: int = 1) -> int:
    """Return the peak memory of the model and a method's arrays, without a junction tree's cliques.

    The numbers of arrays for each table entry and each state are measured, and pinned by a test.
    """
    table_copies = (3 if is_exact else 5) + has_evidence
    state_arrays = (1 if is_exact else 3 + chains) + 2 * has_evidence
    return _FLOAT_BYTES * (table_copies * len(factors.logs) + state_arrays * int(factors.state_starts[-1]))


def check_memory(required_bytes: int, max_memory: int, subject: str, advice: str) -> None:
    """Raise InputError if `required_bytes` exceeds `max_memory` MiB."""
    if required_bytes > max_memory << 20:
        raise InputError(
            f"{subject} needs about {math.ceil(required_bytes / 2**20):,} MiB, "
            f"over the {max_memory:,} MiB allowed; {advice}"
        )
