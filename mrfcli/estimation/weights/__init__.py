"""The learned parameters that training/photo exports."""

from pathlib import Path

import numpy as np

from mrfcli.model.arrays import Array

# A model has filters for each mode, and is told which of its 8 input channels are in use.
MODE_INPUTS = {"gray": 0, "color": 1, "stack": 4}


def load_weights(name: str) -> dict[str, Array]:
    with np.load(Path(__file__).with_name(f"{name}.npz")) as stored:
        return {key: array.astype(np.float32) for key, array in stored.items()}


def make_mode_flags(mode: str, channel_count: int) -> Array:
    flags = np.zeros(8, np.float32)
    flags[MODE_INPUTS[mode] : MODE_INPUTS[mode] + channel_count] = 1
    return flags
