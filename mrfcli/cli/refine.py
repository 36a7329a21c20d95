"""`mrf refine`."""

from typing import Any

import click

from mrfcli.batch.recipes.refine import RECIPE
from mrfcli.cli import options
from mrfcli.cli.image_command import image_command


def _class_axis(text: str) -> int | str:
    try:
        return text.lower() if text.lower() in ("auto", "none") else int(text)
    except ValueError:
        raise click.BadParameter(f"'{text}' is not an axis such as 0 or -1, auto or none") from None


@image_command(
    RECIPE,
    "mrf refine softmax.npy --guide photo.jpg -o labels.png",
    "mrf refine logits.npy --values logits --class-axis 0 --probabilities refined.npy",
    "mrf refine costs.npy --values costs --alpha 1.5 --method trws",
)
@options.spec_flag(
    "--values",
    key="scores.values",
    metavar="KIND",
    help="What the scores are: probabilities, logits or costs.  [default: probabilities]",
)
@click.option(
    "--class-axis",
    "--channel-axis",
    "class_axis",
    type=_class_axis,
    default="auto",
    show_default=False,
    metavar="AXIS",
    help="Where the classes are, such as 0 or -1; none for one channel.  [default: the one axis that fits]",
)
def refine(class_axis: int | str) -> dict[str, Any]:
    """Turn any classifier's per-pixel scores into clean labels.

    Each INPUT holds a score for each class at each pixel, in 2-D or 3-D: .npy, .npz, TIFF or NIfTI. A single
    channel, such as a grey image, scores class 1 of two. Alpha is estimated unless given.
    """
    return {"class_axis": class_axis}
