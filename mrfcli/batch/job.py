"""One input's work, as plain data that can be sent to another process or machine."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from mrfcli.spec.request import Request

Summary = dict[str, Any]


class Job(Struct, frozen=True, kw_only=True):
    """What to read, how to solve it and what to write.

    Attributes:
        command: the name of a recipe, such as `denoise`.
        input: a file, or the bytes that came through a pipe.
        output: None for standard output.
        suffix: the format of standard output; None for the input's own.
        log: where the convergence log goes, if anywhere.
        companions: files on the input's grid, by the names that the recipe declares.
        extras: further outputs, by the names that the recipe declares.
        options: the command's own options, and shared ones such as `volume` and `spacing`.
        record: leave a receipt by which a later run can tell that this one is done.
        resume: do nothing if such a receipt still holds.
        overwrite: replace files that mrf did not write, or that were modified afterwards.
        explicit_outputs: the outputs whose file names the user typed: `output` or keys of `extras`.
    """

    command: str
    input: Path | bytes
    output: Path | None
    request: Request = Request()
    suffix: str | None = None
    log: Path | None = None
    companions: dict[str, tuple[Path, ...]] = {}
    extras: dict[str, Path] = {}
    options: dict[str, Any] = {}
    record: bool = False
    resume: bool = False
    overwrite: bool = False
    explicit_outputs: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return "standard input" if isinstance(self.input, bytes) else str(self.input)

    @property
    def reads(self) -> list[Path]:
        companions = [path for paths in self.companions.values() for path in paths]
        return companions if isinstance(self.input, bytes) else [self.input, *companions]

    @property
    def writes(self) -> list[Path]:
        return [path for path in (self.output, self.log, *self.extras.values()) if path]

    def paths(self) -> Summary:
        """The part of the summary that names files."""
        return {
            "input": "-" if isinstance(self.input, bytes) else str(self.input),
            "output": str(self.output or "-"),
            "log": self.log and str(self.log),
        } | ({"extras": {name: str(path) for name, path in self.extras.items()}} if self.extras else {})
