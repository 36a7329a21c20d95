"""The format of the UAI inference competitions: counts, scopes and then tables, all as bare numbers."""

import re
from itertools import pairwise

import numpy as np

from mrfcli.errors import InputError
from mrfcli.graphs.factors import Factors, logarithm, starts_of
from mrfcli.graphs.model import MAX_ARITY, MAX_ENTRIES, Model, check_sizes
from mrfcli.graphs.tables import check_weights
from mrfcli.model.arrays import Array

_NORMALISED = 1e-4
_WIDEST_RANGE = 700  # nats: beyond this a weight is no longer a double


def parse(text: str) -> Model:
    kind, *rest = _remove_comments(text).split(None, 1) or [""]
    if kind.upper() not in ("MARKOV", "BAYES"):
        raise InputError(
            f"a UAI model begins with MARKOV or BAYES, not {repr(kind[:40]) if kind else 'nothing'}"
        )
    values = _numbers("".join(rest))
    count = _count(values, 0, "the number of variables", len(values))
    sizes = _whole(values[1 : 1 + count], "a number of states")
    check_sizes(sizes)
    factor_count = _count(values, 1 + count, "the number of factors", len(values))
    arities, scopes, end = _scopes(values, 2 + count, factor_count, count)
    factors = Factors.of(sizes, arities, scopes, logarithm(_tables(values[end:], sizes, arities, scopes)))
    if kind.upper() == "MARKOV":
        return Model(factors)
    # Competition files often have evidence multiplied in, which leaves a product but no belief network.
    children = scopes[factors.scope_starts[1:] - 1]
    if arities.min(initial=1) == 0 or not np.array_equal(np.sort(children), np.arange(count)):
        return Model(factors)
    network = Model(factors, directed=True)
    rows = sizes[children].repeat(np.diff(factors.table_starts) // sizes[children])
    sums = np.add.reduceat(np.exp(factors.logs), starts_of(rows)[:-1])
    return network if abs(sums - 1).max() <= _NORMALISED else Model(factors)


def parse_evidence(text: str, model: Model) -> list[tuple[str, str]]:
    if not (values := _numbers(_remove_comments(text)).tolist()):
        raise InputError("it is empty; a file with no evidence holds the count 0")
    if len(values) % 2 == 0 and values[0] == 1:  # until 2010, the number of cases came first
        del values[0]
    if len(values) != 1 + 2 * values[0]:
        raise InputError(
            f"expected one case: a count and then that many pairs of variable and state, "
            f"but {len(values) - 1} numbers follow the count {values[0]:g}"
        )
    pairs = []
    for variable, state in zip(values[1::2], values[2::2]):
        if not (variable.is_integer() and 0 <= variable < len(model.names)):
            raise InputError(f"there is no variable {variable:g}; they run from 0 to {len(model.names) - 1}")
        name, states = model.names[int(variable)], model.states[int(variable)]
        if not (state.is_integer() and 0 <= state < len(states)):
            raise InputError(f"variable {name} has no state {state:g}; they run from 0 to {len(states) - 1}")
        pairs.append((name, states[int(state)]))
    return pairs


def to_uai(model: Model) -> str:
    """The model as UAI text, which keeps no names and no evidence."""
    factors = model.factors
    if abs(factors.logs[np.isfinite(factors.logs)]).max(initial=0) > _WIDEST_RANGE:
        # Scaling a table changes only Z. A weight that is still too small is not made an exact zero.
        factors, _ = factors.levelled()
    weights = np.where(factors.logs > -np.inf, np.exp(factors.logs.clip(min=-_WIDEST_RANGE)), 0)
    distinct, places = np.unique(weights, return_inverse=True)
    words = np.array([f"{weight:.15g}" for weight in distinct.tolist()], object)[places].tolist()
    lines = ["BAYES" if model.directed else "MARKOV", str(len(model.names))]
    lines += [" ".join(map(str, factors.sizes.tolist())), str(len(factors))]
    lines += [" ".join(map(str, [len(scope), *scope])) for scope in factors.scope_lists()]
    starts = factors.table_starts.tolist()
    lines += [f"\n{last - first}\n{' '.join(words[first:last])}" for first, last in pairwise(starts)]
    return "\n".join(lines) + "\n"


def _remove_comments(text: str) -> str:
    return re.sub(r"#.*", "", text) if "#" in text else text


def _numbers(text: str) -> Array:
    pieces = [np.empty(0)]
    # A piece at a time, as the words take ten times the memory of their numbers.
    for piece in re.finditer(r"(?s).{1,1000000}\S*", text):
        try:
            pieces.append(np.array(piece[0].split(), float))
        except ValueError as error:
            raise InputError(f"{str(error).partition(': ')[2][:40]} is not a number") from None
    return np.concatenate(pieces)


def _whole(values: Array, what: str) -> Array:
    wrong = ~((values == np.floor(values)) & (values >= 0) & (values < 2**53))
    if wrong.any():
        raise InputError(f"{what} must be a whole number, not {values[wrong][0]:g}")
    return values.astype(np.intp)


def _count(values: Array, place: int, what: str, most: int) -> int:
    if place >= len(values):
        raise InputError(f"the file ends before {what}")
    value = values.item(place)
    if not (0 <= value <= most and value.is_integer()):
        reason = (
            "more than the file holds" if most == len(values) < value else f"not a whole number up to {most}"
        )
        raise InputError(f"{what} is {value:g}, which is {reason}")
    return int(value)


def _scopes(values: Array, first: int, factor_count: int, count: int) -> tuple[Array, Array, int]:
    """The arities (F,), the scopes (E,), and the place after them."""
    heads, place = [], first
    for factor in range(factor_count):
        heads.append(place)
        place += 1 + _count(values, place, f"the number of variables of factor {factor}", MAX_ARITY)
    if place > len(values):
        raise InputError(f"the file ends in the variables of factor {factor_count - 1}")
    arities = values[heads].astype(np.intp)
    scopes = _whole(np.delete(values[first:place], np.array(heads, np.intp) - first), "a variable's index")
    owners = np.arange(factor_count).repeat(arities)
    for edge in np.flatnonzero(scopes >= count)[:1]:
        raise InputError(
            f"factor {owners[edge]} names variable {scopes[edge]}, but they run from 0 to {count - 1}"
        )
    pairs = np.sort(owners * count + scopes)
    for pair in pairs[1:][pairs[1:] == pairs[:-1]][:1]:
        raise InputError(f"factor {pair // count} names variable {pair % count} twice")
    return arities, scopes, place


def _tables(values: Array, sizes: Array, arities: Array, scopes: Array) -> Array:
    """All entries, without the count that heads each table."""
    lengths = np.ones(len(arities))
    np.multiply.at(lengths, np.arange(len(arities)).repeat(arities), sizes[scopes].astype(float))
    if lengths.sum() > MAX_ENTRIES:
        raise InputError(f"the tables would hold more than the limit of {MAX_ENTRIES:,} numbers")
    starts = starts_of(lengths.astype(np.intp) + 1)
    heads = starts[:-1][starts[:-1] < len(values)]
    for factor in np.flatnonzero(values[heads] != lengths[: len(heads)])[:1]:
        raise InputError(
            f"the table of factor {factor} must have {lengths[factor]:.0f} entries, but its count is "
            f"{values[heads[factor]]:g}" + "; is the one before it the wrong size?" * bool(factor)
        )
    if starts[-1] > len(values):
        raise InputError(
            f"the file ends in the table of factor {np.searchsorted(starts, len(values), 'right') - 1}"
        )
    if starts[-1] < len(values):
        raise InputError(f"{len(values) - starts[-1]} numbers are left over after the last table")
    entries = np.delete(values, heads)
    check_weights(np.append(entries, 0))
    return entries
