"""The steps of Canny's (1986) edge detector, on 2-D float images whose border pixels repeat outwards."""

import cython
from cython.cimports.libc.math import fabsf, sqrtf

from mrfcli.kernels.inline.maths import greater, lesser, single


def blur(
    image: cython.const[cython.float][:, ::1],
    taps: cython.const[cython.float][::1],
    line: cython.float[::1],
    out: cython.float[:, ::1],
) -> None:
    """Convolve both axes with a symmetric filter, given from its centre on. `line` holds one padded row."""
    height: cython.Py_ssize_t = image.shape[0]
    width: cython.Py_ssize_t = image.shape[1]
    radius: cython.Py_ssize_t = taps.shape[0] - 1
    row: cython.p_float = cython.address(line[radius])
    y: cython.Py_ssize_t
    x: cython.Py_ssize_t
    k: cython.Py_ssize_t
    with cython.nogil:
        for y in range(height):
            target: cython.p_float = cython.address(out[y, 0])
            for x in range(width):
                row[x] = taps[0] * image[y, x]
            for k in range(1, radius + 1):
                above, below = (
                    cython.address(image[max(y - k, 0), 0]),
                    cython.address(image[min(y + k, height - 1), 0]),
                )
                _add_pair(above, below, taps[k], row, width)
            for k in range(1, radius + 1):
                row[-k], row[width - 1 + k] = row[0], row[width - 1]
            for x in range(width):
                target[x] = taps[0] * row[x]
            for k in range(1, radius + 1):
                _add_pair(row - k, row + k, taps[k], target, width)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_pair(
    a: cython.p_const_float,
    b: cython.p_const_float,
    weight: cython.float,
    out: cython.p_float,
    count: cython.Py_ssize_t,
) -> cython.void:
    i: cython.Py_ssize_t
    for i in range(count):
        out[i] += weight * (a[i] + b[i])


def ridges(
    padded: cython.const[cython.float][:, ::1], slopes: cython.float[:, ::1], out: cython.float[:, ::1]
) -> None:
    """The gradient's length where it is greatest along its own direction, and 0 elsewhere.

    `padded` has a border of two pixels, and `slopes`, which gets the length everywhere, a border of one.
    """
    stride: cython.Py_ssize_t = padded.shape[1]
    pitch: cython.Py_ssize_t = slopes.shape[1]
    y: cython.Py_ssize_t
    x: cython.Py_ssize_t
    across: cython.float
    down: cython.float
    with cython.nogil:
        for y in range(slopes.shape[0]):
            here, slope = cython.address(padded[y + 1, 1]), cython.address(slopes[y, 0])
            for x in range(pitch):
                across, down = here[x + 1] - here[x - 1], here[x + stride] - here[x - stride]
                slope[x] = single(0.5) * sqrtf(across * across + down * down)
        for y in range(out.shape[0]):
            here, slope = cython.address(padded[y + 2, 2]), cython.address(slopes[y + 1, 1])
            x = 0
            while x < out.shape[1]:
                count: cython.Py_ssize_t = min(256, out.shape[1] - x)
                _crests(here + x, stride, slope + x, pitch, cython.address(out[y, x]), count)
                x += count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _crests(
    here: cython.p_const_float,
    stride: cython.Py_ssize_t,
    slope: cython.p_const_float,
    pitch: cython.Py_ssize_t,
    out: cython.p_float,
    count: cython.Py_ssize_t,
) -> cython.void:
    """Either way, the gradient passes between a neighbour on an axis and one on a diagonal.

    Weighing all eight neighbours, mostly by zero, vectorises; so does a buffer that overlaps no input.
    """
    kept = cython.declare(cython.float[256])
    x: cython.Py_ssize_t
    for x in range(count):
        across: cython.float = here[x + 1] - here[x - 1]
        down: cython.float = here[x + stride] - here[x - stride]
        level: cython.float = greater(fabsf(across) - fabsf(down), 0)
        upright: cython.float = greater(fabsf(down) - fabsf(across), 0)
        slant: cython.float = lesser(fabsf(across), fabsf(down))
        falling: cython.float = slant if across * down > 0 else single(0)
        rising: cython.float = slant - falling
        own: cython.float = slope[x]
        ahead: cython.float = level * (slope[x + 1] - own) + upright * (slope[x + pitch] - own)
        ahead += falling * (slope[x + pitch + 1] - own)
        behind: cython.float = level * (slope[x - 1] - own) + upright * (slope[x - pitch] - own)
        behind += falling * (slope[x - pitch - 1] - own)
        above: cython.float = rising * (slope[x - pitch + 1] - own)
        below: cython.float = rising * (slope[x + pitch - 1] - own)
        ahead += above if level > 0 else below
        behind += below if level > 0 else above
        kept[x] = own if greater(ahead, behind) <= 0 else single(0)
    for x in range(count):
        out[x] = kept[x]


def spread_peaks(values: cython.uchar[:, ::1], members: cython.Py_ssize_t[::1]) -> None:
    """Give each 8-connected group of nonzero values, all below 128, its greatest.

    `members` has a place for each nonzero value.
    """
    height: cython.Py_ssize_t = values.shape[0]
    width: cython.Py_ssize_t = values.shape[1]
    flat: cython.p_uchar = cython.address(values[0, 0])
    start: cython.Py_ssize_t
    y: cython.Py_ssize_t
    x: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for start in range(height * width):
            if not 0 < flat[start] < 128:  # the top bit marks what has been reached
                continue
            peak: cython.uchar = flat[start]
            flat[start] = 128
            members[0] = start
            count: cython.Py_ssize_t = 1
            i = 0
            while i < count:
                row: cython.Py_ssize_t = members[i] // width
                column: cython.Py_ssize_t = members[i] - row * width
                for y in range(max(row - 1, 0), min(row + 2, height)):
                    for x in range(max(column - 1, 0), min(column + 2, width)):
                        if 0 < values[y, x] < 128:
                            peak = max(peak, values[y, x])
                            values[y, x] = 128
                            members[count] = y * width + x
                            count += 1
                i += 1
            for i in range(count):
                flat[members[i]] = 128 + peak
        for i in range(height * width):
            flat[i] &= 127
