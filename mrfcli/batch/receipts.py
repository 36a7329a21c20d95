"""Receipts, by which `--resume` knows what an earlier run finished.

A receipt is written last, into a hidden folder beside the output. It holds a digest of all that went in
and of all that came out, so a changed input, setting, preset or output voids it, and a moved folder does not.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from mrfcli import __version__
from mrfcli.batch.job import Job, Summary
from mrfcli.io import write_text
from mrfcli.io.checksums import METADATA_DIRECTORY
from mrfcli.spec.presets import preset_names, preset_path


def fingerprint(settings: Any, sources: Iterable[Path | bytes]) -> str:
    """A digest of this program, plain `settings`, and the contents of files."""
    contents = [_digest(source) for source in sources]
    described = json.dumps(
        [_program(), msgspec.to_builtins(settings, enc_hook=str), contents], sort_keys=True
    )
    return _digest(described.encode())


def job_fingerprint(job: Job) -> str:
    layers = [layer for _, layer in job.request.layers]
    companions = {name: len(paths) for name, paths in job.companions.items() if paths}
    settings = [job.command, layers, job.options, companions, sorted(job.extras)]
    return fingerprint(
        settings, [job.input, *(p for name in sorted(companions) for p in job.companions[name])]
    )


def leave_receipt(outputs: Sequence[Path], fingerprint: str, summary: Summary) -> None:
    """Record that these files, the main output first, were made from what `fingerprint` stands for."""
    receipt = {"fingerprint": fingerprint, "outputs": list(map(_file_digest, outputs)), "summary": summary}
    write_text(receipt_path(outputs[0]), json.dumps(receipt))


def earlier_summary(outputs: Sequence[Path], fingerprint: str) -> Summary | None:
    """The summary of the run that made these files, if it had this fingerprint and they are unchanged."""
    receipt = _receipt(outputs[0])
    holds = receipt.get("fingerprint") == fingerprint and receipt["outputs"] == list(
        map(_file_digest, outputs)
    )
    return receipt["summary"] if holds else None


def verify_main_output(path: Path) -> bool | None:
    """Return whether a file matches its own receipt, or None if it has none."""
    digests = _receipt(path).get("outputs")
    return digests[0] == _file_digest(path) if digests else None


def _receipt(output: Path) -> dict[str, Any]:
    try:
        return msgspec.convert(json.loads(receipt_path(output).read_bytes()), dict[str, Any])
    except OSError, ValueError:  # absent or damaged
        return {}


def receipt_path(output: Path) -> Path:
    return output.parent / METADATA_DIRECTORY / f"{output.name}.json"


@cache
def _program() -> list[str]:
    return [__version__, *(_file_digest(preset_path(name)) for name in preset_names())]


def _digest(source: Path | bytes) -> str:
    return hashlib.sha256(source).hexdigest() if isinstance(source, bytes) else _file_digest(source)


def _file_digest(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():  # reading a pipe would use it up
            digest = hashlib.sha256()
            with path.open("rb", buffering=0) as file:
                while block := file.read(1 << 16):
                    digest.update(block)
            return digest.hexdigest()
    return os.urandom(16).hex()  # what cannot be read matches nothing
