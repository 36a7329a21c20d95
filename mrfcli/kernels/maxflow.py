"""Maximum flow on a grid, by the two search trees of Boykov and Kolmogorov (2004).

Pixels are numbered in raster order. Arc `a` of pixel p leads to p + steps[a], and `a ^ 1` is its reverse.
An arc that would leave the grid has no capacity, so there are no stored arcs and no border cases.
Each function works inside a band of pixels [first, last), and bands that do not overlap can run at once.
"""

import cython

from mrfcli.kernels.inline.flow_node import Node
from mrfcli.kernels.inline.maths import greater, lesser

# Depths only steer the search. Capped, they still never fall from parent to child, so no cycle can form.
DEEPEST = cython.declare(cython.int, 255)

Search = cython.struct(
    nodes=cython.pointer[Node],
    residual=cython.p_float,
    steps=cython.p_const_int,
    arcs=cython.Py_ssize_t,
    first=cython.Py_ssize_t,
    size=cython.size_t,
    time=cython.int,
    both_grow=cython.bint,
    # Two rings, each with a place for every pixel of the band.
    active=cython.p_int,
    active_head=cython.size_t,
    active_count=cython.size_t,
    orphans=cython.p_int,
    orphan_head=cython.size_t,
    orphan_count=cython.size_t,
)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _inside(s: cython.pointer[Search], p: cython.Py_ssize_t) -> cython.bint:
    return cython.cast(cython.size_t, p - s.first) < s.size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _wrapped(place: cython.size_t, size: cython.size_t) -> cython.size_t:
    return place - size if place >= size else place


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _activate(s: cython.pointer[Search], p: cython.Py_ssize_t) -> cython.void:
    if not s.nodes[p].queued and (s.both_grow or s.nodes[p].tree < 0):
        s.nodes[p].queued = 1
        s.active[_wrapped(s.active_head + s.active_count, s.size)] = p
        s.active_count += 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _orphan(s: cython.pointer[Search], p: cython.Py_ssize_t) -> cython.void:
    s.nodes[p].parent = -2
    s.orphans[_wrapped(s.orphan_head + s.orphan_count, s.size)] = p
    s.orphan_count += 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _outward(
    s: cython.pointer[Search], tree: cython.int, p: cython.Py_ssize_t, a: cython.Py_ssize_t
) -> cython.p_float:
    """The capacity that a tree needs in order to grow from p along arc `a`."""
    return s.residual + (p * s.arcs + a if tree > 0 else (p + s.steps[a]) * s.arcs + (a ^ 1))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _bottleneck(
    s: cython.pointer[Search], tree: cython.int, p: cython.Py_ssize_t, amount: cython.float
) -> cython.float:
    """How much of `amount` fits between p and its terminal."""
    while s.nodes[p].parent >= 0:
        a: cython.Py_ssize_t = s.nodes[p].parent
        amount = lesser(amount, _outward(s, -tree, p, a)[0])
        p += s.steps[a]
    return lesser(amount, tree * s.nodes[p].excess)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _send(
    s: cython.pointer[Search], tree: cython.int, p: cython.Py_ssize_t, amount: cython.float
) -> cython.void:
    """Send flow between p and its terminal. A pixel whose way there fills up is an orphan."""
    while s.nodes[p].parent >= 0:
        a: cython.Py_ssize_t = s.nodes[p].parent
        used: cython.p_float = _outward(s, -tree, p, a)
        _outward(s, tree, p, a)[0] += amount
        used[0] -= amount
        if used[0] <= 0:
            _orphan(s, p)
        p += s.steps[a]
    s.nodes[p].excess -= tree * amount
    if s.nodes[p].excess == 0:
        _orphan(s, p)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _true_depth(s: cython.pointer[Search], start: cython.Py_ssize_t) -> cython.int:
    """The arcs from a pixel to its root, or -1 if it hangs from an orphan. Stamps cut later walks short."""
    nodes = s.nodes
    p: cython.Py_ssize_t = start
    depth: cython.int = 0
    while nodes[p].stamp != s.time and nodes[p].parent >= 0:
        p += s.steps[nodes[p].parent]
        depth += 1
    if nodes[p].parent == -2:
        return -1
    nodes[p].stamp = s.time
    depth += nodes[p].depth
    below: cython.int = depth
    while start != p:
        nodes[start].stamp = s.time
        nodes[start].depth = min(below, DEEPEST)
        below -= 1
        start += s.steps[nodes[start].parent]
    return depth


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _adopt(s: cython.pointer[Search], p: cython.Py_ssize_t) -> cython.void:
    """Give an orphan the parent nearest to a root, or else free it and orphan its children."""
    nodes = s.nodes
    tree: cython.int = nodes[p].tree
    best_arc: cython.Py_ssize_t = -1
    best_depth: cython.int = 0x7FFFFFFF
    a: cython.Py_ssize_t
    q: cython.Py_ssize_t
    for a in range(s.arcs):
        q = p + s.steps[a]
        if _inside(s, q) and nodes[q].tree == tree and _outward(s, -tree, p, a)[0] > 0:
            depth: cython.int = _true_depth(s, q)
            if 0 <= depth < best_depth:
                best_arc, best_depth = a, depth
    if best_arc >= 0:
        nodes[p].parent = best_arc
        nodes[p].stamp = s.time
        nodes[p].depth = min(best_depth + 1, DEEPEST)
        return
    nodes[p].tree = 0
    for a in range(s.arcs):
        q = p + s.steps[a]
        if _inside(s, q) and nodes[q].tree == tree:
            if _outward(s, -tree, p, a)[0] > 0:
                _activate(s, q)
            if nodes[q].parent == a ^ 1:
                _orphan(s, q)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _augment(s: cython.pointer[Search], p: cython.Py_ssize_t, a: cython.Py_ssize_t) -> cython.void:
    """Fill the path through arc `a` of p, which leads from the source's tree to the sink's."""
    q: cython.Py_ssize_t = p + s.steps[a]
    amount: cython.float = _bottleneck(s, -1, q, _bottleneck(s, 1, p, s.residual[p * s.arcs + a]))
    s.residual[p * s.arcs + a] -= amount
    s.residual[q * s.arcs + (a ^ 1)] += amount
    s.orphan_head = 0
    _send(s, 1, p, amount)
    _send(s, -1, q, amount)
    s.time += 1
    while s.orphan_count:
        p = s.orphans[s.orphan_head]
        s.orphan_head = _wrapped(s.orphan_head + 1, s.size)
        s.orphan_count -= 1
        _adopt(s, p)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _grow(s: cython.pointer[Search], p: cython.Py_ssize_t) -> cython.void:
    """Claim the free neighbours of p, and augment wherever it touches the other tree."""
    nodes = s.nodes
    tree: cython.int = nodes[p].tree
    a: cython.Py_ssize_t = 0
    while a < s.arcs and nodes[p].tree:
        q: cython.Py_ssize_t = p + s.steps[a]
        if _inside(s, q) and _outward(s, tree, p, a)[0] > 0:
            if nodes[q].tree == -tree:
                _augment(s, p if tree > 0 else q, a if tree > 0 else a ^ 1)
                continue
            is_free: cython.bint = nodes[q].tree == 0
            if is_free or (nodes[q].stamp <= nodes[p].stamp and nodes[q].depth > nodes[p].depth + 1):
                nodes[q].tree = tree
                nodes[q].parent = a ^ 1
                nodes[q].stamp = nodes[p].stamp
                nodes[q].depth = min(nodes[p].depth + 1, DEEPEST)
                if is_free:
                    _activate(s, q)
        a += 1


def search(
    nodes: Node[::1],
    residual: cython.float[:, ::1],
    steps: cython.const[cython.int][::1],
    rings: cython.int[:, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
    wake_first: cython.Py_ssize_t,
    wake_last: cython.Py_ssize_t,
    time: cython.int,
    both_grow: cython.bint,
) -> int:
    """Augment until no path is left in the band, starting from the pixels [wake_first, wake_last).

    `rings` is scratch with two places for each pixel of the band.
    `time` must be later than every stamp in the band. Returns such a time for the next search.
    The cut needs only the sink's tree to be complete; `both_grow` lets the source's come to meet it.
    """
    s = cython.declare(Search)
    s.nodes, s.residual, s.steps = (
        cython.address(nodes[0]),
        cython.address(residual[0, 0]),
        cython.address(steps[0]),
    )
    s.arcs, s.first, s.size, s.time = steps.shape[0], first, last - first, time
    s.active, s.orphans = cython.address(rings[0, 0]), cython.address(rings[1, 0])
    s.both_grow = both_grow
    s.active_head = s.active_count = s.orphan_head = s.orphan_count = 0
    p: cython.Py_ssize_t
    a: cython.Py_ssize_t
    with cython.nogil:
        for p in range(wake_first, wake_last):
            tree: cython.int = s.nodes[p].tree
            borders: cython.int = 0
            if tree < 0 or (tree and both_grow):
                for a in range(s.arcs):
                    if _inside(cython.address(s), p + s.steps[a]):
                        borders |= (s.nodes[p + s.steps[a]].tree != tree) & (
                            _outward(cython.address(s), tree, p, a)[0] > 0
                        )
            if borders:
                _activate(cython.address(s), p)
        while s.active_count:
            p = s.active[s.active_head]
            s.active_head = _wrapped(s.active_head + 1, s.size)
            s.active_count -= 1
            s.nodes[p].queued = 0
            _grow(cython.address(s), p)
    return s.time + 1


def plant(nodes: Node[::1], first: cython.Py_ssize_t, last: cython.Py_ssize_t) -> int:
    """Make every pixel with an excess or a deficit the root of a tree. Returns how many have a deficit."""
    deficits: cython.Py_ssize_t = 0
    p: cython.Py_ssize_t
    with cython.nogil:
        for p in range(first, last):
            nodes[p].stamp = nodes[p].depth = nodes[p].queued = 0
            nodes[p].parent = -1
            nodes[p].tree = cython.cast(cython.int, nodes[p].excess > 0) - (nodes[p].excess < 0)
            deficits += nodes[p].excess < 0
    return deficits


def sweep(
    nodes: Node[::1],
    residual: cython.float[:, ::1],
    arc: cython.Py_ssize_t,
    step: cython.Py_ssize_t,
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Carry excess and deficit along one direction as far as capacity allows, so that they cancel."""
    arcs: cython.Py_ssize_t = residual.shape[1]
    order: cython.Py_ssize_t = 1 if step > 0 else -1
    p: cython.Py_ssize_t = first if step > 0 else last - 1
    forward: cython.p_float = cython.address(residual[0, arc])
    backward: cython.p_float = cython.address(residual[0, arc ^ 1])
    _: cython.Py_ssize_t
    with cython.nogil:
        for _ in range(last - first - step * order):
            q: cython.Py_ssize_t = p + step
            amount: cython.float = lesser(greater(nodes[p].excess, -backward[q * arcs]), forward[p * arcs])
            nodes[p].excess -= amount
            nodes[q].excess += amount
            forward[p * arcs] -= amount
            backward[q * arcs] += amount
            p += order
