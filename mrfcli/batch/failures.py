"""Errors as values, so that one bad input stops nothing."""

import os
from collections.abc import Callable
from typing import NamedTuple

from mrfcli.errors import MrfError


class Failure(NamedTuple):
    """One line that names the cause, and the exit status that it calls for."""

    message: str
    exit_status: int = 1


def attempt[Item, Outcome](function: Callable[[Item], Outcome], item: Item) -> Outcome | Failure:
    try:
        return function(item)
    except BrokenPipeError:
        raise
    except Exception as error:
        return failure_of(error)


def failure_of(error: Exception) -> Failure:
    """What to tell the user. With MRF_DEBUG set, the traceback is printed too."""
    if os.environ.get("MRF_DEBUG"):
        import traceback

        traceback.print_exception(error)
    if isinstance(error, MrfError):
        return Failure(str(error), error.exit_status)
    if isinstance(error, MemoryError):
        return Failure("out of memory; a lower --max-memory solves large images in smaller tiles")
    if isinstance(error, OSError) and error.strerror:
        return Failure(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return Failure(f"a fault in mrf itself ({cause}); set MRF_DEBUG=1 for a traceback to report")
