"""Filters for the a-trous frequency bands in which a noise spectrum is given."""

import cython


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _mirror_index(index: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
    index = (-1 - index if index < 0 else index) % (2 * size)
    return 2 * size - 1 - index if index >= size else index


def apply_stencil(
    source: cython.const[cython.float][:, ::1],
    dilation: cython.Py_ssize_t,
    stencil: list[float],
    target: cython.float[:, ::1],
) -> None:
    """Add a symmetric 3 x 3 filter of `source`, with mirrored borders, to `target`.

    `stencil` holds the weights of the center, the horizontal neighbors, the vertical neighbors and the
    corners. Taps are `dilation` pixels apart.
    """
    weights = cython.declare(cython.float[4], stencil)
    y: cython.Py_ssize_t
    x: cython.Py_ssize_t
    height: cython.Py_ssize_t = source.shape[0]
    width: cython.Py_ssize_t = source.shape[1]
    with cython.nogil:
        for y in range(height):
            row, sums = cython.address(source[y, 0]), cython.address(target[y, 0])
            above = cython.address(source[_mirror_index(y - dilation, height), 0])
            below = cython.address(source[_mirror_index(y + dilation, height), 0])
            for x in range(dilation, width - dilation):
                sums[x] += _sum_taps(above, row, below, x - dilation, x, x + dilation, weights)
            x = 0
            while x < width:
                left: cython.Py_ssize_t = _mirror_index(x - dilation, width)
                right: cython.Py_ssize_t = _mirror_index(x + dilation, width)
                sums[x] += _sum_taps(above, row, below, left, x, right, weights)
                x = max(width - dilation, dilation) if x + 1 == dilation else x + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _sum_taps(
    above: cython.p_const_float,
    row: cython.p_const_float,
    below: cython.p_const_float,
    left: cython.Py_ssize_t,
    x: cython.Py_ssize_t,
    right: cython.Py_ssize_t,
    weights: cython.p_const_float,
) -> cython.float:
    corners: cython.float = (above[left] + above[right]) + (below[left] + below[right])
    sides: cython.float = weights[1] * (row[left] + row[right]) + weights[2] * (above[x] + below[x])
    return weights[0] * row[x] + weights[3] * corners + sides
