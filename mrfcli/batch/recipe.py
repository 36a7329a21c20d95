"""How an image command is declared. `--help` reads recipes, so they import nothing heavy until they run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple

from mrfcli.batch.recipes import TAGS
from mrfcli.errors import UsageError, suggest

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mrfcli.batch.job import Job
    from mrfcli.io import Content, Document, Frame, Header
    from mrfcli.model.arrays import Array
    from mrfcli.tasks.result import Result


class Companion(NamedTuple):
    """A file on the input's grid. It becomes the option `--name`, and the task's keyword `name`.

    Attributes:
        kind: `mask` is read as bool, `labels` as whole numbers whose palette a label output keeps, and
            `image` as it is, channels last. A function takes the path and the input, and gives a frame
            for each of the input's.
        multiple: the option can be repeated, and the task gets a list.
    """

    name: str
    kind: Literal["mask", "labels", "image"] | Callable[[Path, Document], Sequence[Frame]]
    help: str
    multiple: bool = False


class Extra(NamedTuple):
    """A further output, written when the option `--name` gives it a place.

    Attributes:
        kind: a `map` holds numbers on the input's grid, a `picture` is a bool or 8-bit image to look at,
            a `view` is an RGB picture of any size, a `table` is a list of rows for a CSV file, and a `spec`
            is written as YAML. A `share` is a map from 0 to 1, which a PNG holds as 0 to 255.
    """

    name: str
    kind: Literal["map", "share", "picture", "view", "labels", "table", "spec"]
    help: str

    @property
    def tag(self) -> str:
        """The word that its name gets in a folder."""
        return self.name.removeprefix("save_")


MASK = Companion("mask", "mask", "Process only where this image is nonzero.")
OBSERVED = Companion(
    "observed", "mask", "Where this image is zero there is no data, so fill those pixels in."
)
KEEP = Companion("keep", "mask", "Leave pixels as they are where this image is nonzero.")
PROBABILITIES = Extra("probabilities", "map", "Write each label's probability (.npy, TIFF or NIfTI).")
CHANGED = Extra("changed", "picture", "Write a map that is white where pixels changed.")
FITTED_SPEC = Extra("save_spec", "spec", "Write the spec with its fitted values, to give back as --config.")


class Page(NamedTuple):
    """One frame of an input, with all that is needed to solve it.

    Attributes:
        keywords: for the task: `config`, `spacing`, `channel_axis`, and the array of each companion given.
            `mask` excludes the pixels that the file declares invalid.
        companions: the frames that those arrays came from.
        has_no_data: some frame of the file declares invalid pixels, so label 0 is reserved for them.
    """

    frame: Frame
    keywords: dict[str, Any]
    companions: dict[str, list[Frame]]
    document: Document
    job: Job
    has_no_data: bool = False

    def wants(self, extra: str) -> bool:
        return extra in self.job.extras

    def is_empty(self) -> bool:
        """Return whether no pixel inside the mask has a finite sample."""
        import numpy as np

        return not (np.isfinite(self.frame.samples).any(axis=-1) & self.keywords.get("mask", True)).any()


class Recipe:
    """What sets one image command apart. A subclass gives `name` and `solve`; the rest has defaults.

    Attributes:
        content: whether the main output is an image in the input's own values, or labels.
        bytes_per_sample: the most memory that the task usually takes for each channel of each pixel. It
            decides only how many files are worked on at once.
    """

    name: str
    content: Content = "image"
    companions: tuple[Companion, ...] = ()
    extras: tuple[Extra, ...] = (FITTED_SPEC,)
    bytes_per_sample: float = 128

    @property
    def tag(self) -> str:
        return TAGS[self.name]

    def solve(self, page: Page) -> Result:
        raise NotImplementedError

    def bytes_per_pixel(self, header: Header) -> float:
        return header.channels * self.bytes_per_sample

    def open(self, job: Job) -> Document:
        """The input. Companions must lie on its grid, and outputs are written like it."""
        from mrfcli.io import open_input

        masks = [
            path
            for companion in self.companions
            if companion.kind in ("mask", "labels")
            for path in job.companions.get(companion.name, ())
        ]
        return open_input(
            job.input,
            volume=job.options.get("volume", False),
            channel_axis=job.options.get("channel_axis"),
            has_alpha=job.options.get("has_alpha"),
            spacing=job.options.get("spacing"),
            mask=next(iter(masks), None),
        )

    def prepare_frame(self, frame: Frame) -> Frame:
        """Return the frame as the task is to see it. Its validity becomes the task's mask."""
        return frame

    def extra(self, name: str, page: Page, result: Result) -> Any:
        """The array, rows or spec for one of `extras`."""
        if name == CHANGED.name:
            from mrfcli.io.palette import PaletteIndices

            before, after = page.frame.pixels, result.image
            if isinstance(after, PaletteIndices):
                return page.frame.indices != after
            changed = (before != after) & ((before == before) | (after == after))  # NaN may stay NaN
            return changed if page.frame.channel_axis is None else changed.any(axis=-1)
        own = {PROBABILITIES.name: result.probabilities, FITTED_SPEC.name: result.spec}
        return (result.details | result.maps | own)[name]

    def suffix(self, source: Path | Document) -> str:
        """The main output's format, where the user names none."""
        from mrfcli.io import output_suffix

        return output_suffix(source, self.content)

    def check_output(self, name: Path | str, document: Document) -> None:
        """Refuse, before solving, a format that cannot hold the main output."""
        from mrfcli.io import check_output

        check_output(name, document, self.content)

    def write(self, target: Path | BinaryIO, arrays: Iterable[Array], first: Page, suffix: str) -> None:
        """Write the main output, an array for each frame."""
        from mrfcli.io import write_image, write_labels

        if self.content == "image":
            write_image(target, arrays, first.document, suffix=suffix)
            return
        names = [each.name for each in self.companions if each.kind == "labels"]
        palettes = (frame.palette for name in names for frame in first.companions.get(name, ()))
        write_labels(
            target,
            arrays,
            first.document,
            palette=next(palettes, None),
            zero_is_no_data=first.has_no_data,
            suffix=suffix,
        )


def recipe_named(command: str) -> Recipe:
    if command not in TAGS:
        raise UsageError(f"'{command}' is not an image command; {suggest(command, TAGS)}")
    return import_module(f"mrfcli.batch.recipes.{command}").RECIPE
