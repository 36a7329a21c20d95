"""Turns a move, in which every pixel chooses between a low and a high label, into a flow network.

The source's side of the cut takes the low label. The construction is Kolmogorov and Zabih's (2004).
"""

import cython

from mrfcli.kernels.inline.flow_node import Node

cost_t = cython.fused_type(cython.float, cython.double)
CHUNK = cython.declare(cython.Py_ssize_t, 256)


def offer(
    labels: cython.const[cython.ushort][::1],
    move: cython.const[cython.ushort][:, ::1],
    table: cython.const[cost_t][:, :],
    index: cython.const[cython.ushort][::1] | None,
    mask: cython.const[cython.uchar][::1] | None,
    choices: cython.ushort[:, ::1],
    nodes: Node[::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Look up each pixel's two `choices` in the (2, K) `move`; its excess is what the high one costs more."""
    indexed: cython.bint = index is not None
    masked: cython.bint = mask is not None
    p: cython.Py_ssize_t
    with cython.nogil:
        for p in range(first, last):
            low: cython.ushort = move[0, labels[p]]
            high: cython.ushort = move[1, labels[p]]
            if masked and not mask[p]:
                low = high = 0
            row: cython.Py_ssize_t = index[p] if indexed else p
            choices[0, p], choices[1, p] = low, high
            nodes[p].excess = table[row, high] - table[row, low]


def connect(
    labels: cython.const[cython.ushort][::1],
    choices: cython.const[cython.ushort][:, ::1],
    weights: cython.const[cython.float][:, ::1],
    period: cython.Py_ssize_t,
    steps: cython.const[cython.int][::1],
    table: cython.const[cython.double][:, ::1],
    potts: cython.bint,
    nodes: Node[::1],
    residual: cython.float[:, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Set the arcs that leave each pixel, and add its share of the pair costs to its excess.

    The weights of each direction repeat after `period` pixels, and run on for a chunk past that.
    """
    shares = cython.declare(cython.double[256])
    capacities = cython.declare(cython.float[256])
    alpha: cython.float = table[0, table.shape[1] - 1]
    arcs: cython.Py_ssize_t = steps.shape[0]
    a: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        while first < last:
            count: cython.Py_ssize_t = min(CHUNK, last - first)
            for i in range(count):
                shares[i] = 0
            for a in range(arcs):
                step: cython.Py_ssize_t = steps[a]
                begin: cython.Py_ssize_t = min(count, max(0, -step - first))
                end: cython.Py_ssize_t = max(begin, min(count, labels.shape[0] - step - first))
                p: cython.Py_ssize_t = first + begin
                for i in range(count):
                    capacities[i] = 0
                if begin < end:
                    weight = cython.address(weights[a >> 1, (p + min(step, 0)) % period])
                    low, high = cython.address(choices[0, p]), cython.address(choices[1, p])
                    if potts:
                        _potts_arcs(
                            low, high, step, weight, alpha, capacities + begin, shares + begin, end - begin
                        )
                    else:
                        _table_arcs(
                            cython.address(labels[p]), low, high, step, weight, cython.address(table[0, 0]),
                            table.shape[1], capacities + begin, shares + begin, end - begin,
                        )  # fmt: skip
                for i in range(count):
                    residual[first + i, a] = capacities[i]
            for i in range(count):
                nodes[first + i].excess += shares[i]
            first += count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _potts_arcs(
    low: cython.p_const_ushort,
    high: cython.p_const_ushort,
    step: cython.Py_ssize_t,
    weights: cython.p_const_float,
    alpha: cython.float,
    capacities: cython.p_float,
    shares: cython.p_double,
    count: cython.Py_ssize_t,
) -> cython.void:
    """`_table_arcs` in whole numbers of half an alpha, which vectorises."""
    half: cython.float = alpha / 2
    i: cython.Py_ssize_t
    for i in range(count):
        neither: cython.short = low[i] != low[i + step]
        theirs: cython.short = low[i] != high[i + step]
        mine: cython.short = high[i] != low[i + step]
        both: cython.short = high[i] != high[i + step]
        share: cython.short = both - neither
        least: cython.short = 2 * (both - theirs)
        most: cython.short = 2 * (mine - neither)
        share = min(max(share, least), most)
        spare: cython.short = share - least
        capacities[i] = weights[i] * half * spare
        shares[i] += weights[i] * half * share


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _table_arcs(
    labels: cython.p_const_ushort,
    low: cython.p_const_ushort,
    high: cython.p_const_ushort,
    step: cython.Py_ssize_t,
    weights: cython.p_const_float,
    table: cython.p_const_double,
    label_count: cython.Py_ssize_t,
    capacities: cython.p_float,
    shares: cython.p_double,
    count: cython.Py_ssize_t,
) -> cython.void:
    """One arc of each pixel. The four costs of an edge are named for which ends go high.

    The ends share the cost of both going high as evenly as leaves no capacity negative.
    """
    i: cython.Py_ssize_t
    for i in range(count):
        neither: cython.double = table[low[i] * label_count + low[i + step]]
        theirs: cython.double = table[low[i] * label_count + high[i + step]]
        mine: cython.double = table[high[i] * label_count + low[i + step]]
        both: cython.double = table[high[i] * label_count + high[i + step]]
        # No cut can hold a shortfall. Overcharging what is not the present state keeps the move a descent.
        shortfall: cython.double = (neither - mine) + (both - theirs)
        if shortfall > 0:
            lean: cython.int = cython.cast(cython.int, labels[i] == high[i]) - (
                labels[i + step] == high[i + step]
            )
            theirs += shortfall * (1 + lean) / 2
            mine += shortfall * (1 - lean) / 2
        share: cython.double = max(min((both - neither) / 2, mine - neither), both - theirs)
        capacities[i] = weights[i] * (share - (both - theirs))
        shares[i] += weights[i] * share


def take(
    nodes: cython.const[Node][::1],
    choices: cython.const[cython.ushort][:, ::1],
    labels: cython.ushort[::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> int:
    """Give the sink's tree its high labels and all else its low ones. Returns how many changed."""
    changed: cython.Py_ssize_t = 0
    p: cython.Py_ssize_t
    with cython.nogil:
        for p in range(first, last):
            label: cython.ushort = choices[cython.cast(cython.int, nodes[p].tree < 0), p]
            changed += label != labels[p]
            labels[p] = label
    return changed
