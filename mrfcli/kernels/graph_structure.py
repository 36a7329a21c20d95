"""What follows from the shape of a graph alone: its layout, loops, colours, elimination order, neighbours."""

from heapq import heappop, heappush
from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY

from mrfcli.kernels.inline.factors import Flat, flatten, index_t, indices


def lay_out(
    sizes: cython.Py_ssize_t[::1], scope_starts: cython.Py_ssize_t[::1], scopes: cython.Py_ssize_t[::1]
) -> Any:
    """The `state_starts`, `table_starts`, `strides` and `owners` of factors."""
    arrays = [np.zeros(n, np.intp) for n in (len(sizes) + 1, len(scope_starts), len(scopes), len(scopes))]
    state_starts, table_starts = indices(arrays[0]), indices(arrays[1])
    strides, owners = indices(arrays[2]), indices(arrays[3])
    i: index_t
    edge: index_t
    for i in range(sizes.shape[0]):
        state_starts[i + 1] = state_starts[i] + sizes[i]
    for i in range(scope_starts.shape[0] - 1):
        length: index_t = 1
        for edge in range(scope_starts[i + 1] - 1, scope_starts[i] - 1, -1):
            strides[edge], owners[edge] = length, i
            length *= sizes[scopes[edge]]
        table_starts[i + 1] = table_starts[i] + length
    return arrays


def link(variable_count: index_t, scopes: cython.Py_ssize_t[::1], edges: cython.Py_ssize_t[::1]) -> Any:
    """The `link_starts` and `links` that group some edges by their variable: a counting sort."""
    arrays = np.zeros(variable_count + 1, np.intp), np.empty(len(edges), np.intp)
    starts, links = indices(arrays[0]), indices(arrays[1])
    i: index_t
    for i in range(edges.shape[0]):
        starts[scopes[edges[i]]] += 1
    for i in range(variable_count):
        starts[i + 1] += starts[i]
    for i in range(edges.shape[0] - 1, -1, -1):
        starts[scopes[edges[i]]] -= 1
        links[starts[scopes[edges[i]]]] = edges[i]
    return arrays


def peel(factors: Any) -> Any:
    """Whether the graph is a forest, and what `eliminate` returns for the reverse of a breadth-first order.

    That removes a forest from its leaves inwards. For a graph with a loop, only the order means anything.
    """
    flat: Flat = flatten(factors)
    count: index_t = flat.variable_count
    arities = factors.arities
    room: index_t = (arities * (arities - 1)).sum() // 2
    order, starts, members = (
        np.empty(count, np.intp),
        np.full(count + 1, room, np.intp),
        np.empty(room, np.intp),
    )
    order_at, starts_at, members_at = indices(order), indices(starts), indices(members)
    seen: cython.uchar[::1] = np.zeros(count + flat.factor_count, np.uint8)  # variables, then factors
    is_forest: cython.bint = True
    stored: cython.double = 0
    largest: cython.double = 1
    filled: index_t = count
    root: index_t = 0
    place: index_t
    i: index_t
    edge: index_t
    k: index_t
    for place in range(count - 1, -1, -1):
        if filled > place:
            while seen[root]:
                root += 1
            filled -= 1
            seen[root], order_at[filled], starts_at[filled] = True, root, room
            stored, largest = stored + 1, max(largest, flat.sizes[root])
        variable: index_t = order_at[place]
        for i in range(flat.link_starts[variable], flat.link_starts[variable + 1]):
            factor: index_t = flat.owners[flat.links[i]]
            if seen[count + factor]:
                continue
            seen[count + factor] = True
            first: index_t = filled
            entries: cython.double = flat.sizes[variable]
            for edge in range(flat.scope_starts[factor], flat.scope_starts[factor + 1]):
                other: index_t = flat.scopes[edge]
                if seen[other]:
                    is_forest = is_forest and other == variable
                    continue
                # Its neighbours will be the factor's variables that were reached before it.
                room -= 1 + first - filled
                for k in range(first - filled):
                    members_at[room + k] = order_at[filled + k]
                members_at[room + first - filled] = variable
                filled -= 1
                seen[other], order_at[filled], starts_at[filled] = True, other, room
                stored += entries
                entries *= flat.sizes[other]
                largest = max(largest, entries)
    return is_forest, (order, starts, members, stored, largest)


def colours(factors: Any) -> Any:
    """(V,) the lowest colour for each variable in turn that no earlier neighbour has."""
    flat: Flat = flatten(factors)
    result = np.zeros(flat.variable_count, np.intp)
    colour = indices(result)
    barred_for: cython.Py_ssize_t[::1] = np.full(flat.variable_count + 1, -1, np.intp)
    variable: index_t
    i: index_t
    edge: index_t
    for variable in range(flat.variable_count):
        for i in range(flat.link_starts[variable], flat.link_starts[variable + 1]):
            factor: index_t = flat.owners[flat.links[i]]
            for edge in range(flat.scope_starts[factor], flat.scope_starts[factor + 1]):
                if flat.scopes[edge] < variable:
                    barred_for[colour[flat.scopes[edge]]] = variable
        while barred_for[colour[variable]] == variable:
            colour[variable] += 1
    return result


def eliminate(
    factors: Any, preference: cython.Py_ssize_t[::1], greedy: cython.bint, limit: cython.double
) -> Any:
    """Remove the variables one by one, joining the neighbours of each.

    If `greedy`, the next is the one whose new edges weigh least; ties, or else all choices, go by the
    order `preference`. Returns the order, each variable's neighbours when it went (as starts and
    members, by place in the order), the entries of all separators and those of the largest clique;
    or None as soon as these pass `limit`.
    """
    flat: Flat = flatten(factors)
    count: index_t = flat.variable_count
    neighbours: list[Any] = _neighbours(cython.address(flat))
    ranks: cython.Py_ssize_t[::1] = np.argsort(preference)
    keys: cython.longlong[::1] = np.full(count, -1, np.longlong)
    order, starts = np.empty(count, np.intp), np.zeros(count + 1, np.intp)
    order_at, starts_at = indices(order), indices(starts)
    members: list[int] = []
    heap: list[int] = []
    stale: Any = range(count)
    stored: cython.double = 0
    largest: cython.double = 1
    key: cython.longlong
    place: index_t
    variable: index_t
    other: index_t
    for place in range(count):
        for variable in stale:
            key = _fill(neighbours, variable, flat.sizes, greedy, limit)
            key = key * count + ranks[variable] if key >= 0 else -1
            if key != keys[variable] and key >= 0:
                heappush(heap, key)
            keys[variable] = key
        while True:
            if not heap:
                return None
            key = heappop(heap)
            variable = preference[key % count]
            if keys[variable] == key:
                break
        keys[variable] = -1
        entries: cython.double = 1
        for other in neighbours[variable]:
            entries *= flat.sizes[other]
        stored += entries
        largest = max(largest, entries * flat.sizes[variable])
        if stored + largest > limit:
            return None
        members.extend(neighbours[variable])
        order_at[place], starts_at[place + 1] = variable, len(members)
        stale = _remove(neighbours, variable)
    return order, starts, np.array(members, np.intp), stored, largest


@cython.cfunc
def _neighbours(flat: cython.pointer[Flat]) -> list[Any]:
    neighbours: list[Any] = [set() for _ in range(flat.variable_count)]
    factor: index_t
    a: index_t
    b: index_t
    for factor in range(flat.factor_count):
        for a in range(flat.scope_starts[factor], flat.scope_starts[factor + 1]):
            around: set[int] = neighbours[flat.scopes[a]]
            for b in range(flat.scope_starts[factor], flat.scope_starts[factor + 1]):
                if a != b:
                    around.add(flat.scopes[b])
    return neighbours


@cython.cfunc
def _fill(
    neighbours: list[Any],
    variable: index_t,
    sizes: cython.p_Py_ssize_t,
    greedy: cython.bint,
    limit: cython.double,
) -> cython.longlong:
    """The weight of the edges that removing a variable would add; -1 if its clique would pass `limit`."""
    around: set[int] = neighbours[variable]
    if len(around) > 62:
        return -1
    entries: cython.double = sizes[variable]
    for a in around:
        entries *= sizes[a]
    if entries > limit:
        return -1
    weight: cython.longlong = 0
    if greedy:
        listed: list[Any] = list(around)
        i: index_t
        j: index_t
        for i in range(len(listed)):
            joined: set[int] = neighbours[listed[i]]
            for j in range(i):
                if listed[j] not in joined:
                    weight += sizes[listed[i]] * sizes[listed[j]]
    return min(weight, 1 << 30)


@cython.cfunc
def _remove(neighbours: list[Any], variable: index_t) -> set[int]:
    """Returns the variables whose fill may have changed."""
    around: set[int] = neighbours[variable]
    neighbours[variable] = None
    stale: set[int] = set(around)
    for a in around:
        neighbours[a].discard(variable)
    for a in around:
        joined: set[int] = neighbours[a]
        for b in around:
            if a != b and b not in joined:
                stale |= joined & neighbours[b]
                joined.add(b)
                neighbours[b].add(a)
    return stale


def slices(factors: Any, labels: cython.int[::1], new_sizes: cython.Py_ssize_t[::1]) -> Any:
    """The `logs` that are left when each variable whose new size is 1 is held at its label."""
    flat: Flat = flatten(factors)
    result = np.empty(len(factors.logs), np.intp)
    entries = indices(result)
    filled: index_t = 0
    factor: index_t
    edge: index_t
    state: index_t
    k: index_t
    for factor in range(flat.factor_count):
        own = entries + filled
        own[0] = flat.table_starts[factor]
        count: index_t = 1
        for edge in range(flat.scope_starts[factor + 1] - 1, flat.scope_starts[factor] - 1, -1):
            variable: index_t = flat.scopes[edge]
            for state in range(new_sizes[variable] - 1, -1, -1):
                for k in range(count):
                    own[state * count + k] = own[k] + (labels[variable] + state) * flat.strides[edge]
            count *= new_sizes[variable]
        filled += count
    return factors.logs[result[:filled]]


def nearest(points: cython.const[cython.double][:, ::1], found: cython.Py_ssize_t[:, ::1]) -> None:
    """Fill `found` (N, k) with each point's nearest others. The points are sorted along their first axis."""
    k: index_t = found.shape[1]
    distances: cython.double[::1] = np.empty(k)
    i: index_t
    axis: index_t
    slot: index_t
    with cython.nogil:
        for i in range(points.shape[0]):
            distances[:] = INFINITY
            left: index_t = i - 1
            right: index_t = i + 1
            while True:
                behind: cython.double = points[i, 0] - points[left, 0] if left >= 0 else INFINITY
                ahead: cython.double = (
                    points[right, 0] - points[i, 0] if right < points.shape[0] else INFINITY
                )
                if min(behind, ahead) * min(behind, ahead) >= distances[k - 1]:
                    break
                other: index_t = left if behind < ahead else right
                left -= behind < ahead
                right += behind >= ahead
                distance: cython.double = 0
                for axis in range(points.shape[1]):
                    distance += (points[i, axis] - points[other, axis]) * (
                        points[i, axis] - points[other, axis]
                    )
                if distance < distances[k - 1]:
                    slot = k - 1
                    while slot and distances[slot - 1] > distance:
                        distances[slot], found[i, slot] = distances[slot - 1], found[i, slot - 1]
                        slot -= 1
                    distances[slot], found[i, slot] = distance, other
