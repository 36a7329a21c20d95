"""Paths on a grid: geodesic distances, and which pixels a path of one label can reach."""

import cython

from mrfcli.kernels.inline.maths import lesser


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _relax(
    target: cython.p_float, source: cython.p_float, lengths: cython.p_const_float, count: cython.Py_ssize_t
) -> cython.void:
    i: cython.Py_ssize_t
    for i in range(count):
        target[i] = lesser(target[i], source[i] + lengths[i])


def sweep(
    distances: cython.float[:, ::1],
    height: cython.Py_ssize_t,
    offsets: cython.const[cython.Py_ssize_t][:, ::1],
    lengths: cython.const[cython.float][:, :, ::1],
) -> None:
    """Shorten `distances` along every path that runs down the rows, then along every path that runs up.

    Rows run over all slices of `height` rows. lengths[d] holds the edge from each pixel to it + offsets[d].
    """
    rows: cython.Py_ssize_t = distances.shape[0]
    width: cython.Py_ssize_t = distances.shape[1]
    turn: cython.Py_ssize_t
    d: cython.Py_ssize_t
    x: cython.Py_ssize_t
    with cython.nogil:
        for turn in range(2 * rows):
            down: cython.bint = turn < rows
            row: cython.Py_ssize_t = turn if down else 2 * rows - 1 - turn
            line = cython.address(distances[row, 0])
            along: cython.Py_ssize_t = -1
            for d in range(offsets.shape[0]):
                if offsets[d, 0] == 0 and offsets[d, 1] == 0:
                    along = d
                    continue
                sign: cython.Py_ssize_t = -1 if down else 1
                other: cython.Py_ssize_t = row + sign * (offsets[d, 0] * height + offsets[d, 1])
                if not (0 <= row % height + sign * offsets[d, 1] < height and 0 <= other < rows):
                    continue
                shift: cython.Py_ssize_t = sign * offsets[d, 2]
                start: cython.Py_ssize_t = max(0, -shift)
                edge = cython.address(lengths[d, other if down else row, start + shift if down else start])
                _relax(
                    line + start,
                    cython.address(distances[other, start + shift]),
                    edge,
                    width - max(shift, -shift),
                )
            if along >= 0:
                edge = cython.address(lengths[along, row, 0])
                for x in range(1, width):
                    line[x] = lesser(line[x], line[x - 1] + edge[x - 1])
                for x in range(width - 1, 0, -1):
                    line[x - 1] = lesser(line[x - 1], line[x] + edge[x - 1])


def flood(
    open_pixels: cython.uchar[::1],
    steps: cython.const[cython.Py_ssize_t][::1],
    stack: cython.Py_ssize_t[::1],
    size: cython.Py_ssize_t,
) -> None:
    """Close every open pixel of a padded flat grid that `steps` lead to from the first `size` of `stack`."""
    d: cython.Py_ssize_t
    with cython.nogil:
        for d in range(size):
            open_pixels[stack[d]] = 0
        while size:
            size -= 1
            pixel: cython.Py_ssize_t = stack[size]
            for d in range(steps.shape[0]):
                if open_pixels[pixel + steps[d]]:
                    open_pixels[pixel + steps[d]] = 0
                    stack[size] = pixel + steps[d]
                    size += 1
