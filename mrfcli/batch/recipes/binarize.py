"""`binarize` on files."""

from typing import TYPE_CHECKING

import mrfcli
from mrfcli.batch.recipe import MASK, OBSERVED, Page, Recipe

if TYPE_CHECKING:
    from pathlib import Path

    from mrfcli.io import Document, Frame
    from mrfcli.tasks.result import Result


class Binarize(Recipe):
    name = "binarize"
    companions = (MASK, OBSERVED)
    bytes_per_sample = 64

    def prepare_frame(self, frame: Frame) -> Frame:
        """Return the page as it is displayed on white."""
        from mrfcli.io.color import convert_to_brightness, flatten_alpha

        return flatten_alpha(convert_to_brightness(frame))

    def solve(self, page: Page) -> Result:
        from mrfcli.io.imputation import impute_missing_bands

        return mrfcli.binarize(impute_missing_bands(page.frame), has_alpha=False, **page.keywords)

    def check_output(self, name: Path | str, document: Document) -> None:
        """Any format that keeps labels exact can hold one bit, whatever the scan's depth."""
        from mrfcli.io import check_output

        check_output(name, document, "labels")


RECIPE = Binarize()
