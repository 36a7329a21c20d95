"""`mrf binarize`."""

from mrfcli.batch.recipes.binarize import RECIPE
from mrfcli.cli.image_command import image_command


@image_command(
    RECIPE,
    "mrf binarize letter.jpg",
    "mrf binarize scans/ --recursive -o pages/ --format tif --resume",
    "mrf binarize pencil.png --set page.strong=0.35",
)
def binarize() -> None:
    """Turn grey or colour scans into black ink on white, at one bit a pixel.

    Stains, shadows and bleed-through are dropped. The width of the strokes, the grain and the strength of the
    ink are measured on each page.
    """
