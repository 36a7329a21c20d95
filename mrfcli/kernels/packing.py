# cython: infer_types=True
"""Moves arrays between image order and a layout's lines. `runs` and `step` are the layout's."""

import cython

plane_t = cython.fused_type(cython.short, cython.ushort, cython.float)
label_t = cython.fused_type(cython.uchar, cython.ushort)
cost_t = cython.fused_type(cython.float, cython.double)


def pack(
    runs: cython.const[cython.Py_ssize_t][:, ::1],
    step: cython.Py_ssize_t,
    image: cython.const[plane_t][::1],
    packed: plane_t[:, :],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    run: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for run in range(first, last):
            source = cython.address(image[runs[run, 3]])
            target = cython.address(packed[runs[run, 0], runs[run, 1]])
            for i in range(runs[run, 2]):
                target[i] = source[i * step]


def pack_looked_up(
    runs: cython.const[cython.Py_ssize_t][:, ::1],
    step: cython.Py_ssize_t,
    values: cython.const[plane_t][::1],
    index: cython.const[label_t][::1],
    packed: plane_t[:, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Pack `values[index]` without making that image."""
    run: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for run in range(first, last):
            source = cython.address(index[runs[run, 3]])
            target = cython.address(packed[runs[run, 0], runs[run, 1]])
            if step == 2 and values.shape[0] == 2:
                low: plane_t = values[0]
                high: plane_t = values[1]
                for i in range(runs[run, 2]):
                    target[i] = high if source[2 * i] else low
            else:
                for i in range(runs[run, 2]):
                    target[i] = values[source[i * step]]


def pack_costs(
    runs: cython.const[cython.Py_ssize_t][:, ::1],
    step: cython.Py_ssize_t,
    table: cython.const[cost_t][:, :],
    index: cython.const[cython.ushort][::1] | None,
    mask: cython.const[cython.uchar][::1] | None,
    forbidden: cython.float,
    packed: cython.float[:, :, ::1],
    floors: cython.double[::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Pack each pixel's costs less the least of them, so that float32 keeps the differences that matter.

    `floors` receives what was taken off, for each run. Pixels outside the mask are held at label 0.
    """
    indexed: cython.bint = index is not None
    masked: cython.bint = mask is not None
    count: cython.Py_ssize_t = table.shape[1]
    stride: cython.Py_ssize_t = packed.shape[2]
    hop: cython.Py_ssize_t = table.strides[1] // (4 if cost_t is cython.float else 8)
    run: cython.Py_ssize_t
    i: cython.Py_ssize_t
    k: cython.Py_ssize_t
    with cython.nogil:
        for run in range(first, last):
            target = cython.address(packed[runs[run, 0], 0, runs[run, 1]])
            floor: cython.double = 0
            for i in range(runs[run, 2]):
                pixel: cython.Py_ssize_t = runs[run, 3] + i * step
                if masked and not mask[pixel]:
                    for k in range(count):
                        target[k * stride + i] = forbidden if k else 0
                    continue
                row = cython.address(table[index[pixel] if indexed else pixel, 0])
                least: cost_t = row[0]
                for k in range(1, count):
                    least = min(least, row[k * hop])
                for k in range(count):
                    target[k * stride + i] = row[k * hop] - least
                floor += least
            floors[run] = floor


def unpack(
    runs: cython.const[cython.Py_ssize_t][:, ::1],
    step: cython.Py_ssize_t,
    packed: cython.const[cython.float][:, :, ::1],
    image: cython.float[:, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    count: cython.Py_ssize_t = image.shape[1]
    run: cython.Py_ssize_t
    i: cython.Py_ssize_t
    k: cython.Py_ssize_t
    with cython.nogil:
        for run in range(first, last):
            for k in range(count):
                source = cython.address(packed[runs[run, 0], k, runs[run, 1]])
                target = cython.address(image[runs[run, 3], k])
                for i in range(runs[run, 2]):
                    target[i * step * count] = source[i]


def unpack_labels(
    runs: cython.const[cython.Py_ssize_t][:, ::1],
    step: cython.Py_ssize_t,
    packed: cython.const[cython.ushort][:, ::1],
    image: label_t[::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> int:
    """Returns how many labels differ from those that `image` held."""
    changed: cython.Py_ssize_t = 0
    run: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for run in range(first, last):
            source = cython.address(packed[runs[run, 0], runs[run, 1]])
            target = cython.address(image[runs[run, 3]])
            for i in range(runs[run, 2]):
                changed += target[i * step] != source[i]
                target[i * step] = source[i]
    return changed


def interleave_labels(
    packed: cython.const[cython.ushort][:, ::1],
    image: label_t[:, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> int:
    """`unpack_labels` for rows of a checkerboard: writing both colours at once lets the stores vectorise."""
    changed: cython.Py_ssize_t = 0
    width: cython.Py_ssize_t = image.shape[1]
    row: cython.Py_ssize_t
    block: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for row in range(first, last):
            even = cython.address(packed[2 * row, 1])
            odd = cython.address(packed[2 * row + 1, 1])
            target = cython.address(image[row, 0])
            for block in range(width // 32768 + 1):
                differing: cython.ushort = 0
                for i in range(block * 16384, min(block * 16384 + 16384, width // 2)):
                    a: label_t = even[i]
                    b: label_t = odd[i]
                    differing += cython.cast(cython.uchar, (target[2 * i] != a) + (target[2 * i + 1] != b))
                    target[2 * i] = a
                    target[2 * i + 1] = b
                changed += differing
            if width % 2:
                changed += target[width - 1] != even[width // 2]
                target[width - 1] = even[width // 2]
    return changed
