"""Converts a checkpoint of train.py to the half-precision weights that the package ships."""

import argparse
from pathlib import Path

import numpy as np
from train import MODELS, load_checkpoint

WEIGHTS_DIRECTORY = Path(__file__).resolve().parents[2] / "mrfcli/estimation/weights"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("checkpoint", type=Path)
    options = parser.parse_args()
    model = MODELS[options.model]()
    load_checkpoint(model, options.checkpoint)
    arrays = {name: array.astype(np.float16) for name, array in model.export_weights().items()}
    np.savez(WEIGHTS_DIRECTORY / f"{options.model}.npz", **arrays)


if __name__ == "__main__":
    main()
