"""Model and evidence files. A format is a module here with a `parse(text) -> Model`, named in SUFFIXES."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from os import PathLike
from pathlib import Path

from mrfcli.errors import InputError, MrfError
from mrfcli.graphs.model import Model

SUFFIXES = {".uai": "uai", ".bif": "bif", ".yaml": "typed", ".yml": "typed"}
MAX_CHARACTERS = 256 << 20
_CHUNK_CHARACTERS = 1 << 20  # `read` allocates the requested size, however short the file


def model_format(path: Path) -> str | None:
    """The module that reads a file of this name, which may end in `.gz`."""
    return SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def read_model(path: str | PathLike[str], evidence: str | PathLike[str] | None = None) -> Model:
    """A UAI, BIF or YAML model. An evidence file adds to the model's `evidence`."""
    path = Path(path)
    with _blaming(path):
        if not (module := model_format(path)):
            raise InputError(f"a model's name must end in {', '.join(SUFFIXES)}")
        model: Model = import_module(f"{__name__}.{module}").parse(_text(path))
    if evidence is not None:
        model.evidence = read_evidence(Path(evidence), model)
    return model


def read_evidence(path: Path, model: Model) -> dict[str, str]:
    """The model's evidence with that of a file on top: UAI's pairs of indices, or lines of NAME=STATE."""
    from mrfcli.graphs.formats.uai import parse_evidence

    with _blaming(path):
        text = _text(path)
        lines = [_remove_comment(line.strip(), model) for line in text.splitlines()]
        if any("=" in line for line in lines):
            return model.named(model.observe(map(split_observation, filter(None, lines))))
        return model.named(model.observe(parse_evidence(text, model)))


def _remove_comment(line: str, model: Model) -> str:
    """Remove a `#` comment that starts the line or follows whitespace, unless it is part of a name."""
    name, equals, state = (part.strip() for part in line.partition("="))
    if not equals or name not in model.variables:
        return re.sub(r"(^|\s)#.*", "", line)
    if state in model.states[model.variables.find(name)]:
        return line
    return f"{name}={re.sub(r'\s#.*', '', state)}" if state else line


def split_observation(text: str) -> tuple[str, str]:
    """NAME=STATE. The state may hold a further `=`, as in `CO2Report=>=7.5`."""
    name, equals, state = text.partition("=")
    if not equals:
        raise InputError(f"evidence is written NAME=STATE, not '{text[:60]}'")
    return name.strip(), state.strip()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except MrfError as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path}{'' if cause[:1] in ',:' else ': '}{cause}") from None


def _text(path: Path) -> str:
    import gzip
    import zlib

    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            chunks = iter(lambda: file.read(_CHUNK_CHARACTERS), "")
            text = "".join(islice(chunks, MAX_CHARACTERS // _CHUNK_CHARACTERS + 1))
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text; save it with that encoding") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(getattr(error, "strerror", None) or str(error)) from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"larger than the limit of {MAX_CHARACTERS >> 20} MiB")
    return text
