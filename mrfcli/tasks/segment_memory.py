"""The memory that `segment` holds for every pixel, whatever the size of its tiles."""

from mrfcli.solvers.tiles import compute_minimum_budget

# The seeds, the masks, the labels in their output type, and the temporary arrays of the class table.
_LABEL_BYTES = 6


def estimate_resident_bytes(input_bytes: float, channel_count: int) -> float:
    """Return the bytes per pixel held outside the field: the input, its float32 copy and label images."""
    return input_bytes + 4 * channel_count + _LABEL_BYTES


def estimate_minimum_bytes(
    input_bytes: float, channel_count: int, class_count: int, finds_objects: bool
) -> float:
    """Return the smallest budget per pixel. One channel, or marked objects, need no cost per pixel."""
    cost_bytes = 0 if finds_objects or channel_count == 1 else 4 * class_count
    return compute_minimum_budget(cost_bytes + 4, estimate_resident_bytes(input_bytes, channel_count))
