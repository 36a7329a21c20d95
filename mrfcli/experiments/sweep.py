"""The values that an experiment sweeps over."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mrfcli.errors import UsageError, suggest
from mrfcli.spec.request import SHORTHANDS, Request
from mrfcli.spec.schema import Spec
from mrfcli.spec.validation import key_types, keyword, section_kinds
from mrfcli.tasks.noise import NOISE_KINDS, check_amounts

MOST_RUNS = 100_000
_RANGE_KEYS = ("from", "to", "step", "count", "scale")


class Axis(NamedTuple):
    """One swept key: as typed, which names its column; in full; and its values."""

    name: str
    key: str
    values: list[Any]

    @property
    def role(self) -> str:
        """A `repeat` is averaged over, a `condition` gets its own best, and a `setting` competes."""
        if self.key in ("inference.seed", "noise.seed"):
            return "repeat"
        return "condition" if self.key.startswith("noise.") or self.key == "size" else "setting"


def spec_key(name: str) -> str:
    """`alpha` as `pairwise.alpha`."""
    key = keyword(name).replace("-", "_")
    return SHORTHANDS.get(key, key)


def read_sweep(sweep: Mapping[Any, Any]) -> list[Axis]:
    """Each key with its checked values. The runs are all their combinations, the last key fastest."""
    axes: dict[str, Axis] = {}
    for name, given in _flattened(sweep):
        key = spec_key(name)
        if key in axes:
            raise UsageError(f"sweep: '{axes[key].name}' and '{name}' are the same key")
        values = _range(name, given) if isinstance(given, Mapping) else given
        values = values if isinstance(values, list) else [values]
        if not values or given is None:
            raise UsageError(f"sweep: {name} has no values")
        if len(values) * math.prod(len(axis.values) for axis in axes.values()) > MOST_RUNS:
            raise UsageError(f"sweep: with {name} there are more than the limit of {MOST_RUNS:,} runs")
        # A value given twice, perhaps as 1 and 1.0, is one run.
        distinct = {shown(value): value for value in (_checked(key, each) for each in values)}
        axes[key] = Axis(name, key, list(distinct.values()))
    return list(axes.values())


def _flattened(sweep: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """`pairwise: {alpha: [...]}` as `pairwise.alpha: [...]`."""
    for name, given in sweep.items():
        key = spec_key(str(name))
        is_section = key == "noise" or (key in key_types(Spec) and section_kinds(key))
        if is_section and isinstance(given, Mapping):
            yield from ((f"{name}.{inner}", values) for inner, values in given.items())
        else:
            yield str(name), given


def _checked(key: str, value: Any) -> Any:
    """The value in its usual spelling."""
    if key in ("config", "size"):  # checked when the runs are planned
        return value
    section, _, inner = key.partition(".")
    if section == "noise":
        if not inner:
            raise UsageError("sweep: sweep noise by its kind, as in 'noise.flip: [0.05, 0.1]'")
        return checked_noise({inner: value})[inner]
    [(_, layer)] = Request().setting({key: value}, "sweep").layers
    if not layer:
        raise UsageError(f"sweep: {key} has an empty value")
    [checked] = layer.values()
    return next(iter(checked.values())) if inner else checked


def _range(name: str, given: Mapping[Any, Any]) -> list[float]:
    """`{from, to, step}`, or `{from, to, count}` with an optional `scale: log`. Both ends are included."""
    for key in given.keys() - set(_RANGE_KEYS):
        raise UsageError(
            f"sweep: {name} must be a list or a range, which has no '{key}'; {suggest(str(key), _RANGE_KEYS)}"
        )
    numbers = {key: _number(f"sweep: {name}.{key}", given[key]) for key in given.keys() - {"scale"}}
    logarithmic = given.get("scale") == "log"
    forms = [{"from", "to", "count"}] + [{"from", "to", "step"}] * (not logarithmic)
    if set(numbers) not in forms or given.get("scale", "linear") not in ("linear", "log"):
        raise UsageError(
            f"sweep: {name} needs 'from', 'to', and either 'step' or 'count' (which may have 'scale: log')"
        )
    first, last, step = numbers["from"], numbers["to"], numbers.get("step")
    count = numbers["count"] if step is None else (last - first) / (step or math.nan) + 1 + 1e-9
    if not 1 <= count <= MOST_RUNS or (step is None and count % 1):
        raise UsageError(
            f"sweep: the range of {name} must have a whole number of values from 1 to {MOST_RUNS:,}"
        )
    if logarithmic and min(first, last) <= 0:
        raise UsageError(f"sweep: the range of {name} must stay above 0 on a log scale")
    if step is not None:
        return [float(f"{round(first + step * index, 15):.12g}") for index in range(int(count))]
    spaced = np.geomspace(first, last, int(count)) if logarithmic else np.linspace(first, last, int(count))
    return [float(f"{value:.{6 if logarithmic else 12}g}") for value in spaced]


def _number(key: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    except TypeError, ValueError, OverflowError:
        pass
    raise UsageError(f"{key} must be a number, not {value!r:.60}")


def checked_noise(noise: Mapping[Any, Any]) -> dict[str, Any]:
    """The amount of each kind of noise, and perhaps a seed."""
    checked: dict[str, Any] = {}
    for name, value in noise.items():
        kind, valid = keyword(str(name)), [*NOISE_KINDS, "correlation", "seed"]
        if kind not in valid:
            raise UsageError(f"unknown key 'noise.{kind[:60]}'; {suggest(kind[:60], valid)}")
        checked[kind] = amount = _number(f"noise.{kind}", value)
        if kind != "seed":
            check_amounts(**{kind: amount})
        elif amount < 0 or amount % 1:
            raise UsageError(f"noise.seed must be a whole number >= 0, not {value}")
        else:
            checked[kind] = int(amount)
    return checked


def shown(value: Any) -> str:
    """A swept value as YAML would have it, on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {shown(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(shown, value)) + "]"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def cell(value: Any) -> Any:
    """A swept value for a table: a number, or else text."""
    if type(value) not in (int, float):
        return shown(value)
    return int(value) if value % 1 == 0 and abs(value) < 2**53 else value
