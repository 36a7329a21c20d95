"""Denoise and segment images with Markov random fields."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "MrfError",
    "MrfWarning",
    "Result",
    "binarize",
    "denoise",
    "refine",
    "sample",
    "segment",
    "thread_limit",
]

if TYPE_CHECKING:
    from mrfcli.errors import MrfError, MrfWarning
    from mrfcli.tasks.binarize import binarize
    from mrfcli.tasks.denoise import denoise
    from mrfcli.tasks.refine import refine
    from mrfcli.tasks.result import Result
    from mrfcli.tasks.sample import sample
    from mrfcli.tasks.segment import segment
    from mrfcli.threads import thread_limit
else:

    def __getattr__(name: str) -> Any:
        """Import a task on first use, so that each command pays only for its own."""
        if name not in __all__:
            raise AttributeError(f"module 'mrfcli' has no attribute '{name}'")
        modules = {
            "MrfError": "errors",
            "MrfWarning": "errors",
            "Result": "tasks.result",
            "thread_limit": "threads",
        }
        value = getattr(import_module(f"mrfcli.{modules.get(name, f'tasks.{name}')}"), name)
        if name not in modules:
            value = import_module("mrfcli.tasks.api").wrap_task(value)
            value.__module__ = __name__  # where pickle finds it
        return globals().setdefault(name, value)
