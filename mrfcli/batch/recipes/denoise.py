"""`denoise` on files."""

from typing import TYPE_CHECKING

from mrfcli.batch.recipe import CHANGED, FITTED_SPEC, KEEP, MASK, OBSERVED, PROBABILITIES, Page, Recipe

if TYPE_CHECKING:
    from mrfcli.io import Header
    from mrfcli.tasks.result import Result


class Denoise(Recipe):
    name = "denoise"
    companions = (MASK, OBSERVED, KEEP)
    extras = (PROBABILITIES, CHANGED, FITTED_SPEC)

    def solve(self, page: Page) -> Result:
        from mrfcli.batch.denoising import denoise_page

        return denoise_page(page)

    def bytes_per_pixel(self, header: Header) -> float:
        return 64 if header.dtype == bool else super().bytes_per_pixel(header)


RECIPE = Denoise()
