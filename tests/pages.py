"""Small noisy pictures on disk, for tests of the command line."""

from pathlib import Path

import numpy as np
from PIL import Image

CLEAN = np.indices((40, 50))[0] >= 20


def noisy(seed=0, clean=CLEAN):
    return clean ^ (np.random.default_rng(seed).random(clean.shape) < 0.1)


def save(name, pixels=None):
    """Write an image, by default a noisy page that depends on the name."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noisy(list(path.as_posix().encode())) if pixels is None else pixels).save(path)
    return path


def load(name):
    with Image.open(name) as image:
        return np.array(image)


def files_in(folder="."):
    """The relative name and bytes of every file below a folder, hidden ones too, except checksum sidecars."""
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".crc")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def images_in(folder="."):
    return {name: data for name, data in files_in(folder).items() if name.endswith(".png")}
