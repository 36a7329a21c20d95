"""Turns a file, a folder or a pattern that the user gave into the path for one input."""

import os
import re
import sys
from collections.abc import Hashable
from pathlib import Path

from mrfcli.batch.sources import Source
from mrfcli.errors import UsageError, suggest
from mrfcli.io import split_name
from mrfcli.io.formats import SUFFIXES

_FIELD = re.compile(r"\{(\w*)\}")


def is_pattern(place: str) -> bool:
    return bool(_FIELD.search(place)) and not os.path.lexists(place)


def is_folder(place: str) -> bool:
    return place.endswith(("/", os.sep)) or os.path.isdir(place)


def filled(place: str, source: Source) -> Path:
    """`place`, with the fields of a pattern such as `clean/{stem}.png` filled in."""
    if not is_pattern(place):
        return Path(place)
    stem, suffix = split_name(source.path)
    fields = {"stem": stem, "suffix": suffix, "name": source.path.name}
    fields |= {"folder": str(source.path.parent), "subfolder": str(source.subfolder)}
    for name in set(_FIELD.findall(place)) - fields.keys():
        raise UsageError(f"{place}: a pattern has no field {{{name}}}; {suggest(name, fields)}")
    return Path(_FIELD.sub(lambda match: fields[match[1]], place))


def output_path(place: str | None, source: Source, ending: str) -> Path:
    """Where an output goes. In a folder, or by default beside the input, it is the stem plus `ending`."""
    if place is not None and not is_folder(place):
        return filled(place, source)
    name = split_name(source.path)[0] + ending
    if place is None:
        return source.path.parent / name
    mirrored = Path() if "{folder}" in place or "{subfolder}" in place else source.subfolder
    return filled(place, source) / mirrored / name


def companion_path(place: str, source: Source) -> Path:
    """A file to read with an input. In a folder it has the input's name or, failing that, only its stem."""
    same_name = output_path(place, source, split_name(source.path)[1])
    if not is_folder(place) or os.path.exists(same_name):
        return same_name
    others = [path for suffix in SUFFIXES if os.path.exists(path := output_path(place, source, suffix))]
    return others[0] if len(others) == 1 else same_name


def is_explicit_name(option_value: str | None) -> bool:
    """Return whether an output option names one file, and not a directory or a pattern."""
    return option_value is not None and not (is_folder(option_value) or is_pattern(option_value))


def get_log_path(output: Path) -> Path:
    return Path(f"{output}.log.csv")


def get_file_id(file: Path | int) -> Hashable:
    """Return a key that is equal for all paths and descriptors of one file, whether it exists yet or not."""
    try:
        status = os.stat(file)  # noqa: PTH116 - may be a descriptor
    except OSError:
        if isinstance(file, int):
            return file
        real_path = os.path.realpath(file)
        if os.path.exists(real_path):  # `new/../in.png` is `in.png` once `new` is created
            return get_file_id(Path(real_path))
        return real_path if sys.platform == "linux" else real_path.casefold()
    return status.st_dev, status.st_ino
