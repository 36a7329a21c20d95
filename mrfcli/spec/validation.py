"""Checks one layer of a spec key by key, so that a message can name the file and the key at fault."""

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, get_args

import msgspec
from msgspec import Struct

from mrfcli.errors import UsageError, suggest
from mrfcli.spec.schema import Spec

Layer = dict[str, Any]

_SYNONYMS = {
    "max-product": "lbp",
    "min-sum": "lbp",
    "trw-s": "trws",
    "graph-cut": "graphcut",
    "meanfield": "mean-field",
    "annealing": "anneal",
    "gray": "grey",
}
_KEY_SPELLINGS = {"neighbours": "neighbors", "burnin": "burn_in"}
_QUOTED_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")


@cache
def key_types(struct: type[Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(struct)}


@cache
def section_kinds(section: str) -> dict[Any, type[Struct]]:
    """The structs that a top-level key may hold, by kind (None if it has no kinds); empty for a plain key."""
    annotation = key_types(Spec)[section]
    options = [option for option in get_args(annotation) or [annotation] if isinstance(option, type)]
    return {option.__struct_config__.tag: option for option in options if issubclass(option, Struct)}


@cache
def auto_keys(section: str, kind: str) -> list[str]:
    """The keys of one kind that are estimated unless given."""
    return [key.name for key in msgspec.structs.fields(section_kinds(section)[kind]) if key.default == "auto"]


def checked_layer(data: Any, source: str) -> Layer:
    """Part of a spec with its keywords in their usual spelling, or a UsageError that begins with `source`."""
    try:
        layer = {}
        for name, value in _entries(_nested(data), "a spec", "", key_types(Spec)).items():
            if not section_kinds(name):
                layer[name] = _checked_value(name, value, key_types(Spec)[name])
            elif value is not None:
                layer[name] = _checked_section(name, value)
        return layer
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from None


def keyword(text: str) -> str:
    """`Max_Product` as `lbp`."""
    word = "-".join(text.lower().replace("_", " ").split())
    return _SYNONYMS.get(word, word)


def _nested(data: Any) -> Any:
    """With `section.key: value` moved into its section, and `unary: flip` as `unary: {kind: flip}`."""
    if not isinstance(data, Mapping):
        return data
    nested = {key: value for key, value in data.items() if "." not in str(key)}
    for key, value in nested.items():
        has_kinds = _spelling(key) in key_types(Spec) and any(section_kinds(_spelling(key)))
        if has_kinds and isinstance(value, str) and keyword(value).replace("-", "").isalpha():
            nested[key] = {"kind": value}
    for path, value in data.items():
        section, dot, key = str(path).partition(".")
        if dot:
            entries = {} if nested.get(section) is None else nested[section]
            if not isinstance(entries, Mapping) or key in entries:
                raise UsageError(f"{_shown(path)} is given twice")
            nested[section] = {**entries, key: value}
    return nested


def _spelling(given: Any) -> str:
    key = "_".join(str(given).lower().replace("-", " ").split())
    return _KEY_SPELLINGS.get(key, key)


def _checked_section(section: str, data: Any) -> Layer:
    kinds = section_kinds(section)
    types = {key: hint for struct in kinds.values() for key, hint in key_types(struct).items()}
    entries = _entries(data, section, f"{section}.", types if None in kinds else {"kind": str, **types})
    checked = {}
    if "kind" in entries:
        kind = checked["kind"] = _checked_value(f"{section}.kind", entries.pop("kind"), str)
        if kind not in kinds:
            raise UsageError(f"{section}.kind cannot be {_shown(kind)}; {suggest(kind, kinds)}")
        types = key_types(kinds[kind])
        check_keys_belong(section, kind, entries)
    return checked | {k: _checked_value(f"{section}.{k}", value, types[k]) for k, value in entries.items()}


def check_keys_belong(section: str, kind: str, entries: Layer) -> None:
    kinds = section_kinds(section)
    for key in sorted(entries.keys() - key_types(kinds[kind]).keys() - {"kind"}):
        owners = " or ".join(name for name, struct in kinds.items() if key in key_types(struct))
        raise UsageError(f"{section}.{key} belongs to the kind {owners}, but {section}.kind is {kind}")


def _entries(data: Any, what: str, prefix: str, valid: Mapping[str, Any]) -> Layer:
    if not isinstance(data, Mapping | None):
        advice = "; put a space after the colon" if isinstance(data, str) and ":" in data else ""
        raise UsageError(f"{what} must hold 'key: value' pairs, not {_shown(data)}{advice}")
    entries = {}
    for given, value in (data or {}).items():
        key = _spelling(given)
        if key not in valid:
            raise UsageError(f"unknown key {_shown(f'{prefix}{given}')}; {_advice(given, prefix, valid)}")
        if key in entries:
            raise UsageError(f"'{prefix}{key}' is given twice")
        entries[key] = value
    return entries


def _advice(given: Any, prefix: str, valid: Mapping[str, Any]) -> str:
    from difflib import get_close_matches

    key = _spelling(given)[:60]
    if ":" in key or "=" in key:
        return "write 'key: value', with a space after the colon"
    if key.isdecimal():  # as from {alpha: 1,5}
        return "write numbers with a decimal point and no commas"
    homes: dict[str, dict[str, None]] = {}
    for section in key_types(Spec):
        for name in (name for kind in section_kinds(section).values() for name in key_types(kind)):
            homes.setdefault(name, {})[f"'{section}.{name}'"] = None
    if key not in homes and not prefix and not get_close_matches(key, valid, cutoff=0.75):
        key = next(iter(get_close_matches(key, homes, cutoff=0.75)), key)
    return f"did you mean {' or '.join(homes[key])}?" if key in homes else suggest(key, valid)


def _checked_value(key: str, value: Any, annotation: Any) -> Any:
    if hasattr(value, "tolist"):  # from NumPy
        value = value.tolist()
    if isinstance(value, str):
        value = float(value) if _QUOTED_NUMBER.fullmatch(value.strip()) else keyword(value)
    if key == "pairwise.truncate" and value in ("none", "inf", math.inf):
        return None
    if not _is_finite(value):
        raise UsageError(f"{key} must be finite, not {_shown(value)}")
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # so that 1e3 is a count too
    try:
        converted = msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        if isinstance(value, list | Mapping) and "$" in str(error):
            raise UsageError(f"{key}: {str(error).replace('$', key)}") from None
        comma = isinstance(value, str) and re.fullmatch(r"[\d.]+,\d+", value)
        advice = "; write numbers with a decimal point and no commas" if comma else ""
        raise UsageError(f"{key} must be {expected(annotation)}, not {_shown(value)}{advice}") from None
    for meta in get_args(annotation)[1:]:
        names = (getattr(meta, "extra_json_schema", None) or {}).get("enum")
        if names and value not in names:
            raise UsageError(f"{key} cannot be {_shown(value)}; {suggest(value, names)}")
    return msgspec.to_builtins(converted)


def expected(annotation: Any) -> str:
    """In words, the values that a key takes."""
    return _described(msgspec.json.schema(annotation))


def _described(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        *others, last = map(str, schema["enum"])
        return f"{', '.join(others)} or {last}" if others else last
    if "anyOf" in schema:
        return ", or ".join(map(_described, schema["anyOf"]))
    if schema.get("items", {}).get("type") in ("number", "integer"):
        return "a list of numbers"
    nouns = {"number": "a number", "integer": "a whole number", "boolean": "true or false"}
    nouns |= {"array": "a list", "string": "text", "null": "null"}
    signs = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
    limits = " and ".join(f"{sign} {schema[name]:g}" for name, sign in signs.items() if name in schema)
    return f"{nouns.get(schema.get('type', ''), 'a mapping')} {limits}".strip()


def _is_finite(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def _shown(value: Any) -> str:
    text = "empty" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
