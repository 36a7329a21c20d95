"""The further outputs of a job, gathered frame by frame and written at the end."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mrfcli import __version__, io
from mrfcli.batch.recipe import Extra
from mrfcli.batch.tables import write_table
from mrfcli.spec.yaml_text import write_yaml

_TEXT_SUFFIXES = {"table": ".csv", "spec": ".yaml"}


def extra_suffix(extra: Extra, source: Path) -> str:
    """The format of an extra output, where the user names only a folder."""
    if extra.kind == "view":
        return ".png"
    return _TEXT_SUFFIXES.get(extra.kind) or io.output_suffix(source, _content(extra))


def is_array(extra: Extra) -> bool:
    return extra.kind not in _TEXT_SUFFIXES


def _content(extra: Extra) -> io.Content:
    return "map" if extra.kind in ("map", "share") else "image" if extra.kind == "view" else "labels"


class Gathered:
    """One extra output. With many frames its arrays wait on disk, so a long scan takes one page's memory."""

    def __init__(self, extra: Extra, path: Path, document: io.Document, cleanup: ExitStack) -> None:
        if extra.kind == "view":
            document = io.document_of(*[io.Frame(np.zeros((1, 1, 3), np.uint8), -1)] * len(document.frames))
        self.extra, self._path, self._document = extra, path, document
        self._values: list[Any] = []
        self._frame_shapes: list[tuple[int, ...]] = []
        self._spool = None
        self._as_bytes = extra.kind == "share" and path.suffix.lower() == ".png"
        self._channel_shape: tuple[int, ...] = ()
        self._dtype = np.dtype(np.uint8 if self._as_bytes or extra.kind == "labels" else np.float32)
        if is_array(extra):
            io.check_output(path, document, "labels" if self._as_bytes else _content(extra))
            if len(document.frames) > 1:
                import tempfile

                self._spool = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def add(self, value: Any, frame_shape: tuple[int, ...]) -> None:
        """Add the next frame's value. For an array, a scalar fills the frame, with the others' channels."""
        if self._as_bytes:
            value = np.rint(255 * value).astype(np.uint8)
        self._frame_shapes.append(frame_shape)
        if isinstance(value, np.ndarray):
            self._channel_shape, self._dtype = value.shape[len(frame_shape) :], value.dtype
        if self._spool:
            np.save(self._spool, value)
        else:
            self._values.append(value)

    def write(self, fitted_index: int) -> None:
        """Write the output. A spec is that of the frame `fitted_index`."""
        if self.extra.kind == "spec":
            used_on = f" on frame {fitted_index + 1}" if len(self._values) > 1 else ""
            write_spec(self._path, self._values[fitted_index], used_on)
        elif self.extra.kind == "table":
            write_table(self._path, numbered_rows(self._values))
        elif self.extra.kind == "view":
            io.write_image(self._path, self._arrays())
        elif self.extra.kind == "labels":
            io.write_labels(self._path, self._arrays(), self._document)
        else:
            io.write_map(self._path, self._arrays(), self._document)

    def _arrays(self) -> Iterator[Any]:
        if self._spool:
            self._spool.seek(0)
        for index, shape in enumerate(self._frame_shapes):
            value = np.load(self._spool) if self._spool else self._values[index]
            yield value if np.ndim(value) else np.full(shape + self._channel_shape, value, self._dtype)


def write_spec(path: Path, spec: dict[str, Any], used_on: str = "") -> None:
    heading = f"# The spec that mrf {__version__} used{used_on}. Apply it with --config.\n"
    io.write_text(path, heading + write_yaml(spec))


def numbered_rows(tables: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """Each frame's table in one. If there are several, a `frame` column counts them from 1."""
    if len(tables) == 1:
        return tables[0]
    return [{"frame": number} | row for number, rows in enumerate(tables, 1) for row in rows]
