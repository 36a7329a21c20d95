"""Finds the inputs that files, folders, globs and lists name."""

import os
import re
import warnings
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from mrfcli.batch.failures import Failure
from mrfcli.errors import MrfWarning, UsageError
from mrfcli.io import is_image_name

PIPE = "-"
# Image formats that mrf may not read. In a directory they are reported, unlike notes and tables.
_OTHER_IMAGE_SUFFIX = re.compile(
    r"\.(heic|heif|hif|avif|jxl|jxr|wdp|jp2|j2k|jpx|jpf|jfif|jpe|jls|jb2|psd|xcf|exr|hdr|pfm|pam|tga|pcx|qoi|dib|pdf|"
    r"djvu?|dng|cr2|cr3|nef|arw|orf|rw2|raf|pef|raw|dcm|dicom|ima|img|nrrd|nhdr|mha|mhd|mgh|mgz|mnc|mrc|mrcs|dm3|dm4|"
    r"czi|nd2|lif|lsm|oib|oir|vsi|ims|stk|svs|ndpi|scn|mrxs|qptiff|btf|tf8|fits?|fts)(\.gz)?$",
    re.IGNORECASE,
)
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x1f]")


class Source(NamedTuple):
    """An input file.

    Attributes:
        subfolder: its folder below the one that was searched, which an output folder mirrors.
        found: it turned up in a search, and was not named by the user.
    """

    path: Path
    subfolder: Path = Path()
    found: bool = False


def _warn_skipped(name: str, reason: str) -> None:
    warnings.warn(f"{name}: skipped, as {reason}", MrfWarning, stacklevel=2)


def find_sources(
    names: Iterable[str], recursive: bool = False, report_skipped: Callable[[str, str], None] = _warn_skipped
) -> tuple[list[Source], dict[str, Failure]]:
    """Return each input once, in the order given, and the names that led to none. A missing file is an input.

    `report_skipped` receives the name of each image found in an unsupported format, and the reason.
    """
    sources: dict[str, Source] = {}
    failures: dict[str, Failure] = {}
    for name in names:
        if not name:  # as from a shell variable that is not set
            raise UsageError("an input's name is empty")
        if os.path.isdir(name):
            found = list(_in_folder(Path(name), Path(), recursive, failures))
            advice = "" if recursive else "; --recursive looks in its subfolders too"
            absent = f"{name}: the directory contains no readable images{advice}"
        elif _is_glob(name) and not os.path.lexists(name):
            found, absent = _matching(name), f"{name}: no image matches"
        else:
            found, absent = [Source(Path(name))], ""
        for source in found:
            if (
                source.found
                and not is_image_name(source.path)
                and (match := _OTHER_IMAGE_SUFFIX.search(source.path.name))
            ):
                report_skipped(
                    str(source.path), f"mrf cannot read {match[0]} files; convert it to TIFF, PNG or NIfTI"
                )
        found = [source for source in found if not source.found or is_image_name(source.path)]
        if not found:
            failures.setdefault(name, Failure(absent))
        for source in found:
            sources.setdefault(os.path.abspath(source.path), source)
    return list(sources.values()), failures


def parse_name_list(data: bytes, list_name: str) -> list[str]:
    """Return the names in a UTF-8 list: one per line, or NUL-terminated as from `find -print0`."""
    text = os.fsdecode(data.removeprefix(BOM_UTF8))
    is_nul_separated = "\0" in text
    names = text.removesuffix("\0").split("\0") if is_nul_separated else re.split(r"[\r\n]+", text)
    if not is_nul_separated:
        names = [name for name in map(_unquote_name, names) if name]
    # Text in a wider encoding splits at NUL into single characters, of which `.` and `/` are directories.
    is_split_text = is_nul_separated and any(len(name) <= 1 and not os.path.lexists(name) for name in names)
    if is_split_text or _CONTROL_CHARACTER.search(text):
        raise UsageError(
            f"--files-from {list_name} is not a list of names in UTF-8; if it is UTF-16, save it as UTF-8"
        )
    if not names:
        raise UsageError(f"--files-from {list_name} contains no names")
    return names


def _unquote_name(line: str) -> str:
    """Remove surrounding whitespace and quotes, unless they are part of the name of an existing file."""
    if os.path.lexists(line):
        return line
    name = line.strip()
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'" else name


def _in_folder(root: Path, below: Path, recursive: bool, failures: dict[str, Failure]) -> Iterator[Source]:
    try:
        with os.scandir(root / below) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        failures[str(root / below)] = Failure(f"{root / below}: {error.strerror}")
        return
    for entry in entries:
        if entry.name.startswith("."):  # drafts, receipts, and the ._ files of macOS
            continue
        if not os.path.isdir(entry):
            yield Source(root / below / entry.name, below, found=True)
        elif recursive and not _leads_back(entry, root / below):
            yield from _in_folder(root, below / entry.name, recursive, failures)


def _leads_back(entry: os.DirEntry[str], folder: Path) -> bool:
    """Whether a link points at a folder that the search is already inside."""
    if not entry.is_symlink():
        return False
    target = Path(entry).resolve()
    return any(each.resolve().is_relative_to(target) for each in (folder, *folder.parents[:-1]))


def _is_glob(name: str) -> bool:
    return bool(re.search(r"[*?[]", name))


def _matching(pattern: str) -> list[Source]:
    from glob import glob

    root = Path(*takewhile(lambda part: not _is_glob(part), Path(pattern).parts))
    paths = map(Path, sorted(glob(pattern, recursive=True)))
    return [
        Source(path, path.parent.relative_to(root), found=True) for path in paths if not os.path.isdir(path)
    ]
