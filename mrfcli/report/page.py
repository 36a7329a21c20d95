"""`report.html`: one file with its data, pictures, style and script inside, so that it works offline."""

import base64
import hashlib
import html
import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from string import Template
from typing import Any

from mrfcli import __version__
from mrfcli.batch import receipts
from mrfcli.batch.failures import Failure
from mrfcli.io import write_text
from mrfcli.report.exhibits import Exhibit, View, curve, picture

# Applies a function to items, perhaps in parallel, and gives each one's place with its outcome.
RunAll = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[tuple[int, Any]]]

_ASSETS = Path(__file__).parent
_SCRIPTS = ("charts.js", "report.js")
_PICTURE_PIXELS = 16_000_000  # in all, which keeps the file to some 10 MB
_SMALLEST_SIDE, _LARGEST_SIDE = 96, 512
_MOST_EXHIBITS = 2000


def write_report(path: Path, contents: dict[str, Any], exhibits: list[Exhibit], run_all: RunAll) -> None:
    """Write the report, unless it is there and nothing that it shows has changed.

    Args:
        contents: plain data for `report.js`, with `rows` and `best`.
        exhibits: one for each row. In a very long sweep only the best and the first runs get pictures.
    """
    places = [place for best in contents["best"] for place in best["runs"]] + list(range(len(exhibits)))
    shown = {place: exhibits[place] for place in list(dict.fromkeys(places))[:_MOST_EXHIBITS]}
    sources = {
        file: None for each in shown.values() for file in (each.input, each.output, each.truth) if file
    }
    assets = [_ASSETS / name for name in ("report.html", "report.css", *_SCRIPTS)]
    digest = receipts.fingerprint(contents, [*assets, *sources])
    if receipts.earlier_summary([path], digest) is not None:
        return
    side = min(max(math.isqrt(_PICTURE_PIXELS // max(1, len(sources))), _SMALLEST_SIDE), _LARGEST_SIDE)
    write_text(path, _page(contents | _evidence(shown, side, run_all) | {"version": __version__}))
    receipts.leave_receipt([path], digest, {})


def _evidence(exhibits: dict[int, Exhibit], side: int, run_all: RunAll) -> dict[str, Any]:
    """Each distinct picture once, and for each run its curve and the numbers of its pictures."""
    views = {place: _views(exhibit, side) for place, exhibit in exhibits.items()}
    work = list(dict.fromkeys([view for each in views.values() for view in each.values()]))
    logs = [exhibit.log for exhibit in exhibits.values() if exhibit.log]
    items: list[View | Path | None] = [*work, *logs]
    made = {items[place]: outcome for place, outcome in run_all(_prepared, items)}
    numbers: dict[str, int] = {}
    runs = {}
    for place, exhibit in exhibits.items():
        pictures = {role: made[view] for role, view in views[place].items()}
        runs[place] = {
            "pictures": {
                role: numbers.setdefault(json.dumps(found), len(numbers))
                for role, found in pictures.items()
                if not isinstance(found, Failure)
            },
            "curve": [] if isinstance(found := made.get(exhibit.log, []), Failure) else found,
            "errors": [
                f"The {role} cannot be shown: {outcome.message}"
                for role, outcome in (pictures | {"log": found}).items()
                if isinstance(outcome, Failure)
            ],
        }
    return {"exhibits": runs, "pictures": list(map(json.loads, numbers))}


def _views(exhibit: Exhibit, side: int) -> dict[str, View]:
    files = {"input": exhibit.input, "output": exhibit.output, "truth": exhibit.truth}
    return {
        role: View(path, side, exhibit.labels and role != "input", exhibit.input or path)
        for role, path in files.items()
        if path
    }


def _prepared(item: View | Path) -> Any:
    return picture(item) if isinstance(item, View) else curve(item)


def _page(contents: dict[str, Any]) -> str:
    script = "".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS)
    # JSON has no infinity, and no "<" may stand where a user's text could end the element with it.
    data = json.loads(json.dumps(contents), parse_constant=str)
    return Template((_ASSETS / "report.html").read_text("utf-8")).substitute(
        title=html.escape(contents["title"]),
        style=(_ASSETS / "report.css").read_text("utf-8"),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
