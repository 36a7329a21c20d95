"""Limits BLAS to one thread, because its sums depend on the thread count and its threads oversubscribe."""

import os
from _thread import allocate_lock
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

lazy from threadpoolctl import ThreadpoolController

_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    (
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "OMP_NUM_THREADS",
    ),
    "1",
)

# The limit is process-wide, so concurrent calls share it and the last one restores the original.
_lock = allocate_lock()
_active_limit = ExitStack()
_active_call_count = 0


def set_blas_environment() -> None:
    """Keep BLAS from starting threads at all. This works only before NumPy is imported."""
    os.environ.update(_SINGLE_THREAD_ENVIRONMENT)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit an already loaded BLAS inside the block. After `set_blas_environment` this imports nothing."""
    global _active_call_count
    if all(os.environ.get(name) == value for name, value in _SINGLE_THREAD_ENVIRONMENT.items()):
        yield
        return
    with _lock:
        if not _active_call_count:
            _active_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _active_call_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_call_count -= 1
            if not _active_call_count:
                _active_limit.close()


@cache
def _get_controller() -> ThreadpoolController:
    """Cached, because finding the loaded libraries takes longer than solving a small image."""
    return ThreadpoolController()
