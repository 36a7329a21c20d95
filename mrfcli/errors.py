"""The errors that users are meant to see. Each message is one line that names the cause."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_result_warnings_enabled = ContextVar("result_warnings_enabled", default=True)


class MrfError(ValueError):
    """A mistake in what the user gave, as opposed to a fault in the program."""

    exit_status = 1


class InputError(MrfError):
    """One input cannot be processed; the others of a batch still can."""


class UsageError(MrfError):
    """The options or the spec are wrong."""

    exit_status = 2


class MrfWarning(UserWarning):
    """A reason to doubt a result, or an input that was skipped."""


@contextmanager
def suppress_result_warnings() -> Iterator[None]:
    """For a caller that reports a result's warnings itself. Unlike a warning filter, this is thread-safe."""
    token = _result_warnings_enabled.set(False)
    try:
        yield
    finally:
        _result_warnings_enabled.reset(token)


def emit_result_warnings(messages: Iterable[str], stacklevel: int) -> None:
    for message in messages if _result_warnings_enabled.get() else ():
        warnings.warn(message, MrfWarning, stacklevel=stacklevel + 1)


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or all of them."""
    from difflib import get_close_matches

    names = list(valid)
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names[:20])}"
