"""`record.json`: all that is known about an experiment's runs. Users keep it, so it has a format version."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from mrfcli import __version__
from mrfcli.errors import UsageError
from mrfcli.io import write_text

FORMAT = 1  # raise it when a field changes meaning or goes away; adding one needs no change
RECORD_NAME = "record.json"


class Entry(Struct, kw_only=True, omit_defaults=True):
    """One run. `input` is relative to the experiment file, and other paths to the record.

    Attributes:
        settings: the swept values.
        error: why the run failed, or could not be scored.
        repeat: a command line that repeats the run, in the record's folder.
        summary: what the command's `--json` prints, with the resolved spec.
        scores: by name. JSON has no infinity, so a perfect PSNR is the text `inf`.
        scored: a digest of the files and options that the scores came from.
    """

    input: str
    settings: dict[str, Any]
    error: str = ""
    output: str = ""
    noise: dict[str, Any] = {}
    repeat: str = ""
    summary: dict[str, Any] = {}
    scores: dict[str, Any] = {}
    scored: str = ""

    def number(self, name: str) -> float | None:
        """A score, or a number in the summary."""
        value = self.scores.get(name, self.summary.get(name))
        return None if value is None else float(value)


class Record(Struct, kw_only=True):
    """The whole file. `experiment` is the text of the experiment file as it was run."""

    format: int
    version: str
    command: str
    experiment: str
    runs: list[Entry]


class _Stamp(Struct):
    format: int


def read_record(folder: Path) -> Record | None:
    """The folder's record, if it has a sound one. A later version's is refused, so as not to replace it."""
    path = folder / RECORD_NAME
    try:
        text = path.read_bytes()
        if (found := msgspec.json.decode(text, type=_Stamp).format) > FORMAT:
            raise UsageError(
                f"{path} has format {found}, and mrf {__version__} knows only up to {FORMAT}; "
                "upgrade mrf, or give the experiment another output folder"
            )
        return msgspec.json.decode(text, type=Record)
    except OSError, msgspec.MsgspecError:  # all that is lost is the scores, which are worked out again
        return None


def write_record(folder: Path, command: str, experiment: str, runs: list[Entry]) -> None:
    record = Record(format=FORMAT, version=__version__, command=command, experiment=experiment, runs=runs)
    write_text(folder / RECORD_NAME, msgspec.json.format(msgspec.json.encode(record), indent=1).decode())
