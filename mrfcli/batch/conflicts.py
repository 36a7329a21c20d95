"""The check that every command applies to its outputs, so that no run destroys a user's file."""

import os
import re
import stat
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import NamedTuple

from mrfcli.batch.naming import get_file_id, get_log_path
from mrfcli.errors import UsageError
from mrfcli.io import is_image_name, split_name
from mrfcli.io.checksums import verify_checksum
from mrfcli.io.permissions import InputFile
lazy from mrfcli.batch import receipts

_HEADER_BYTES = 4096
# The timestamp resolution of FAT, and the tolerance for a directory that was copied without its timestamps.
_TIMESTAMP_TOLERANCE_SECONDS = 2


class OutputKind(NamedTuple):
    """What an output contains.

    Attributes:
        header_pattern: matches the start of every file of this kind that any version of mrf wrote.
        suffixes: for a text kind without a header, the suffixes that identify it.
    """

    description: str
    header_pattern: bytes | None = None
    suffixes: tuple[str, ...] = ()


IMAGE = OutputKind("image")
TABLE = OutputKind("CSV table", suffixes=(".csv", ".tsv"))
LOG = OutputKind("convergence log", rb"iteration,seconds,energy,")
SPEC = OutputKind("spec", rb"# (The spec that|Learned from .* by) mrf \d")


class Output(NamedTuple):
    """A file that a run will write.

    Attributes:
        is_explicit: the user typed this file name, as opposed to a default, a directory or a pattern.
        input_name: the input that it is computed from, for messages.
    """

    path: Path
    kind: OutputKind
    is_explicit: bool = False
    input_name: str = "this run"


def check_output_conflicts(
    outputs: Iterable[Output], inputs: Iterable[InputFile], overwrite: bool, check_existing: bool = True
) -> None:
    """Raise `UsageError` if an output would replace an input, another output or a file of the user's.

    Args:
        overwrite: allow replacing files that mrf did not write, or that were modified afterwards.
        check_existing: False compares only names, for jobs that may turn out to need no writing.
    """
    input_ids = {get_file_id(source) for source in set(inputs)}
    writers: dict[Hashable, Output] = {}
    for output in outputs:
        path, file_id = output.path, get_file_id(output.path)
        if file_id in input_ids:
            raise UsageError(f"{path} is read by this run, so it cannot be an output too")
        if other := writers.get(file_id):
            if other.input_name == output.input_name:
                raise UsageError(f"{path} is named for two outputs of {output.input_name}")
            raise UsageError(
                f"{other.input_name} and {output.input_name} would both be written to {path}; give a "
                "directory or a pattern that distinguishes them, with {stem}, {name}, {subfolder} or {folder}"
            )
        if output.kind != IMAGE and is_image_name(path):
            raise UsageError(f"{path} has an image suffix, but the {output.kind.description} is a text file")
        writers[file_id] = output
    for output in writers.values() if check_existing else ():
        if reason := _find_protection_reason(output, input_ids, overwrite):
            raise UsageError(f"{output.path} {reason}")


def _find_protection_reason(output: Output, input_ids: set[Hashable], overwrite: bool) -> str | None:
    """Return why the existing file at the output's path must not be replaced, or None if it may be."""
    path, kind = output.path, output.kind
    try:
        status = path.stat()
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):  # a device or a pipe is written to, not replaced
        return None
    if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
        return "is write-protected; make it writable or name another output"
    if not status.st_size:  # as from mktemp
        return None
    if kind != IMAGE and b"\0" in _read_header(path):
        return f"is a binary file, not a {kind.description}; name another output"
    if overwrite:
        return None
    advice = "move it, name another output, or give --overwrite"
    if kind.header_pattern and not _has_header(path, kind):
        return f"exists and is not a {kind.description} that mrf wrote; {advice}"
    is_unmodified = verify_output(path)
    if is_unmodified is False:
        return f"was modified after mrf wrote it; {advice}"
    is_same_kind = kind == IMAGE or path.suffix.lower() in kind.suffixes
    is_requested = output.is_explicit and is_same_kind and not _is_first_glob_match(path, input_ids)
    if is_unmodified or kind.header_pattern or is_requested:
        return None
    return f"exists and is not a recorded output of mrf; {advice}"


def verify_output(path: Path) -> bool | None:
    """Return True for an unmodified output of mrf, False for a modified one and None for any other file.

    The checksum can be lost when a file is copied or saved by renaming; the receipt or the log then decides.
    """
    if (is_unmodified := verify_checksum(path)) is not None:
        return is_unmodified
    if (is_unmodified := receipts.verify_main_output(path)) is not None:
        return is_unmodified
    log_path = get_log_path(path)
    if not (os.path.isfile(log_path) and _has_header(log_path, LOG)):
        return None
    age_difference = path.stat().st_mtime - log_path.stat().st_mtime
    return not verify_checksum(log_path) and age_difference <= _TIMESTAMP_TOLERANCE_SECONDS


def _is_first_glob_match(path: Path, input_ids: set[Hashable]) -> bool:
    """Return whether `path` and the inputs are what the shell expands `-o *.png` to."""
    suffix = split_name(path)[1]
    first, *others = sorted({path, *path.parent.glob(f"[!.]*{suffix}")})
    return first == path and bool(others) and all(get_file_id(other) in input_ids for other in others)


def _has_header(path: Path, kind: OutputKind) -> bool:
    return bool(kind.header_pattern and re.match(kind.header_pattern, _read_header(path)))


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)
