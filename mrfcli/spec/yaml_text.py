"""Reads YAML as people type it, and refuses the documents that are traps."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any, ClassVar

import yaml

from mrfcli.errors import UsageError

MAX_BYTES = 32 << 20
MAX_DEPTH = 32
MAX_VALUES = 2_000_000  # counting each alias as all that it stands for


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _VerbatimLoader(_Loader):
    """Every scalar stays the text that was typed."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


class _TypedLoader(_Loader):
    """Numbers as people mean them. YAML 1.1 takes 1e-4 for text, 010 for 8, 1:30 for 90, and has dates."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, form) for tag, form in resolvers if tag.endswith(("bool", "null", "merge"))]
        for first, resolvers in _Loader.yaml_implicit_resolvers.items()
    }


_TypedLoader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"[-+]?\d+(_\d+)*$"), "-+0123456789")
_TypedLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|\.inf|\.nan)$", re.IGNORECASE),
    "-+.0123456789",
)
_TypedLoader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(str(node.value)))


class _Dumper(yaml.CSafeDumper):
    """Quotes whatever text this reader or a standard one would take for something else."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [*resolvers, *_TypedLoader.yaml_implicit_resolvers.get(first, ())]
        for first, resolvers in yaml.SafeDumper.yaml_implicit_resolvers.items()
    }


def read_yaml(path: Path, *, verbatim: bool = False) -> Any:
    """The data in a YAML file; None if it is empty. If `verbatim`, even `yes` and `1.50` stay text."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    return parse_yaml(text, str(path), verbatim=verbatim)


def parse_yaml(text: bytes | str, source: str, *, verbatim: bool = False) -> Any:
    """The data in YAML text. `source` begins any error message."""
    try:
        _check_size(text)
        return yaml.load(text, _VerbatimLoader if verbatim else _TypedLoader)
    except yaml.MarkedYAMLError as error:
        raise UsageError(_syntax_message(error, text, source)) from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{source}: not UTF-8 text ({error.reason}, at byte {error.position})") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{source}: {str(error).splitlines()[0]}") from None
    except LookupError, AttributeError:  # how PyYAML refuses `!!bool maybe`
        raise UsageError(f"{source}: a value does not fit its !!tag") from None


def _syntax_message(error: yaml.MarkedYAMLError, text: bytes | str, source: str) -> str:
    """Quotes the line, and names what an editor hides in it."""
    cause = " ".join(", ".join(filter(None, (error.context, error.problem))).split())[:200]
    if not error.problem_mark:
        return f"{source}: {cause}"
    number = error.problem_mark.line
    lines = (text if isinstance(text, str) else text.decode(errors="replace")).splitlines()
    line = lines[number] if number < len(lines) else ""
    advice = "; indent with spaces, not tabs" if line.lstrip(" ").startswith("\t") else ""
    if "\xa0" in "".join(lines[max(number - 1, 0) : number + 1]):  # as pasted from a web page
        advice = "; retype the no-break space here or in the line above"
    return f"{source}, line {number + 1}: {cause}{f', in {line[:60]!r}' if line else ''}{advice}"


def write_yaml(data: Any) -> str:
    return yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100
    )


def _check_size(text: bytes | str) -> None:
    """Measure the document from its events, before anything is built or expanded."""
    values = 0
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(unclosed) > MAX_DEPTH:
            raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
        if values > MAX_VALUES:
            raise ValueError(f"holds, or its aliases expand to, more than {MAX_VALUES:,} values")
