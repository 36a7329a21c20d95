"""File permissions of outputs: no more readable than the inputs that they are derived from."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple

# A path, or the descriptor of an open file such as redirected standard input.
InputFile = Path | int

_FILE_MODE = 0o666
_DIRECTORY_MODE = 0o777


class Permissions(NamedTuple):
    """Limits on the files that `atomic_write` creates.

    Attributes:
        denied_bits: mode bits that an output must not have.
        group_id: the group that the output's group bits must refer to; None if any group is acceptable.
        umask: replaces the process's umask, which on a cluster worker is not the caller's.
    """

    denied_bits: int = 0
    group_id: int | None = None
    umask: int | None = None


_current: ContextVar[Permissions] = ContextVar("permissions", default=Permissions())  # noqa: B039 - immutable


@contextmanager
def use_permissions(permissions: Permissions) -> Iterator[None]:
    token = _current.set(permissions)
    try:
        yield
    finally:
        _current.reset(token)


def inherit_permissions(inputs: Iterable[InputFile]) -> AbstractContextManager[None]:
    """Make the files written inside the block unreadable to anyone who cannot read all of `inputs`."""
    denied_bits, group_id, umask = _current.get()
    for source in inputs:
        try:
            status = os.stat(source)  # noqa: PTH116 - may be a descriptor
        except OSError:  # reported when the input is read
            continue
        group_reads, others_read = status.st_mode & stat.S_IRGRP, status.st_mode & stat.S_IROTH
        if not stat.S_ISREG(status.st_mode) or (group_reads and others_read):
            continue
        denied_bits |= stat.S_IRWXO
        if group_reads and group_id in (None, status.st_gid) and not _has_acl(source):
            group_id = status.st_gid
        else:
            denied_bits |= stat.S_IRWXG
    return use_permissions(Permissions(denied_bits, group_id, umask))


def export_permissions() -> Permissions:
    """Return the current limits with this process's umask, for `use_permissions` in another process."""
    umask = os.umask(0o077)
    os.umask(umask)
    return _current.get()._replace(umask=umask)


def create_file(path: Path, replaced_path: Path) -> BinaryIO:
    """Create and open `path` with the current limits and the mode of `replaced_path`, if that exists."""
    denied_bits, group_id, umask = _current.get()
    mode = None if umask is None else _FILE_MODE & ~umask
    with suppress(OSError):
        mode = replaced_path.stat().st_mode & 0o777
    # Access is checked at open time, so the file must never have wider permissions than its final ones.
    initial_mode = _FILE_MODE & ~denied_bits if mode is None and group_id is None else 0o600
    file = open(path, "x+b", opener=lambda name, flags: os.open(name, flags, initial_mode))  # noqa: SIM115
    if group_id is not None:
        if mode is None:
            mode = _FILE_MODE & ~(export_permissions().umask or 0)
        if _has_acl(path) or not _change_group(path, group_id):
            denied_bits |= stat.S_IRWXG
    if mode is not None:
        with suppress(OSError):  # FAT and some network file systems have no modes
            path.chmod(mode & ~denied_bits)
    return file


def create_directory(path: Path) -> None:
    """Create `path` and its missing parents with the caller's umask."""
    if path.is_dir():
        return
    missing = [directory for directory in (path, *path.parents) if not directory.exists()]
    umask = _current.get().umask
    path.mkdir(parents=True, exist_ok=True)
    for directory in missing if umask is not None else ():
        with suppress(OSError):
            directory.chmod(directory.stat().st_mode & stat.S_ISGID | _DIRECTORY_MODE & ~(umask or 0))


def _change_group(path: Path, group_id: int) -> bool:
    with suppress(OSError):  # the user is not a member of the group
        os.chown(path, -1, group_id)
    return path.stat().st_gid == group_id


def _has_acl(file: InputFile) -> bool:
    """With a POSIX ACL, the group bits are a mask for named users and do not describe the group."""
    try:
        return "system.posix_acl_access" in os.listxattr(file)
    except OSError, AttributeError:  # only Linux has `listxattr`
        return False
