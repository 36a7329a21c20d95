"""The Bayesian Interchange Format: blocks that declare variables and give their probabilities."""

import math
import re
from collections.abc import Iterator
from typing import Any

from mrfcli.errors import InputError
from mrfcli.graphs.model import Model
from mrfcli.graphs.networks import belief_network
from mrfcli.graphs.tables import numbers

_QUOTED = r'"[^"\n]*"'
# `://` and `#1` can be part of a name; `#` is not standard BIF, but starts a comment in many files.
_COMMENT = r"(?<!:)//.*|/\*(?s:.*?)(?:\*/|\Z)|(?<![^\s;{}])#(?:[ \t#].*|$)|^#.*"
_GAP = rf"(?:\s|{_COMMENT})*+"
_NEXT_STATEMENT = (
    r"\s*+(?:\}\s*+(?:variable\b|probability\b|\Z)|type\s+discrete|property\s"
    r"|(?:table|default|\(.*\))\s*[\d.])"
)
# A property is free text up to a semicolon outside quotes or, if that is omitted, up to the next statement.
_PROPERTY = (
    rf'property(?=[\s"])(?:(?<!\d)"[^"]*"(?=\s*;)|{_QUOTED}|\s/\*.*?\*/'
    rf"|[^;\n]|\n(?!{_NEXT_STATEMENT})\s*+)*+;?"
)
# One pass, so that no quote, comment or property is looked for inside another. The brace that opens a list
# of states is consumed, since a state may be named `property`.
_IGNORED = re.compile(
    rf"(?P<quoted>{_QUOTED})|\]{_GAP}(?P<states>\{{)|(?P<start>[;{{}}])(?:{_GAP}{_PROPERTY})++|{_COMMENT}",
    re.IGNORECASE | re.MULTILINE,
)
_TEXT = r'(?:"[^"\n]*"|[^{}"])'
_BLOCK = re.compile(
    rf"(network|variable|probability)\b({_TEXT}*+)\{{((?:{_TEXT}|\{{{_TEXT}*+\}})*+)\}}[\s;]*+", re.IGNORECASE
)
_TYPE = re.compile(r"\s*type\s+discrete\s*\[\s*(\d{1,9})\s*\]\s*\{(.*)\}[\s;]*", re.IGNORECASE | re.DOTALL)
_ROW = re.compile(r"\s*(?:\(((?:[^()]|\([^()]*\))*+)\)|(table|default)\b)([^()]*)", re.IGNORECASE)
_QUOTED_OR_WORD = re.compile(r'"([^"]*)"|([^\s,|"]+)')


def parse(text: str) -> Model:
    variables: dict[str, list[str]] = {}
    families: list[tuple[tuple[str, ...], dict[Any, str]]] = []
    text = _IGNORED.sub(_remove_ignored_text, text)
    for block in _blocks(text):
        keyword, title, body = block[1].lower(), block[2].strip(), block[3]
        try:
            if keyword == "variable":
                name = title.strip('"')
                if name in variables:
                    raise InputError("it is declared twice")
                variables[name] = _states(body)
            elif keyword == "probability":
                families.append((_family(title, variables), _rows(body)))
        except InputError as error:
            raise InputError(f"line {_line(text, block.start())}: {keyword} {title[:80]}: {error}") from None
    return belief_network(variables, [(family, _table(family, rows, variables)) for family, rows in families])


def _remove_ignored_text(match: re.Match[str]) -> str:
    """Return a match of `_IGNORED` without its comments and properties, keeping the line count."""
    delimiter = "]{" if match["states"] else match["start"] or ""
    return match["quoted"] or delimiter + ("\n" * match[0].count("\n") or " ")


def _blocks(text: str) -> Iterator[re.Match[str]]:
    place = len(text) - len(text.lstrip())
    while place < len(text):
        if not (block := _BLOCK.match(text, place)):
            found = text[place : place + 60].splitlines()[0]
            raise InputError(
                f"line {_line(text, place)}: expected a network, variable or probability block "
                f"with matching braces at '{found}'"
            )
        yield block
        place = block.end()


def _line(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def _names(text: str) -> list[str]:
    """Names are set apart by commas or, where there are none, by spaces."""
    if "," in text and '"' not in text:
        return [name.strip() for name in text.split(",") if name.strip()]
    return [quoted or word for quoted, word in _QUOTED_OR_WORD.findall(text)]


def _states(body: str) -> list[str]:
    if not (declared := _TYPE.fullmatch(body)):
        raise InputError(f"expected 'type discrete [ N ] {{ state, state }};', not {body.strip()[:60]!r}")
    states = _names(declared[2])
    if len(states) != int(declared[1]):
        raise InputError(f"it declares {declared[1]} states but lists {len(states)}")
    return states


def _family(title: str, variables: dict[str, list[str]]) -> tuple[str, ...]:
    """The child and then its parents."""
    parts = [part.strip() for part in title[1:-1].split("|")]
    names = [name for part in parts for name in ([part] if part in variables else _names(part))]
    if title[:1] + title[-1:] != "()" or not names:
        raise InputError("expected '( child | parent, parent )'")
    return tuple(names)


def _rows(body: str) -> dict[Any, str]:
    """The text of the numbers, under "table", "default" or the text of the parents' states in a tuple."""
    rows: dict[Any, str] = {}
    for statement in filter(str.strip, body.split(";")):
        row = _ROW.fullmatch(statement)
        if not row:
            raise InputError(
                f"expected '(state, state) numbers;' or 'table numbers;' at '{statement.strip()[:60]}'"
            )
        key = row[2].lower() if row[2] else (row[1].strip(),)
        if key in rows:
            raise InputError(f"the row ({row[1] or row[2]}) is given twice")
        rows[key] = row[3]
    if "table" in rows and len(rows.keys() - {"default"}) > 1:
        raise InputError("it has both a table and single rows")
    return rows


def _table(family: tuple[str, ...], rows: dict[Any, str], variables: dict[str, list[str]]) -> Any:
    if "table" not in rows:
        is_whole = len(family) == 2  # the state of a lone parent may hold spaces
        return {
            key if key == "default" else (key[0].strip('"'),) if is_whole else tuple(_names(key[0])): row
            for key, row in rows.items()
        }
    try:
        values = numbers(rows["table"])
    except InputError as error:
        raise InputError(f"the probabilities of {family[0]}: {error}") from None
    # In a flat table it is the child that changes slowest.
    shape = [len(variables.get(name, ())) for name in family]
    return values.reshape(shape[0], -1).T if 0 < values.size == math.prod(shape) else values
