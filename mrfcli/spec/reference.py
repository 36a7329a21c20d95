"""The manual page of the spec and its JSON Schema, both made from the structs that define it."""

import inspect
import json
from collections.abc import Iterator
from typing import Any, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import FieldInfo, fields

from mrfcli.spec.presets import preset_names, preset_purpose
from mrfcli.spec.schema import Spec
from mrfcli.spec.validation import expected, section_kinds

_INTRODUCTION = """\
# Specs

<!-- Made from the code by `mrf config keys > docs/spec.md`. -->

A spec is a YAML file that describes a model and how to solve it. Every key is optional.

```yaml
labels: 2
unary: {kind: flip, rate: auto}
pairwise: {kind: potts, alpha: 1.5, neighbors: 4}
inference: {method: lbp, iterations: 100, tolerance: 1e-4}
```

Flags such as `--alpha` beat `--set section.key=value`, which beats the `--config` file, which beats the
preset. Changing a section's `kind` drops the inherited keys that belong only to the old kind. A key that is
`auto` is estimated from the image, and `--save-spec FILE` writes the values that were used.

Keys and keywords may be in any case, with `-` or `_`. `pairwise.alpha: 1.5` may stand for the nested form,
and `unary: flip` for `unary: {kind: flip}`. An unknown or repeated key, a wrong type or NaN is refused.

```sh
mrf config show binary --alpha 1.5 > mine.yaml
mrf config check mine.yaml
mrf config schema > spec.schema.json
```

An editor with a YAML language server completes and checks a spec whose first line is
`# yaml-language-server: $schema=spec.schema.json`. A copy is in [spec.schema.json](spec.schema.json).

The defaults below apply where the preset says nothing; `mrf config show NAME` prints a preset's.
"""


def key_paths() -> list[str]:
    """Every key, as `--set` takes it."""
    paths = []
    for section in fields(Spec):
        kinds = section_kinds(section.name)
        keys = [] if None in kinds else ["kind"]
        keys += [field.name for struct in kinds.values() for field in fields(struct)]
        paths += [f"{section.name}.{key}" for key in dict.fromkeys(keys)] if kinds else [section.name]
    return paths


def manual() -> str:
    lines = [_INTRODUCTION, "## Presets", ""]
    lines += _table(("Preset", "For"), [(f"`{name}`", preset_purpose(name)) for name in preset_names()])
    lines += ["## Top level", "", *_key_table({None: [f for f in fields(Spec) if not section_kinds(f.name)]})]
    for section in fields(Spec):
        if kinds := section_kinds(section.name):
            lines += [f"## `{section.name}`", ""]
            if None in kinds:
                lines += [_purpose(kinds[None]), ""]
            else:
                lines += _table(("`kind`", "Meaning"), [(f"`{k}`", _purpose(kinds[k])) for k in kinds])
            lines += _key_table({kind: list(fields(struct)) for kind, struct in kinds.items()})
    return "\n".join(lines)


def json_schema() -> dict[str, Any]:
    """A schema of specs in their usual spelling. As in a spec, no key is required, not even `kind`."""
    structs = [struct for section in fields(Spec) for struct in section_kinds(section.name).values()]
    _, definitions = msgspec.json.schema_components([Spec, *structs], ref_template="#/$defs/{name}")
    properties = definitions.pop("Spec")["properties"]
    properties["preset"] = {"description": properties["preset"]["description"], "enum": preset_names()}
    for name in properties:
        if kinds := section_kinds(name):
            options = [{"$ref": f"#/$defs/{struct.__name__}"} for struct in kinds.values()]
            properties[name] = {"anyOf": [*options, {"type": "null"}]}
    for struct in structs:
        definitions[struct.__name__].pop("required", None)
        definitions[struct.__name__] |= {"additionalProperties": False, "description": _purpose(struct)}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "mrf spec",
        "type": ["object", "null"],
        "properties": properties,
        "additionalProperties": False,
        "$defs": definitions,
    }


def _key_table(kinds: dict[Any, list[FieldInfo]]) -> Iterator[str]:
    """A row for each key, which names its kinds unless all of them have it alike."""
    owners: dict[tuple[str, ...], list[Any]] = {}
    for kind, keys in kinds.items():
        for key in keys:
            row = (f"`{key.name}`", expected(key.type), _default(key), _description(key))
            owners.setdefault(row, []).append(kind)
    rows = [
        (name if len(having) == len(kinds) else f"{name} ({', '.join(having)})", *rest)
        for (name, *rest), having in owners.items()
    ]
    return _table(("Key", "Values", "Default", "Meaning"), rows)


def _table(header: tuple[str, ...], rows: list[Any]) -> Iterator[str]:
    for cells in (header, ["---"] * len(header), *rows):
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
    yield ""


def _default(key: FieldInfo) -> str:
    if key.required:
        return "required"
    value = key.default_factory() if callable(key.default_factory) else key.default
    text = value if isinstance(value, str) else json.dumps(msgspec.to_builtins(value))
    return f"`{text}`" if text else ""


def _description(key: FieldInfo) -> str:
    return next((meta.description for meta in get_args(key.type) if getattr(meta, "description", None)), "")


def _purpose(struct: type[Struct]) -> str:
    """The first paragraph of the docstring."""
    return " ".join((inspect.getdoc(struct) or "").split("\n\n")[0].split())
