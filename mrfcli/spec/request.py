"""What the user asked for, kept apart from the preset until the image has decided which preset that is."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

import msgspec
from msgspec import Struct

from mrfcli.errors import UsageError, suggest
from mrfcli.spec.presets import preset_names, read_preset
from mrfcli.spec.schema import Spec
from mrfcli.spec.validation import Layer, check_keys_belong, checked_layer, key_types, keyword, section_kinds
from mrfcli.spec.yaml_text import parse_yaml, read_yaml

SHORTHANDS = {
    "alpha": "pairwise.alpha",
    "method": "inference.method",
    "iterations": "inference.iterations",
    "seed": "inference.seed",
}


class SpecOptions(TypedDict, total=False):
    """The keywords by which every task takes its spec. Later ones beat earlier ones; None says nothing.

    Attributes:
        config: a preset's name, a YAML file, or the same data as a mapping.
        settings: single keys, such as `{"pairwise.neighbors": 8}`.
        alpha, method, iterations, seed: shorthands for the commonest keys.
    """

    config: str | PathLike[str] | Mapping[str, Any] | Request | None
    settings: Mapping[str, Any] | None
    alpha: float | str | None
    method: str | None
    iterations: int | None
    seed: int | None


class Request(Struct, frozen=True):
    """Checked parts of a spec, each with the name of its source; later layers win."""

    layers: tuple[tuple[str, Layer], ...] = ()

    @classmethod
    def of(cls, **options: Unpack[SpecOptions]) -> Request:
        for name in options.keys() - SpecOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument '{name}'")
        config = options.get("config")
        if isinstance(config, Request):
            request = config
        elif config is None:
            request = cls()
        elif isinstance(config, Mapping):
            request = cls()._adding("config", config)
        elif isinstance(config, str) and keyword(config) in preset_names():
            request = cls()._adding("config", {"preset": config})
        elif (config == "" or not Path(config).exists()) and not Path(config).suffix:
            advice = suggest(str(config), preset_names())
            raise UsageError(f"'{config}' is neither a preset nor a file; {advice}")
        else:
            request = cls()._adding(str(config), read_yaml(Path(config)))
        shorthands = {key: options.get(name) for name, key in SHORTHANDS.items()}
        request = request.setting(options.get("settings") or {}, "settings")
        return request.setting({k: value for k, value in shorthands.items() if value is not None}, "options")

    def setting(self, settings: Mapping[str, Any], source: str = "settings") -> Request:
        """This request with some keys, written `section.key`, on top."""
        return self._adding(source, settings) if settings else self

    @property
    def preset(self) -> str | None:
        """The preset that the user named, if any."""
        return self.given("preset") or None

    @property
    def files(self) -> list[Path]:
        """The files that layers were read from."""
        return [Path(source) for source, _ in self.layers if Path(source).is_file()]

    def given(self, path: str) -> Any:
        """The user's last word on `section` or `section.key`; None if it is left to the preset."""
        section, _, key = path.partition(".")
        values = [layer.get(section, {}).get(key) if key else layer.get(section) for _, layer in self.layers]
        return next((value for value in reversed(values) if value is not None), None)

    def resolve(self, default_preset: str) -> Spec:
        """The whole spec, on the preset that the user named or else on this one."""
        preset = self.preset or default_preset
        merged = {"preset": preset, **read_preset(preset)}
        for source, layer in self.layers:
            for name, value in layer.items():
                if section_kinds(name):
                    value = _merged_section(name, merged.get(name, {}), value, source)
                merged[name] = value
        try:
            return msgspec.convert(merged, Spec)
        except msgspec.ValidationError as error:
            sources = ", ".join(source for source, _ in self.layers)
            raise UsageError(f"{sources}: {str(error).replace('$.', '')}") from None

    def _adding(self, source: str, data: Any) -> Request:
        layer = checked_layer(data, source)
        if (preset := layer.get("preset")) and preset not in preset_names():
            raise UsageError(f"{source}: there is no preset {preset!r}; {suggest(preset, preset_names())}")
        return Request((*self.layers, (source, layer)))


def parse_setting(text: str, option: str | None = None) -> tuple[str, Any]:
    """`section.key=value`, with the value read as YAML."""
    path, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes section.key=value, not '{text}'")
    return path.strip(), parse_yaml(value, option or f"--set {path}")


def _merged_section(section: str, inherited: Layer, given: Layer, source: str) -> Layer:
    kinds = section_kinds(section)
    if None in kinds:
        return inherited | given
    kind = given.get("kind", inherited.get("kind"))
    if kind is None:
        raise UsageError(f"{source}: this preset has no {section} section, so {section}.kind is needed too")
    try:
        check_keys_belong(section, kind, given)
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from None
    return {key: value for key, value in inherited.items() if key in key_types(kinds[kind])} | {
        **given,
        "kind": kind,
    }
