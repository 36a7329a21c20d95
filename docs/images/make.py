"""Makes before_after.png again from the sample images."""

from pathlib import Path

import numpy as np
from PIL import Image

import mrfcli

FOLDER = Path(__file__).parent
NOISY = FOLDER.parent.parent / "sample_images/noisy"
HEIGHT, GAP = 240, 8


def main() -> None:
    # The night sky's own noise lies in the darkest tones, so it is shown three times as bright.
    sky = np.array(Image.open(NOISY.parent / "real/hubble.png"))
    before, after = (np.minimum(3 * image.astype(int), 255) for image in (sky, mrfcli.denoise(sky).image))
    columns = [
        np.pad(
            np.vstack([before, np.full((GAP, sky.shape[1], 3), 255), after]),
            ((0, 0), (0, GAP), (0, 0)),
            constant_values=255,
        )
    ]
    for name, width in (("page", 300), ("labels", 200), ("photo", 240)):
        noisy = np.array(Image.open(NOISY / f"{name}.png").convert("L"))
        before, after = (image[:HEIGHT, :width] for image in (noisy, mrfcli.denoise(noisy).image))
        column = np.vstack([before, np.full((GAP, width), 255, np.uint8), after])
        columns.append(np.dstack([np.pad(column, ((0, 0), (0, GAP)), constant_values=255)] * 3))
    Image.fromarray(np.hstack(columns)[:, :-GAP].astype(np.uint8)).save(
        FOLDER / "before_after.png", optimize=True
    )


if __name__ == "__main__":
    main()
