"""A small folder of pages to experiment on."""

import csv

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def pages(tmp_path):
    """Writes noisy/NAME.png and truth/NAME.png, and returns the clean page."""
    rng = np.random.default_rng(0)
    clean = np.indices((24, 32))[1] // 8 % 2 == 0

    def write(*names):
        for name in names:
            for folder, pixels in (("truth", clean), ("noisy", clean ^ (rng.random(clean.shape) < 0.1))):
                (tmp_path / folder).mkdir(exist_ok=True)
                Image.fromarray(pixels).save(tmp_path / folder / f"{name}.png")
        return clean

    return write


@pytest.fixture
def sweep(mrf, tmp_path):
    """Runs an experiment on those pages; keywords replace its keys. Gives the outcome and the table."""

    def run(*words, **keys):
        keys = {
            "command": "denoise",
            "inputs": "noisy/*.png",
            "truth": "truth/{stem}.png",
            "output": "runs",
        } | keys
        text = "".join(f"{key}: {value}\n" for key, value in keys.items() if value is not None)
        (tmp_path / "sweep.yaml").write_text(text, "utf-8")
        done, table = mrf("run", "sweep.yaml", "--jobs", 1, *words), tmp_path / "runs/results.csv"
        return done, list(csv.DictReader(table.read_text("utf-8").splitlines())) if table.exists() else None

    return run
