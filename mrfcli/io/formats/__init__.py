"""The file formats. To add one, write a module here and add a row to `FORMATS`.

A module has two functions, and is imported only when a file needs it:

    open_document(file, reading) -> Document      reads the header; frames decode on demand
    write(file, frames, like, content) -> None    `frames` is an iterator that fits the row

`native` is set on `like` and on the frames only when the source had the same format.
"""

from collections.abc import Iterator
from importlib import import_module
from os import PathLike
from pathlib import PurePath
from typing import BinaryIO, NamedTuple, Protocol, cast

from mrfcli.errors import InputError, UsageError
from mrfcli.io.document import Content, Document, Frame, Reading


class Codec(Protocol):
    """What a format's module provides."""

    def open_document(self, file: BinaryIO, reading: Reading) -> Document:
        """Read the header of a seekable file, which stays open for as long as the frames live."""

    def write(self, file: BinaryIO, frames: Iterator[Frame], like: Document, content: Content) -> None:
        """Encode as many frames as `like` has."""


class Format(NamedTuple):
    """How a format is recognised and what it can hold."""

    name: str
    module: str
    suffixes: tuple[str, ...]
    signatures: tuple[tuple[int, bytes], ...]  # (offset, bytes)
    depth: int | None = None  # most bits in a sample, of a picture format; None holds any array
    alpha: bool = True
    frames: bool = True
    side: int = 2**31 - 1  # most pixels in a row or column
    lossy: bool = False
    orientation_tag: bool = False  # without one, pixels are written in displayed order

    @property
    def codec(self) -> Codec:
        """The module that reads and writes the format."""
        return cast(Codec, import_module(f"{__name__}.{self.module}"))


FORMATS = (
    Format("PNG", "png", (".png", ".apng"), ((0, b"\x89PNG\r\n\x1a\n"),), depth=16, orientation_tag=True),
    Format(
        "TIFF",
        "tiff",
        (".tif", ".tiff", ".ome.tif", ".ome.tiff"),
        ((0, b"II*\0"), (0, b"MM\0*"), (0, b"II+\0"), (0, b"MM\0+")),
        orientation_tag=True,
    ),
    Format(
        "JPEG",
        "jpeg",
        (".jpg", ".jpeg"),
        ((0, b"\xff\xd8\xff"),),
        depth=8,
        alpha=False,
        frames=False,
        side=65500,
        lossy=True,
        orientation_tag=True,
    ),
    Format("BMP", "bmp", (".bmp",), ((0, b"BM"),), depth=8, frames=False),
    Format("GIF", "gif", (".gif",), ((0, b"GIF8"),), depth=8, side=65535),
    Format("WebP", "webp", (".webp",), ((8, b"WEBP"),), depth=8, side=16383, orientation_tag=True),
    Format(
        "PNM",
        "pnm",
        (".pnm", ".pbm", ".pgm", ".ppm"),
        tuple((0, b"P%d" % kind) for kind in range(1, 7)),
        depth=16,
        alpha=False,
    ),
    Format(
        "NIfTI", "nifti", (".nii", ".nii.gz"), ((344, b"n+1\0"), (4, b"n+2\0"), (0, b"\x1f\x8b")), alpha=False
    ),
    Format("NumPy", "npy", (".npy", ".npz"), ((0, b"\x93NUMPY"), (0, b"PK\x03\x04"))),
)

SUFFIXES = tuple(suffix for each in FORMATS for suffix in each.suffixes)
_LONGEST_FIRST = sorted(SUFFIXES, key=len, reverse=True)
_SIGNATURE_BYTES = 352


def split_name(path: str | PathLike[str]) -> tuple[str, str]:
    """A file's stem and suffix, as typed: `a.b.NII.gz` gives (`a.b`, `.NII.gz`)."""
    name = PurePath(path).name
    for suffix in _LONGEST_FIRST:
        if name.lower().endswith(suffix):
            return name[: -len(suffix)], name[-len(suffix) :]
    return PurePath(name).stem, PurePath(name).suffix


def is_image_name(path: str | PathLike[str]) -> bool:
    """Whether the name ends in the suffix of a known format, in any case."""
    return PurePath(path).name.lower().endswith(SUFFIXES)


def is_ome_name(name: str) -> bool:
    """Return whether an output's name selects OME-TIFF."""
    return name.lower().endswith((".ome.tif", ".ome.tiff"))


def output_suffix(source: str | PathLike[str] | Document, content: Content = "image") -> str:
    """The suffix that a result gets by default: the source's own, if that keeps it exactly."""
    suffix = split_name(source.name if isinstance(source, Document) else source)[1]
    if suffix.lower() not in SUFFIXES:
        known = source.format if isinstance(source, Document) else "PNG"
        suffix = next((each.suffixes[0] for each in FORMATS if each.name == known), ".png")
    found = format_named(suffix)
    if content == "map" and found.depth:
        return ".npy"
    if found.lossy or (content == "labels" and found.depth):
        return ".png"
    return ".npy" if suffix.lower() == ".npz" else suffix


def format_named(path: str | PathLike[str]) -> Format:
    """The format that an output's name, or a bare suffix, asks for."""
    suffix = split_name(path)[1].lower()
    for each in FORMATS:
        if suffix in each.suffixes:
            return each
    choices = ", ".join(each.suffixes[0] for each in FORMATS)
    raise UsageError(f"{path}: the name does not end in a known format; choose from {choices}")


def format_of(file: BinaryIO) -> Format:
    """The format of a file by its first bytes, since names can lie and a pipe has none."""
    start = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    if not start:
        raise InputError("the file is empty")
    for each in FORMATS:
        if any(start.startswith(signature, offset) for offset, signature in each.signatures):
            return each
    raise InputError(f"not a file of a known format ({', '.join(each.name for each in FORMATS)})")
