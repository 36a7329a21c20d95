"""`refine` on files."""

from typing import TYPE_CHECKING

import mrfcli
from mrfcli.batch.recipe import FITTED_SPEC, KEEP, MASK, OBSERVED, PROBABILITIES, Companion, Page, Recipe

if TYPE_CHECKING:
    from mrfcli.batch.job import Job
    from mrfcli.io import Document
    from mrfcli.tasks.result import Result

GUIDE = Companion("guide", "image", "An image whose edges the boundaries should follow.")


class Refine(Recipe):
    name = "refine"
    content = "labels"
    companions = (GUIDE, MASK, OBSERVED, KEEP)
    extras = (PROBABILITIES, FITTED_SPEC)

    def open(self, job: Job) -> Document:
        """One frame, with the classes as its channels."""
        from msgspec.structs import replace

        from mrfcli.batch.memory import check_score_budget
        from mrfcli.errors import InputError
        from mrfcli.io import open_image, read_scores
        from mrfcli.io.document import header_of
        from mrfcli.tasks.class_axis import arrange_scores
        from mrfcli.tasks.refine import refine_spec

        section = refine_spec(job.request).scores
        assert section
        source = open_image(job.input)
        check_score_budget(job, source.header)
        scores, axis = read_scores(source), job.options.get("class_axis", "auto")
        like = None
        if axis == "auto":
            others = [path for paths in job.companions.values() for path in paths]
            if _is_grey_in_colour(source):
                scores, axis = scores._replace(array=scores.array[..., :1]), -1
            elif scores.class_axis is not None:
                axis = scores.class_axis
            elif scores.array.ndim == 3 and job.options.get("volume"):
                axis = "none"
            elif others:
                like = open_image(others[0], volume=True).header.shape
            elif source.format != "NumPy" and len(source.header.shape) == 3:
                like = source.header.shape  # the file calls it a volume
        try:
            arranged, axes = arrange_scores(scores.array, axis, section.values, like)
        except InputError as error:
            raise InputError(f"{job.name}: {error}") from None
        document = scores.grid(arranged.shape[:-1])
        frame = replace(document.frames[0], pixels=arranged, channel_axis=-1)
        return replace(document, header=header_of(frame), frames=[frame], axes=axes)

    def solve(self, page: Page) -> Result:
        keywords = {name: value for name, value in page.keywords.items() if name != "channel_axis"}
        return mrfcli.refine(
            page.frame.pixels, class_axis=-1, probabilities=page.wants("probabilities"), **keywords
        )


def _is_grey_in_colour(document: Document) -> bool:
    """Whether a picture has three equal channels, as a grey map does once an editor has saved it."""
    frame = document.frames[0]
    if document.format in ("NumPy", "NIfTI") or frame.channels != 3 or frame.pixels.dtype.kind != "u":
        return False
    return len(document.frames) == 1 and bool((frame.pixels == frame.pixels[..., :1]).all())


RECIPE = Refine()
