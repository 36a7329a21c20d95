"""The size of an image to be made, as users type it."""

from mrfcli.errors import UsageError


def shape_of_size(text: str) -> tuple[int, ...]:
    """`640x480` as (480, 640), `64x64x32` as (32, 64, 64), and `256` as (256, 256)."""
    sizes = text.lower().replace("\N{MULTIPLICATION SIGN}", "x").replace(",", "x").split("x")
    if len(sizes) > 3 or not all(size.strip().isdecimal() and len(size) < 12 and int(size) for size in sizes):
        raise UsageError(f"'{text[:40]}' is not a size such as 256, 640x480 or 64x64x32")
    return tuple(map(int, reversed(sizes * 2 if len(sizes) == 1 else sizes)))
