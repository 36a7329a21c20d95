"""`segment` on files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import mrfcli
from mrfcli.batch.recipe import FITTED_SPEC, MASK, OBSERVED, PROBABILITIES, Companion, Extra, Page, Recipe
from mrfcli.errors import UsageError

if TYPE_CHECKING:
    from pathlib import Path

    from mrfcli.io import Document, Frame
    from mrfcli.tasks.result import Result


def _read_maps(path: Path, like: Document) -> list[Frame]:
    """One probability map, or several as the channels or the volumes of one file."""
    import numpy as np
    from msgspec.structs import replace

    from mrfcli import io
    from mrfcli.io.companions import check_same_grid
    from mrfcli.io.scores import merge_alpha_class
    from mrfcli.io.validity import replace_invalid_with_nan

    maps = io.open_image(path)
    if len(like.frames) > 1 or len(maps.frames) == 1 or maps.header.shape != like.header.shape:
        return list(map(merge_alpha_class, io.read_aligned(path, like)))
    check_same_grid(maps, replace(like, frames=maps.frames))
    return [io.Frame(np.stack(list(map(replace_invalid_with_nan, maps.frames)), axis=-1), channel_axis=-1)]


class Segment(Recipe):
    name = "segment"
    content = "labels"
    companions = (
        Companion("seeds", "labels", "Strokes or points, a value or colour for each class; 0 is unmarked."),
        Companion("with", "image", "A further image on the same grid, used as channels. Repeatable.", True),
        Companion(
            "prior", _read_maps, "An atlas's probability maps, in the classes' order. Repeatable.", True
        ),
        Companion("structure", _read_maps, "An atlas's probability maps of structures. Repeatable.", True),
        MASK,
        OBSERVED,
    )
    extras = (
        PROBABILITIES,
        Extra("uncertainty", "share", "Write how unsure each pixel is, from 0 to 1 (to 255 in a PNG)."),
        Extra("overlay", "view", "Write a picture of the image with its classes outlined."),
        Extra("table", "table", "Write each class's pixels, area or volume, mean and spread as CSV."),
        Extra("fractions", "map", "Write the part of each class in each pixel (partial volumes)."),
        Extra("bias", "map", "Write the bias field."),
        Extra("corrected", "map", "Write the image divided by the bias field."),
        Extra("structure_labels", "labels", "Write the structures, numbered from 1."),
        FITTED_SPEC,
    )

    def solve(self, page: Page) -> Result:
        from mrfcli.io.imputation import impute_missing_bands
        from mrfcli.tasks.segment import make_empty_result, segment_spec

        keywords, box = dict(page.keywords), page.job.options.get("box")
        if box and page.document.format == "NIfTI":  # its first axis is x
            box = [*box[: len(box) // 2][::-1], *box[len(box) // 2 :][::-1]]
        spec = segment_spec(page.job.request, marked=bool(box) or "seeds" in keywords)
        _check_extras(page, spec.unary)
        if _is_skipped(page):
            return make_empty_result(page.frame.shape, spec)
        result = mrfcli.segment(
            impute_missing_bands(page.frame),
            has_alpha=False,
            others=keywords.pop("with", ()),
            priors=keywords.pop("prior", None),
            structures=keywords.pop("structure", None),
            box=box,
            probabilities=any(map(page.wants, ("probabilities", "uncertainty", "fractions"))),
            **keywords,
        )
        result.details["units"] = _units(page)
        return result

    def extra(self, name: str, page: Page, result: Result) -> Any:
        from mrfcli.tasks.result import NO_DATA

        if name == "overlay":
            from mrfcli.io.overlay import overlay
            from mrfcli.io.validity import replace_invalid_with_nan

            return overlay(replace_invalid_with_nan(page.frame), result.image, page.keywords["spacing"])
        if result.stop == NO_DATA:
            return _get_empty_extra(name, page, result)
        if name == "table":
            units = {"units": result.details["units"]}
            if "structures" not in result.details:
                return [row | units for row in result.details["classes"]]
            kinds = (("tissue", "classes"), ("structure", "structures"))
            return [{"kind": kind} | row | units for kind, key in kinds for row in result.details[key]]
        return result.maps["structures"] if name == "structure_labels" else super().extra(name, page, result)


def _is_skipped(page: Page) -> bool:
    """Return whether the frame has nothing to fit. An empty mask for a whole file is left to be an error."""
    from mrfcli.io import get_valid_pixels

    if len(page.document.frames) > 1:
        return page.is_empty()
    valid_mask = get_valid_pixels(page.frame)
    return valid_mask is not None and not valid_mask.any()


def _get_empty_extra(name: str, page: Page, result: Result) -> Any:
    """Return an extra of a frame that was not solved. A scalar takes the channels of the other frames."""
    import numpy as np

    class_count = page.job.request.given("labels")
    if name in (PROBABILITIES.name, "fractions") and isinstance(class_count, int):
        return np.zeros((*page.frame.shape, class_count), np.float32)
    return {"table": [], "bias": 1, FITTED_SPEC.name: result.spec}.get(name, 0)


def _check_extras(page: Page, term: Any) -> None:
    """Refuse, before any fitting, an output that this spec would not produce."""
    bias = "a bias field; use --config brain or --set unary.bias=3"
    for name, is_made, need in (
        ("bias", term.bias, bias),
        ("corrected", term.bias, bias),
        ("fractions", term.partial_volume, "--config brain or --set unary.partial_volume=true"),
        ("structure_labels", "structure" in page.keywords, "--structure"),
    ):
        if page.wants(name) and not is_made:
            raise UsageError(f"--{name.replace('_', '-')} needs {need}")


def _units(page: Page) -> str:
    """Of the table's area or volume."""
    if not page.keywords["spacing"]:
        return "pixels"
    unit = None if page.job.options.get("spacing") else page.frame.units
    return f"{unit or 'spacing'}^{len(page.frame.shape)}"


RECIPE = Segment()
