"""A counter-based generator: a draw depends on its key and counter alone, not on which thread makes it."""

import cython


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def random_bits(key: cython.ulonglong, counter: cython.uint) -> cython.uint:
    """32 random bits: two keyed multiply-xorshift rounds, with the constants of Wellons's `lowbias32`."""
    bits: cython.uint = counter + cython.cast(cython.uint, key)
    bits = (bits ^ (bits >> 16)) * cython.cast(cython.uint, 0x7FEB352D)
    bits = (bits ^ (bits >> 15) ^ cython.cast(cython.uint, key >> 32)) * cython.cast(cython.uint, 0x846CA68B)
    return bits ^ (bits >> 16)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def random_unit(key: cython.ulonglong, counter: cython.uint) -> cython.float:
    """Uniform on [0, 1). Draw a fresh 64-bit key for each sweep."""
    numerator: cython.float = cython.cast(cython.int, random_bits(key, counter) >> 8)
    return numerator / cython.cast(cython.float, 1 << 24)
