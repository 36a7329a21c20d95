"""Tells apart the files that a folder or `*.png` sweeps up but that are not meant as inputs."""

import os
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from mrfcli.batch.conflicts import verify_output
from mrfcli.batch.job import Job
from mrfcli.batch.naming import get_file_id, is_folder, is_pattern
from mrfcli.batch.recipe import Recipe
from mrfcli.batch.recipes import TAGS
from mrfcli.batch.sources import Source
from mrfcli.io import split_name


class Bystander(NamedTuple):
    """Why a file is skipped, and whether this run may write over it."""

    reason: str
    replaceable: bool = False


def bystanders(
    jobs: Mapping[Source, Job], companions: Mapping[str, tuple[str, ...]], recipe: Recipe
) -> dict[Source, Bystander]:
    """The sources that are earlier outputs, or other inputs' companions. `companions` are as typed."""
    keys = {source: get_file_id(source.path) for source in jobs}
    sources = {key: source for source, key in keys.items()}
    tags = {*TAGS.values(), *(extra.tag for extra in recipe.extras)}
    found = _named_like_outputs(jobs, tags, recipe.tag)

    def other_source(key: Hashable, source: Source) -> Source | None:
        return sources.get(key) if key != keys[source] else None

    for source, job in jobs.items():
        if source in found:
            continue
        for path in job.writes:
            if (other := other_source(get_file_id(path), source)) and other not in found:
                # With -o '{stem}2.png', scan12.png is named like the output of scan1.png but may be a scan.
                is_output = os.path.isfile(path) and verify_output(path) is not None
                found[other] = Bystander(f"it is an output of {job.name}", is_output)
        for name, paths in job.companions.items():
            for place, path in zip(companions[name], paths):
                other = other_source(get_file_id(path), source)
                if other and (other.found or is_pattern(place) or is_folder(place)):
                    found[other] = Bystander(f"it is the --{name.replace('_', '-')} of {job.name}")
    return {source: found[source] for source in jobs if source in found}


def _named_like_outputs(jobs: Mapping[Source, Job], tags: set[str], own_tag: str) -> dict[Source, Bystander]:
    """`a.denoised.png` is an input when it is alone, as in a pipeline, but not when `a.png` is one too."""
    stems = {source: split_name(source.path)[0] for source in jobs}
    anywhere = set(stems.values())
    beside = {(source.path.parent, stem): source for source, stem in stems.items()}
    found = {}
    for source, whole_stem in stems.items():
        stem, _, tag = whole_stem.rpartition(".")
        if (origin := beside.get((source.path.parent, stem))) and tag in tags:
            found[source] = Bystander(f"it is an output of {origin.path}", replaceable=True)
        elif (stem in anywhere and tag in tags) or (stem and tag == own_tag and source.found):
            found[source] = Bystander("it is an earlier output", replaceable=True)
    return found
