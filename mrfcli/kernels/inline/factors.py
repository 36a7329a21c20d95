"""A kernel's view of `graphs.factors.Factors`, whose docstring explains the arrays."""

from typing import Any

import cython

index_t = cython.typedef(cython.Py_ssize_t)
Flat = cython.struct(
    variable_count=cython.Py_ssize_t,
    factor_count=cython.Py_ssize_t,
    sizes=cython.p_Py_ssize_t,
    state_starts=cython.p_Py_ssize_t,
    scope_starts=cython.p_Py_ssize_t,
    scopes=cython.p_Py_ssize_t,
    strides=cython.p_Py_ssize_t,
    owners=cython.p_Py_ssize_t,
    link_starts=cython.p_Py_ssize_t,
    links=cython.p_Py_ssize_t,
    table_starts=cython.p_Py_ssize_t,
    logs=cython.p_double,
)


@cython.cfunc
@cython.inline
def indices(array: cython.Py_ssize_t[::1]) -> cython.p_Py_ssize_t:
    return cython.address(array[0])


@cython.cfunc
@cython.inline
def doubles(array: cython.double[::1]) -> cython.p_double:
    return cython.address(array[0])


@cython.cfunc
@cython.inline
def flatten(factors: Any) -> Flat:
    """The pointers are good for as long as `factors` lives."""
    flat = cython.declare(Flat)
    flat.variable_count = len(factors.sizes)
    flat.factor_count = len(factors.scope_starts) - 1
    flat.sizes = indices(factors.sizes)
    flat.state_starts = indices(factors.state_starts)
    flat.scope_starts = indices(factors.scope_starts)
    flat.scopes = indices(factors.scopes)
    flat.strides = indices(factors.strides)
    flat.owners = indices(factors.owners)
    flat.link_starts = indices(factors.link_starts)
    flat.links = indices(factors.links)
    flat.table_starts = indices(factors.table_starts)
    flat.logs = doubles(factors.logs)
    return flat
