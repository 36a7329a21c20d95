"""Makes binarize.png and refine.png again from the sample images."""

from pathlib import Path

import numpy as np
from PIL import Image

import mrfcli

FOLDER = Path(__file__).parent
SAMPLES = FOLDER.parent.parent / "sample_images"


def save_row(name: str, *panels: np.ndarray) -> None:
    framed = [
        np.pad(Image.fromarray(panel).convert("RGB"), ((0, 0), (0, 8), (0, 0)), constant_values=200)
        for panel in panels
    ]
    Image.fromarray(np.hstack(framed)[:, :-8]).quantize(64).save(FOLDER / name, optimize=True)


def main() -> None:
    letter, scores, jug = (
        np.array(Image.open(SAMPLES / name))
        for name in ("binarize/letter.jpg", "refine/jug_scores.png", "segment/jug.jpg")
    )
    save_row("binarize.png", letter, mrfcli.binarize(letter).image)
    save_row(
        "refine.png", jug, scores, *(mrfcli.refine(scores, guide=guide).image > 0 for guide in (None, jug))
    )


if __name__ == "__main__":
    main()
