"""Detects dotted lines, which can be too small a part of a page to appear in a sample or an error count."""

import numpy as np

from mrfcli.model.arrays import Array, Mask

# Flips at a rate of 0.085 make 5 dots within 128 pixels of one row with a probability below 1e-12.
_MIN_LINE_DOTS, _MAX_LINE_SPAN = 5, 128
_STRIP_ROWS = 256


def has_dotted_line(labels: Array, valid_mask: Mask | None) -> bool:
    """Return whether a row or a column of a 2-D label image has a run of isolated 2 x 2 dots."""
    if labels.ndim != 2:
        return False
    starts = range(0, len(labels), _STRIP_ROWS)
    dots = np.concatenate(
        [_find_dots(labels[start : start + _STRIP_ROWS + 3]) + (start, 0) for start in starts]
    )
    rows, columns = (dots if valid_mask is None else dots[valid_mask[*dots.T]]).T
    stride = max(labels.shape) + _MAX_LINE_SPAN  # separates the positions of different lines
    for positions in (rows * stride + columns, np.sort(columns * stride + rows)):
        spans = positions[_MIN_LINE_DOTS - 1 :] - positions[: 1 - _MIN_LINE_DOTS]
        if (spans <= _MAX_LINE_SPAN).any():
            return True
    return False


def _find_dots(labels: Array) -> Array:
    """Return the (N, 2) top left corners, in raster order, of the 2 x 2 dots that touch no image border."""
    is_edge = labels[1:-1, 1:] != labels[1:-1, :-1]
    is_pair = is_edge[:, :-2] & ~is_edge[:, 1:-1] & is_edge[:, 2:]
    is_candidate = is_pair[:-1] & is_pair[1:]
    rows, columns = np.add(np.divmod(np.flatnonzero(is_candidate), max(is_candidate.shape[1], 1)), 1)
    dot_labels = labels[rows, columns]
    touching_count = sum(labels[rows + y, columns + x] == dot_labels for y in (-1, 2) for x in (0, 1))
    is_dot = (labels[rows + 1, columns] == dot_labels) & (touching_count <= 1)
    return np.stack([rows[is_dot], columns[is_dot]], axis=1)
