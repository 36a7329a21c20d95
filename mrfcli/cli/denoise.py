"""`mrf denoise`."""

from mrfcli.batch.recipes.denoise import RECIPE
from mrfcli.cli.image_command import image_command


@image_command(
    RECIPE,
    "mrf denoise scan.png",
    "mrf denoise scan.png --alpha 1.5 -o clean.png --changed changes.png",
    "mrf denoise scans/ --recursive -o clean/ --resume",
)
def denoise() -> None:
    """Restore images in their own values and depth.

    Each INPUT is a file, a folder, a glob, or - for stdin. Its content picks the preset: binary, labels, grey
    or photo. The noise level and alpha are estimated unless given.
    """
