"""Outputs that appear whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mrfcli.errors import InputError
from mrfcli.io.checksums import store_checksum
from mrfcli.io.permissions import create_directory, create_file


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A binary file that takes `path`'s place once the block ends without an error.

    Missing directories are created. Until then the bytes are in a hidden `.part` file, which is all
    that a kill can leave behind. A full disk or a denied write is an `InputError`.
    """
    try:
        if path.exists() and not path.is_file():
            # A device or a named pipe must be written to, never replaced.
            with path.open("wb") as file:
                yield file
        else:
            with _replace_file(Path(os.path.realpath(path))) as file:
                yield file
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


@contextmanager
def _replace_file(path: Path) -> Iterator[BinaryIO]:
    create_directory(path.parent)
    # Truncated, so that the temporary name is valid for an output name of the maximum length.
    temporary_path = path.with_name(f".{path.name[:40]}.{os.urandom(6).hex()}.part")
    try:
        with create_file(temporary_path, path) as file:
            yield file
            file.flush()
            # NumPy's `tofile` does not report an error in its last block.
            if file.tell() > temporary_path.stat().st_size:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            store_checksum(file, path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically. File names that are not valid UTF-8 keep their bytes."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="surrogateescape"))
