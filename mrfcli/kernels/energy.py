"""The energy of a labelling in image order, a row at a time so that the sum does not depend on threads."""

import cython

from mrfcli.kernels.inline.maths import total

label_t = cython.fused_type(cython.uchar, cython.ushort)
cost_t = cython.fused_type(cython.float, cython.double)
CHUNK = cython.declare(cython.Py_ssize_t, 224)  # a byte can count this far


def data_costs(
    labels: cython.const[label_t][:, ::1],
    table: cython.const[cost_t][:, :],
    narrow_index: cython.const[cython.uchar][:, ::1] | None,
    wide_index: cython.const[cython.ushort][:, ::1] | None,
    mask: cython.const[cython.uchar][:, ::1] | None,
    sums: cython.double[::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Add each row's unary costs to `sums`. A pixel's row of `table` is its index or, with none, its own."""
    width: cython.Py_ssize_t = labels.shape[1]
    narrow: cython.bint = narrow_index is not None
    wide: cython.bint = wide_index is not None
    masked: cython.bint = mask is not None
    row: cython.Py_ssize_t
    x: cython.Py_ssize_t
    entry: cython.Py_ssize_t
    result: cython.double
    counts = cython.declare(cython.Py_ssize_t[4])
    with cython.nogil:
        for row in range(first, last):
            result = 0
            if label_t is cython.uchar and narrow and not masked and table.shape[0] == table.shape[1] == 2:
                _count_pairs(
                    cython.address(narrow_index[row, 0]), cython.address(labels[row, 0]), width, counts
                )
                for entry in range(4):
                    result += counts[entry] * cython.cast(cython.double, table[entry >> 1, entry & 1])
            else:
                for x in range(width):
                    if not masked or mask[row, x]:
                        entry = (
                            narrow_index[row, x]
                            if narrow
                            else wide_index[row, x]
                            if wide
                            else row * width + x
                        )
                        result += table[entry, labels[row, x]]
            sums[row] += result


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _count_pairs(
    seen: cython.p_const_uchar,
    labels: cython.pointer[cython.const[label_t]],
    width: cython.Py_ssize_t,
    counts: cython.p_Py_ssize_t,
) -> cython.void:
    """How often each of the four pairs (seen, label) of zeros and ones occurs."""
    seen_ones: cython.Py_ssize_t = 0
    label_ones: cython.Py_ssize_t = 0
    both: cython.Py_ssize_t = 0
    start: cython.Py_ssize_t = 0
    x: cython.Py_ssize_t
    while start < width:
        a: cython.uchar = 0
        b: cython.uchar = 0
        c: cython.uchar = 0
        for x in range(start, min(start + CHUNK, width)):
            a += seen[x]
            b += labels[x]
            c += seen[x] & labels[x]
        seen_ones += a
        label_ones += b
        both += c
        start += CHUNK
    counts[0] = width - seen_ones - label_ones + both
    counts[1] = label_ones - both
    counts[2] = seen_ones - both
    counts[3] = both


def pair_costs(
    labels: cython.const[label_t][:, ::1],
    height: cython.Py_ssize_t,
    offsets: cython.const[cython.Py_ssize_t][:, ::1],
    strengths: cython.const[cython.double][::1],
    modulation: cython.const[cython.float][:, :, ::1] | None,
    mask: cython.const[cython.uchar][:, ::1] | None,
    table: cython.const[cython.double][:, ::1],
    potts: cython.bint,
    sums: cython.double[::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Add the costs of the edges that leave each row to `sums`. Rows run over all slices of `height` rows."""
    width: cython.Py_ssize_t = labels.shape[1]
    modulated: cython.bint = modulation is not None
    masked: cython.bint = mask is not None
    weights = cython.declare(cython.float[224])
    row: cython.Py_ssize_t
    d: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for row in range(first, last):
            for d in range(offsets.shape[0]):
                other: cython.Py_ssize_t = row + offsets[d, 0] * height + offsets[d, 1]
                if not (0 <= row % height + offsets[d, 1] < height and 0 <= other < labels.shape[0]):
                    continue
                shift: cython.Py_ssize_t = offsets[d, 2]
                start: cython.Py_ssize_t = max(0, -shift)
                stop: cython.Py_ssize_t = min(width, width - shift)
                result: cython.double = 0
                while start < stop:
                    count: cython.Py_ssize_t = min(CHUNK, stop - start)
                    here = cython.address(labels[row, start])
                    there = cython.address(labels[other, start + shift])
                    if potts and not modulated and not masked:
                        differing: cython.uchar = 0
                        for i in range(count):
                            differing += here[i] != there[i]
                        result += differing
                    else:
                        for i in range(count):
                            weights[i] = modulation[d, row, start + i] if modulated else 1
                        if masked:
                            for i in range(count):
                                weights[i] *= mask[row, start + i] & mask[other, start + shift + i]
                        if potts:
                            for i in range(count):
                                weights[i] *= here[i] != there[i]
                            result += total(weights, count)
                        else:
                            for i in range(count):
                                result += weights[i] * table[here[i], there[i]]
                    start += count
                sums[row] += result * strengths[d] * (table[0, table.shape[1] - 1] if potts else 1)
