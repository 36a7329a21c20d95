"""`mrf segment`."""

import math
from typing import Any

import click

from mrfcli.batch.recipes.segment import RECIPE
from mrfcli.cli.image_command import image_command
from mrfcli.cli.options import spec_flag


def _corners(text: str) -> list[float]:
    numbers = list(map(float, text.replace(",", " ").split()))
    if len(numbers) not in (4, 6) or not all(map(math.isfinite, numbers)):
        raise click.BadParameter(f"'{text}' is not two corners, such as 40,30,200,180")
    return numbers


def _labels(text: str) -> int | list[int]:
    labels = list(map(int, text.strip("[]").replace(",", " ").split()))
    return labels[0] if len(labels) == 1 else labels


@image_command(
    RECIPE,
    "mrf segment cells.tif -k 2 --overlay look.png --table classes.csv",
    "mrf segment t1.nii.gz --config brain --fractions fractions.nii.gz",
    "mrf segment photo.jpg --seeds strokes.png",
    "mrf segment photo.jpg --box 40,30,200,180",
)
@spec_flag("-k", "--classes", key="labels", metavar="K", help="The number of classes.  [default: auto]")
@click.option(
    "--box",
    type=_corners,
    metavar="X1,Y1,X2,Y2",
    help="Cut out the object in this box, in pixels from the top left; six numbers in a volume.",
)
@spec_flag(
    "--structure-tissues",
    key="atlas.tissues",
    type=_labels,
    metavar="LABELS",
    help="The label of each structure's tissue, such as 2,2,1; or one label for them all.",
)
def segment(box: list[float] | None) -> dict[str, Any]:
    """Label the classes in images and volumes, or cut out marked objects.

    Classes are fitted to each INPUT, and run 0..K-1 from dark to bright; under a mask, 0 is outside and they
    run 1..K. With --seeds they keep the seeds' values. Alpha is estimated unless given.
    """
    return {"box": box} if box else {}
