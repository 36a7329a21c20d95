"""Makes segment.png, brain.png and objects.png again from the sample images."""

import nibabel
import numpy as np
from make_cuts import SAMPLES, save_row
from PIL import Image

import mrfcli
from mrfcli.io.overlay import overlay


def main() -> None:
    cells, jug, strokes = (
        np.array(Image.open(SAMPLES / "segment" / name)) for name in ("cells.png", "jug.jpg", "strokes.png")
    )
    labelings = [mrfcli.segment(cells, 2, config=preset).image for preset in ("kmeans", "segment")]
    save_row("segment.png", *(overlay(cells, labels) for labels in (0 * cells, *labelings)))

    drawn, boxed = jug.copy(), jug.copy()
    drawn[strokes == 1], drawn[strokes == 2] = (255, 255, 255), (255, 0, 80)
    boxed[[38, 211], 35:182] = boxed[38:212, [35, 181]] = 255
    cuts = (
        mrfcli.segment(jug, channel_axis=-1, **marks).image
        for marks in ({"seeds": strokes}, {"box": (35, 38, 182, 212)})
    )
    save_row(
        "objects.png",
        drawn,
        *(np.where(cut[..., None] == 1, jug, back // 3) for cut, back in zip(cuts, (jug, boxed))),
    )

    t1, atlas = (np.asarray(nibabel.load(SAMPLES / f"segment/{n}.nii.gz").dataobj) for n in ("t1", "nuclei"))
    apart = mrfcli.segment(t1, config="brain")
    together = mrfcli.segment(t1, config="brain", structures=atlas, settings={"atlas.tissues": 2})
    planes = (1.5 * t1, 500 * (apart.maps["bias"] - 0.75) * (t1 > 0), 85 * apart.image, 85 * together.image)
    save_row(
        "brain.png",
        *(plane[:, :, 32].T.clip(0, 255).astype(np.uint8).repeat(4, 0).repeat(4, 1) for plane in planes),
    )


if __name__ == "__main__":
    main()
