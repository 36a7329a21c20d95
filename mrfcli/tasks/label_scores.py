"""Pairs the values of a result with the classes of a truth, and computes error rate and Dice."""

from typing import Any

import numpy as np

from mrfcli.model.arrays import Array, Mask
from mrfcli.model.pixels import rim
from mrfcli.model.values import Values

MIN_DISPLAY_WHITE = 128  # evenly spaced values up to at least this are gray levels, not class numbers
_WHITES = (255, 65535)
_UNPAIRED = -1


def compute_label_scores(
    result: Values, truth: Values, valid_mask: Mask | None, *, pairing: str, is_masked: bool
) -> dict[str, Any]:
    """Return the scores, the pairing that was used, and any warnings.

    Args:
        pairing: `value` to pair equal values or a known recoding, `overlap` for the fewest errors, or
            `instances` to pair each object with the one that it overlaps most.
        is_masked: the caller excluded pixels, so class numbers may start at 1 in one image only.
    """
    class_count, class_names = len(truth.table), format_values(truth.table)
    result_index, truth_index = (
        each.index.ravel() if valid_mask is None else each.index[valid_mask] for each in (result, truth)
    )
    overlaps = _count_overlaps(result_index, truth_index, len(result.table), class_count)
    background = _find_background(truth, valid_mask)
    if pairing == "instances":
        mapping = _pair_instances(
            overlaps, len(result.table), _find_background(result, valid_mask), background
        )
        pairing = "overlap"
    elif pairing == "overlap":
        mapping = _pair_optimally(overlaps, len(result.table), class_count)
    else:
        pairing, mapping = _pair_by_value(result.table, truth.table, is_masked)

    rows, columns, counts = overlaps
    is_correct, is_paired = mapping[rows] == columns, mapping[rows] != _UNPAIRED
    correct = np.bincount(columns[is_correct], counts[is_correct], class_count)
    sizes = np.bincount(columns, counts, class_count)
    sizes += np.bincount(mapping[rows[is_paired]], counts[is_paired], class_count)
    dice = np.where(sizes > 0, 2 * correct / np.maximum(sizes, 1), 1.0)
    error_count = len(truth_index) - int(correct.sum())
    scores: dict[str, Any] = {
        "error_rate": error_count / len(truth_index),
        "dice": float(np.delete(dice, background).mean() if class_count > 1 else dice[0]),
        "dice_by_class": dict(zip(class_names, dice.tolist())),
        "background": class_names[background],
        "pairing": pairing,
        "pairs": {
            name: class_names[index]
            for name, index in zip(format_values(result.table), mapping.tolist())
            if index != _UNPAIRED and name != class_names[index]
        },
        "warnings": [],
    }
    if pairing != "overlap" and _count_errors_by_overlap(overlaps, len(result.table)) < error_count / 2:
        scores["warnings"].append(
            "another pairing of the values has under half the errors; if the result numbers its classes or "
            "objects in its own way, use --match or --kind instances"
        )
    return scores


def format_values(table: Array) -> list[str]:
    """Return each row of (K, C) values as text. A gray color is formatted as one number."""
    rows = table.astype(np.float64).tolist()
    return [",".join(f"{part:.12g}" for part in (row[:1] if len(set(row)) == 1 else row)) for row in rows]


def _count_overlaps(result_index: Array, truth_index: Array, value_count: int, class_count: int) -> Array:
    """Return (3, N): the row, column and count of each nonzero cell of the confusion matrix."""
    codes = result_index.astype(np.int64) * class_count + truth_index
    if value_count * class_count > len(codes):
        cells, counts = np.unique(codes, return_counts=True)
    else:
        counts = np.bincount(codes)
        cells, counts = np.flatnonzero(counts), counts[counts > 0]
    return np.stack([*np.divmod(cells, class_count), counts])


def _find_background(values: Values, valid_mask: Mask | None) -> int:
    """Return the index of the most frequent value on the image's border or, if none is valid, anywhere."""
    border = rim(values.index.shape, flat=2)
    if valid_mask is not None:
        border = border & valid_mask if (border & valid_mask).any() else valid_mask
    return int(np.bincount(values.index[border] if border.any() else values.index.ravel()).argmax())


def _pair_by_value(result_table: Array, truth_table: Array, is_masked: bool) -> tuple[str, Array]:
    """Return the name of the recoding between the two tables, and the truth's index for each result value."""
    names = format_values(result_table), format_values(truth_table)
    recoding = (
        None if set(names[0]) <= set(names[1]) else _find_recoding(result_table, truth_table, is_masked)
    )
    pairing, result_keys, truth_keys = recoding or ("value", *names)
    indices: dict[Any, int] = {key: index for index, key in enumerate(truth_keys)}
    return pairing, np.array([indices.get(key, _UNPAIRED) for key in result_keys])


def _find_recoding(
    result_table: Array, truth_table: Array, is_masked: bool
) -> tuple[str, list[float], list[float]] | None:
    """Return the name of a known recoding, and the class numbers of the values in each table."""
    result_coding, result_classes = _decode_classes(result_table)
    truth_coding, truth_classes = _decode_classes(truth_table)
    if is_masked and (shift := _find_shift(result_classes, truth_classes)):
        return "shift", [number + shift for number in result_classes], truth_classes
    codings = {result_coding, truth_coding}
    if "color rank" in codings:
        is_recoded = len(codings) == 2 and result_classes == truth_classes
        return ("color rank", result_classes, truth_classes) if is_recoded else None
    # Class numbers may lack a class of the other image, but gray levels are only decodable if complete.
    is_recoded = "gray levels" in codings and (
        {*result_classes, *truth_classes} <= {0, 1}
        or result_classes == truth_classes
        or (result_coding == "value" and set(result_classes) <= set(truth_classes))
    )
    return ("gray levels", result_classes, truth_classes) if is_recoded else None


def _decode_classes(table: Array) -> tuple[str, list[float]]:
    """Return how (K, C) sorted values encode class numbers, and the number of each."""
    if np.any(table != table[:, :1]):
        return "color rank", list(range(len(table)))
    values = table[:, 0].astype(np.float64)
    if values[-1] in _WHITES and set(values.tolist()) <= {0, values[-1]}:
        return "gray levels", (values > 0).astype(float).tolist()
    is_even = np.allclose(values, np.linspace(0, values[-1], len(values)), rtol=0, atol=1)
    if len(values) > 2 and is_even and values[-1] >= max(MIN_DISPLAY_WHITE, 2 * len(values)):
        return "gray levels", list(range(len(values)))
    return "value", values.tolist()


def _find_shift(result_classes: list[float], truth_classes: list[float]) -> int:
    """Return -1 if the result numbers classes from 1 and the truth from 0, 1 for the reverse, else 0."""
    for shift, one_based, zero_based in (
        (-1, result_classes, truth_classes),
        (1, truth_classes, result_classes),
    ):
        if min(one_based) >= 1 and min(zero_based) == 0 and max(one_based) == max(zero_based) + 1:
            return shift
    return 0


def _pair_instances(
    overlaps: Array, value_count: int, result_background: int, truth_background: int
) -> Array:
    """Pair the backgrounds, and then the objects one to one in order of decreasing overlap."""
    mapping, paired = np.full(value_count, _UNPAIRED), set()
    rows, columns, counts = overlaps
    # Without a common background, as in a tessellation, the most frequent border values are mere objects.
    shared = counts[(rows == result_background) & (columns == truth_background)].sum()
    if 2 * shared > counts[columns == truth_background].sum():
        mapping[result_background], paired = truth_background, {truth_background}
    for row, column in overlaps[:2, np.argsort(-counts, kind="stable")].T.tolist():
        if mapping[row] == _UNPAIRED and column not in paired:
            mapping[row] = column
            paired.add(column)
    return mapping


def _count_errors_by_overlap(overlaps: Array, value_count: int) -> int:
    """Return the errors of a greedy one-to-one pairing, an upper bound on those of the optimal one."""
    rows, columns, counts = overlaps
    largest = counts.argmax()
    mapping = _pair_instances(overlaps, value_count, rows[largest], columns[largest])
    return int(counts[mapping[rows] != columns].sum())


def _pair_optimally(overlaps: Array, value_count: int, class_count: int) -> Array:
    """Return the one-to-one pairing with the most overlap, by the Hungarian method."""
    size = max(value_count, class_count)
    costs = np.zeros((value_count, size))
    costs[overlaps[0], overlaps[1]] = -overlaps[2]
    potentials, assigned_rows = np.zeros(size), np.full(size, -1)
    for row in range(value_count):
        # Dijkstra's algorithm finds the shortest augmenting path to an unassigned column.
        distances, predecessors, visited = costs[row] - potentials, np.full(size, -1), np.zeros(size, bool)
        while assigned_rows[column := int(np.where(visited, np.inf, distances).argmin())] >= 0:
            visited[column], reduced_costs = True, costs[assigned_rows[column]] - potentials
            candidates = distances[column] + reduced_costs - reduced_costs[column]
            is_shorter = ~visited & (candidates < distances)
            distances[is_shorter], predecessors[is_shorter] = candidates[is_shorter], column
        potentials[visited] += distances[visited] - distances[column]
        while predecessors[column] >= 0:
            assigned_rows[column], column = assigned_rows[predecessors[column]], int(predecessors[column])
        assigned_rows[column] = row
    mapping = np.full(value_count, _UNPAIRED)
    columns = np.flatnonzero(assigned_rows[:class_count] >= 0)
    mapping[assigned_rows[columns]] = columns
    return mapping
