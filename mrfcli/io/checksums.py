"""Checksums that distinguish an unmodified output from an edited one and from a file that mrf did not write.

A checksum is stored in an extended attribute of the output. Where there are none, it is stored in a sidecar
file in the hidden `.mrf` directory.
"""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from mrfcli.io.permissions import create_directory, create_file

METADATA_DIRECTORY = ".mrf"
_ATTRIBUTE = "user.mrf.checksum"
_BLOCK_BYTES = 1 << 20


def store_checksum(file: BinaryIO, path: Path) -> None:
    """Record the contents of the flushed temporary `file`, before it is renamed to `path`."""
    record = b"%s %s" % (_compute_checksum(file), _format_stamp(os.fstat(file.fileno())))
    try:
        os.setxattr(file.fileno(), _ATTRIBUTE, record)
    except OSError, AttributeError:  # only Linux has `setxattr`, and not on every file system
        # The previous record is retained, because the process can be killed before the rename.
        records = [*_load_records(path)[-1:], record]
        sidecar_path = _get_sidecar_path(path)
        with suppress(OSError):  # without a record, a later run needs --overwrite
            create_directory(sidecar_path.parent)
            sidecar_path.unlink(missing_ok=True)
            with create_file(sidecar_path, sidecar_path) as sidecar:
                sidecar.write(b"\n".join(records))


def verify_checksum(path: Path) -> bool | None:
    """Return whether the file is as mrf wrote it, or None if it has no checksum."""
    records = [record.partition(b" ") for record in _load_records(Path(os.path.realpath(path)))]
    if not records:
        return None
    if _format_stamp(path.stat()) in (stamp for _, _, stamp in records):  # avoids reading the file
        return True
    with path.open("rb") as file:
        return _compute_checksum(file) in (checksum for checksum, _, _ in records)


def _load_records(path: Path) -> list[bytes]:
    with suppress(OSError, AttributeError):
        return [os.getxattr(path, _ATTRIBUTE)]
    with suppress(OSError):
        return _get_sidecar_path(path).read_bytes().splitlines()
    return []


def _get_sidecar_path(path: Path) -> Path:
    directory = path.parent if path.parent.name == METADATA_DIRECTORY else path.parent / METADATA_DIRECTORY
    return directory / f"{path.name}.crc"


def _compute_checksum(file: BinaryIO) -> bytes:
    """CRC-32 detects accidental changes, and `zlib` takes less time to import than `hashlib`."""
    file.seek(0)
    checksum = 0
    while block := file.read(_BLOCK_BYTES):
        checksum = zlib.crc32(block, checksum)
    return b"%08x" % checksum


def _format_stamp(status: os.stat_result) -> bytes:
    return b"%d %d" % (status.st_size, status.st_mtime_ns)
