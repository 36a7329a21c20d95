"""The cluster move of Swendsen and Wang, on labels in image order."""

import cython
from cython.cimports.libc.math import exp

from mrfcli.kernels.inline.randomness import random_bits, random_unit

label_t = cython.fused_type(cython.uchar, cython.ushort)
cost_t = cython.fused_type(cython.float, cython.double)


def join(
    labels: cython.const[label_t][:, ::1],
    height: cython.Py_ssize_t,
    offsets: cython.const[cython.Py_ssize_t][:, ::1],
    chances: cython.const[cython.float][:, :, ::1],
    keys: cython.const[cython.ulonglong][::1],
    roots: cython.int[::1],
) -> None:
    """Bond equal neighbours with `chances`, (rows or 1, D, W). `roots` gets each cluster's first pixel."""
    width: cython.Py_ssize_t = labels.shape[1]
    parents: cython.p_int = cython.address(roots[0])
    bonded = cython.declare(cython.int[256])
    listed = cython.declare(cython.int[256])
    row: cython.Py_ssize_t
    d: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for i in range(roots.shape[0]):
            parents[i] = cython.cast(cython.int, i)
        for row in range(labels.shape[0]):
            for d in range(offsets.shape[0]):
                other: cython.Py_ssize_t = row + offsets[d, 0] * height + offsets[d, 1]
                if not (0 <= row % height + offsets[d, 1] < height and other < labels.shape[0]):
                    continue
                shift: cython.Py_ssize_t = offsets[d, 2]
                start: cython.Py_ssize_t = max(0, -shift)
                key: cython.ulonglong = keys[d]
                while start < min(width, width - shift):
                    count: cython.Py_ssize_t = min(256, min(width, width - shift) - start)
                    here = cython.address(labels[row, start])
                    there = cython.address(labels[other, start + shift])
                    chance: cython.p_const_float = cython.address(chances[row % chances.shape[0], d, start])
                    first: cython.int = cython.cast(cython.int, row * width + start)
                    reach: cython.int = cython.cast(cython.int, (other - row) * width + shift)
                    for i in range(count):
                        bonded[i] = (here[i] == there[i]) & (random_unit(key, first + i) < chance[i])
                    # Listing the bonds first spares a branch that no processor could predict.
                    bonds: cython.Py_ssize_t = 0
                    for i in range(count):
                        listed[bonds] = first + cython.cast(cython.int, i)
                        bonds += bonded[i]
                    for i in range(bonds):
                        a: cython.int = _root(parents, listed[i])
                        b: cython.int = _root(parents, listed[i] + reach)
                        parents[max(a, b)] = min(a, b)
                    start += count
        for i in range(roots.shape[0]):
            parents[i] = parents[parents[i]]  # a parent comes earlier, so it points at its root already


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _root(parents: cython.p_int, pixel: cython.int) -> cython.int:
    found: cython.int = parents[parents[pixel]]
    while parents[found] != found:
        parents[found] = parents[parents[found]]
        found = parents[found]
    parents[pixel] = found
    return found


def relabel(
    labels: label_t[::1],
    roots: cython.const[cython.int][::1],
    table: cython.const[cost_t][:, :],
    index: cython.const[cython.ushort][::1] | None,
    count: cython.ulonglong,
    keys: cython.const[cython.ulonglong][::1],
    stakes: cython.double[::1],
) -> None:
    """Offer each cluster one of `count` labels, which it takes by Metropolis's rule on its unary costs.

    `stakes` is scratch for each pixel; if it is empty, all labels cost the same.
    """
    has_costs: cython.bint = stakes.shape[0] > 0
    indexed: cython.bint = index is not None
    key: cython.ulonglong = keys[0]
    i: cython.Py_ssize_t
    with cython.nogil:
        if not has_costs:
            for i in range(labels.shape[0]):
                labels[i] = random_bits(key, roots[i]) * count >> 32
        else:
            for i in range(labels.shape[0]):
                entry: cython.Py_ssize_t = index[i] if indexed else i
                offered: cython.double = table[entry, random_bits(key, roots[i]) * count >> 32]
                stakes[i] = 0
                stakes[roots[i]] += offered - table[entry, labels[i]]
            for i in range(labels.shape[0]):
                if roots[i] != i:
                    labels[i] = labels[roots[i]]
                elif stakes[i] <= 0 or random_unit(keys[1], i) < exp(-stakes[i]):
                    labels[i] = random_bits(key, i) * count >> 32
