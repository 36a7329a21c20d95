"""Behavior that all public tasks share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from mrfcli.blas import limit_blas_threads
from mrfcli.errors import emit_result_warnings, suppress_result_warnings


class WarningsMixin:
    """One list of warnings, stored in `details` so that the summary includes it."""

    __slots__ = ()
    details: dict[str, Any]

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt the result, in the order in which they were added."""
        return list(self.details.get("warnings", ()))

    def add_warning(self, message: str) -> None:
        if message not in self.warnings:
            self.details["warnings"] = [*self.warnings, message]


def wrap_task[**Parameters, Outcome: WarningsMixin](
    task: Callable[Parameters, Outcome],
) -> Callable[Parameters, Outcome]:
    """Run `task` with one BLAS thread, and issue the warnings of its result but not those of nested tasks."""

    @wraps(task)
    def run_task(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Outcome:
        with limit_blas_threads(), suppress_result_warnings():
            result = task(*arguments, **keywords)
        emit_result_warnings(result.warnings, stacklevel=2)
        return result

    return run_task
