"""The commented files in `configs/`, which hold each command's defaults."""

from functools import cache
from pathlib import Path
from typing import Any

from mrfcli.errors import UsageError, suggest
from mrfcli.spec.yaml_text import read_yaml

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the folder inside the package; a checkout has it at the top.
FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


@cache
def preset_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.iterdir() if path.suffix == ".yaml")


def preset_path(name: str) -> Path:
    """The preset's file, whose first line is a comment that says what it is for."""
    if name not in preset_names():
        raise UsageError(f"there is no preset '{name}'; {suggest(name, preset_names())}")
    return FOLDER / f"{name}.yaml"


@cache
def read_preset(name: str) -> dict[str, Any]:
    return read_yaml(preset_path(name))


def preset_purpose(name: str) -> str:
    return preset_path(name).read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
