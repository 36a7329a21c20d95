"""Reads an experiment file, and refuses any mistake in it by the name of its key."""

from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from mrfcli.batch.recipe import recipe_named
from mrfcli.batch.recipes import TAGS
from mrfcli.errors import UsageError, suggest
from mrfcli.experiments.sweep import Axis, checked_noise, read_sweep, spec_key
from mrfcli.spec.presets import preset_names
from mrfcli.spec.request import SHORTHANDS, Request
from mrfcli.spec.schema import Spec
from mrfcli.spec.validation import expected, key_types, keyword
from mrfcli.spec.yaml_text import read_yaml, write_yaml

SAMPLE = "sample"
Coordinate = Annotated[float, Meta(ge=-1e12, le=1e12)]
Positive = Annotated[float, Meta(gt=0, le=1e300)]


class Scoring(Struct, frozen=True):
    """How outputs are compared with the truth; the options of `mrf score`."""

    by: Literal["auto", "error_rate", "dice", "psnr", "ssim"] = "auto"
    kind: Literal["auto", "labels", "instances", "tone"] = "auto"
    mask: str | None = None
    ignore: float | None = None
    match: bool | Literal["auto"] = "auto"
    data_range: Positive | None = None


class Options(Struct, frozen=True, omit_defaults=True):
    """The commands' options of the same names."""

    volume: bool = False
    channel_axis: int | None = None
    has_alpha: bool | None = None
    strip_metadata: bool = False
    class_axis: int | Literal["auto", "none"] = "auto"
    spacing: Annotated[list[Positive], Meta(min_length=2, max_length=3)] | None = None
    box: Annotated[list[Coordinate], Meta(min_length=4, max_length=6)] | None = None


class Experiment(Struct, frozen=True, kw_only=True):
    """A checked experiment file. Its paths are as typed, so relative to the file's folder."""

    title: str
    command: str
    inputs: list[str]
    truth: str | None
    output: str
    format: str | None
    config: Request
    fixed: dict[str, Any]
    companions: dict[str, tuple[str, ...]]
    options: dict[str, Any]
    noise: dict[str, Any]
    score: Scoring
    sweep: list[Axis]


_COMMON_KEYS = ("title", "command", "output", "format", "config", "set", "sweep")
_IMAGE_KEYS = ("inputs", "truth", "noise", "score", "volume", "spacing", "strip_metadata")
_ARRAY_KEYS = ("channel_axis", "has_alpha")
_OWN_OPTIONS = {"segment": (*_ARRAY_KEYS, "box"), "refine": ("class_axis",)}


def read_experiment(path: Path) -> tuple[Experiment, str]:
    """The experiment in a file, and the same as tidy YAML for the record."""
    # Names such as `2024`, `1.10` or `no` must stay as they were typed.
    data, typed = read_yaml(path), read_yaml(path, verbatim=True)
    try:
        if not isinstance(data, Mapping):
            raise UsageError("an experiment must hold 'key: value' pairs, such as 'command: denoise'")
        data, typed = _tidied(data), _tidied(typed)
        typed = {key: typed.get(key, value) for key, value in data.items()}
        text = write_yaml(data | {key: typed[key] for key in ("title", "output") if key in data})
        with chdir(path.parent):
            return _checked(data, typed, path.stem), text
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _tidied(data: Mapping[Any, Any]) -> dict[str, Any]:
    """With keys in their usual spelling, and without those left empty."""
    tidied = {}
    for given, value in data.items():
        if (key := keyword(str(given)).replace("-", "_")) in tidied:
            raise UsageError(f"'{key}' is given twice")
        tidied[key] = value
    return {key: value for key, value in tidied.items() if value is not None}


def _checked(data: dict[str, Any], typed: dict[str, Any], stem: str) -> Experiment:
    commands = (*TAGS, SAMPLE)
    if "command" not in data:
        from difflib import get_close_matches

        for key in get_close_matches("command", data, n=1, cutoff=0.75):
            raise UsageError(f"unknown key '{key}'; did you mean 'command'?")
        raise UsageError(f"'command' is missing; choose from {', '.join(commands)}")
    command = keyword(_text(typed, "command") or "")
    if command not in commands:
        raise UsageError(f"command cannot be '{command}'; {suggest(command, commands)}")
    companions = {} if command == SAMPLE else {each.name: each for each in recipe_named(command).companions}
    image_keys = (*_IMAGE_KEYS, *companions, *_OWN_OPTIONS.get(command, _ARRAY_KEYS))
    own_keys = ("size",) if command == SAMPLE else image_keys
    sweep = _mapping(data, "sweep")
    if _is_list_of_seeds(data.get("seeds")):
        if "seed" in sweep:
            raise UsageError("'seeds' and 'sweep.seed' both list the random seeds")
        sweep["seed"] = data.pop("seeds")
        del typed["seeds"]
    spec_keys = [key for key in data if key.partition(".")[0] in (*key_types(Spec), *SHORTHANDS)]
    _check_keys(data, [*_COMMON_KEYS, *own_keys, *key_types(Spec), *SHORTHANDS, *spec_keys])
    if command != SAMPLE and not data.get("inputs"):
        raise UsageError("'inputs' is missing; give a file, a folder, a glob or a list of them")
    for name in companions.keys() & data.keys():
        if len(_texts(typed, name)) > 1 and not companions[name].multiple:
            raise UsageError(f"{name} must be one file, folder or pattern")
    options = _section(Options, {key: data[key] for key in Options.__struct_fields__ if key in data}, "")
    fixed: dict[str, Any] = {}
    for key, value in [*((key, data[key]) for key in spec_keys), *_mapping(data, "set").items()]:
        if (full := spec_key(str(key))) in fixed:
            raise UsageError(f"set: '{full}' is given twice")
        fixed[full] = value
    axes, scoring = read_sweep(sweep), _section(Scoring, _tidied(_mapping(data, "score")), "score.")
    if "config" in data and any(axis.key == "config" for axis in axes):
        raise UsageError("config is both given and swept; put what all the configs share under 'set'")
    if scoring.kind == "auto" and scoring.by != "auto":
        scoring = msgspec.structs.replace(
            scoring, kind="tone" if scoring.by in ("psnr", "ssim") else "labels"
        )
    return Experiment(
        title=_text(typed, "title") or stem,
        command=command,
        inputs=_texts(typed, "inputs"),
        truth=_text(typed, "truth"),
        output=_text(typed, "output") or f"runs/{stem}",
        format=_text(typed, "format"),
        config=read_config(data.get("config")),
        fixed=fixed,
        companions={name: tuple(_texts(typed, name)) for name in companions if name in data},
        options=msgspec.to_builtins(options) | ({"size": typed["size"]} if "size" in data else {}),
        noise=checked_noise(_mapping(data, "noise")),
        score=scoring,
        sweep=axes,
    )


def read_config(config: Any) -> Request:
    """A preset's name, a spec file, or a spec written in place."""
    if not isinstance(config, str | Mapping | None):
        raise UsageError(f"config must be a file, a spec, or one of {', '.join(preset_names())}")
    try:
        return Request.of(config=config)
    except UsageError as error:
        raise UsageError(f"config: {str(error).removeprefix('config: ')}") from None


def _is_list_of_seeds(value: Any) -> bool:
    """`seeds` is an image of marked pixels if it is text, and random seeds if it is numbers."""
    return isinstance(value, list) and all(isinstance(each, int) for each in value)


def _check_keys(data: Mapping[str, Any], valid: list[str], prefix: str = "") -> None:
    for key in data:
        if key not in valid:
            raise UsageError(f"unknown key '{prefix}{key[:60]}'; {suggest(key[:60], valid)}")


def _mapping(data: Mapping[str, Any], key: str) -> dict[Any, Any]:
    if not isinstance(data.get(key, {}), Mapping):
        raise UsageError(f"{key} must hold 'key: value' pairs")
    return dict(data.get(key, {}))


def _text(typed: Mapping[str, Any], key: str) -> str | None:
    value = typed.get(key)
    if value is None or (isinstance(value, str) and value.strip() and "\0" not in value):
        return value
    advice = "; put quotes round a pattern that starts with {" if isinstance(value, Mapping) else ""
    raise UsageError(f"{key} must be one piece of text{advice}")


def _texts(typed: Mapping[str, Any], key: str) -> list[str]:
    values = typed.get(key, [])
    return [_text({key: each}, key) or "" for each in (values if isinstance(values, list) else [values])]


def _section[Section: Struct](kind: type[Section], data: dict[str, Any], prefix: str) -> Section:
    types = key_types(kind)
    _check_keys(data, list(types), prefix)
    values = {}
    for key, value in data.items():
        word = keyword(value).replace("-", "_") if isinstance(value, str) and key != "mask" else value
        try:
            values[key] = msgspec.convert(word, types[key], strict=False)
        except msgspec.ValidationError:
            raise UsageError(f"{prefix}{key} must be {expected(types[key])}, not {value!r:.60}") from None
    return kind(**values)
