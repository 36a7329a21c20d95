"""Finds the few values or colours that an image is made of, without ever sorting or widening all of it."""

import numpy as np
from msgspec import Struct

from mrfcli.model.arrays import Array, Mask, label_dtype

_PIECE = 1 << 18


class Values(Struct, frozen=True):
    """An image as (K, C) sorted values and, for each pixel, the (*shape) index of its own."""

    table: Array
    index: Array

    def image(self, index: Array) -> Array:
        """(*shape, C): the pixels that other indices stand for."""
        if self.table.tolist() == [[0], [1]] and self.table.itemsize == index.itemsize:
            return index.view(self.table.dtype)[..., None]
        rows = np.empty((index.size, self.table.shape[1]), self.table.dtype)
        for first in range(0, index.size, _PIECE):
            piece = slice(first, first + _PIECE)
            np.take(self.table, index.reshape(-1)[piece], axis=0, out=rows[piece], mode="clip")
        return rows.reshape(*index.shape, -1)


def few_values(pixels: Array, most: int, where: Mask | None = None) -> Values | None:
    """The values of (*shape, C) pixels, or of those marked; None if there are more than `most`.

    Pixels that are not marked get some valid index.
    """
    shape, rows = pixels.shape[:-1], pixels.reshape(-1, pixels.shape[-1])
    if pixels.dtype == bool and pixels.shape[-1] == 1:
        return Values(np.array([[False], [True]]), (rows.view(np.uint8) != 0).view(np.uint8).reshape(shape))
    counted = None if where is None else where.reshape(-1)
    glance = slice(None, None, len(rows) // (16 * most) | 1)
    table = _distinct(rows[glance] if counted is None else rows[glance][counted[glance]])
    while len(table) <= most:
        index, missed = _look_up(rows, counted, table)
        if not len(missed):
            return Values(table.astype(pixels.dtype), index.reshape(shape))
        table = _distinct(np.concatenate([table, missed]))
    return None


def nearest_values(pixels: Array, table: Array) -> Values:
    """(*shape, C) pixels as the nearest of the (K, C) values in `table`."""
    rows = pixels.reshape(-1, pixels.shape[-1])
    index = np.zeros(len(rows), label_dtype(len(table)))
    precision = np.promote_types(pixels.dtype, np.float32)
    for first in range(0, len(rows), _PIECE):
        channels, chosen = (
            rows[first : first + _PIECE].T.astype(precision, order="C"),
            index[first : first + _PIECE],
        )
        least = np.full(len(chosen), np.inf, precision)
        for place, value in enumerate(table.astype(precision)):
            distance = np.square(channels - value[:, None]).sum(axis=0)
            np.maximum(chosen, (distance < least) * chosen.dtype.type(place), out=chosen)
            np.minimum(least, distance, out=least)
    return Values(table, index.reshape(pixels.shape[:-1]))


def _distinct(rows: Array) -> Array:
    if rows.shape[1] > 1:
        return np.unique(rows, axis=0)
    ordered = np.sort(rows, axis=0)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:, 0] != ordered[:-1, 0]]])


def _keys(rows: Array) -> Array:
    """One sortable item for each row, equal where the rows are."""
    if rows.shape[1] == 1:
        return rows[:, 0]
    if rows.dtype.kind in "bu" and rows.shape[1] * rows.itemsize <= 8:
        keys: Array = np.zeros(len(rows), np.uint32 if rows.shape[1] * rows.itemsize <= 4 else np.uint64)
        for column in rows.T:
            keys <<= 8 * rows.itemsize
            keys |= column
        return keys
    return np.ascontiguousarray(rows + 0).view(f"V{rows.shape[1] * (rows[:0] + 0).itemsize}")[:, 0]


def _look_up(rows: Array, counted: Mask | None, table: Array) -> tuple[Array, Array]:
    """Each row's place in `table`, and some of the counted rows that are not in it."""
    index = np.zeros(len(rows), label_dtype(len(table)))
    if not len(table):
        return index, rows[:0] if counted is None else rows[counted][:_PIECE]
    known, missed = _keys(table), rows[:0]
    order = np.argsort(known)
    for first in range(0, len(rows), _PIECE):
        piece = slice(first, first + _PIECE)
        keys = _keys(rows[piece])
        if len(known) <= 16:
            unknown = keys != known[0]
            for place in range(1, len(known)):
                matches = keys == known[place]
                index[piece] += matches.view(np.uint8) * np.uint8(place)
                unknown ^= matches
        else:
            index[piece] = order[np.searchsorted(known[order], keys).clip(max=len(known) - 1)]
            unknown = known[index[piece]] != keys
        if counted is not None:
            unknown &= counted[piece]
        if unknown.any():
            missed = _distinct(np.concatenate([missed, rows[piece][unknown]]))
            if len(missed) > 1024:
                break
    return index, missed
