"""Voxel sizes and time steps, as ImageJ and OME record them."""

import re
from typing import Any, NamedTuple
from xml.etree import ElementTree

from mrfcli.io.units import METERS, convert_length, convert_to_seconds, normalize_unit

_IMAGEJ_UNITS = {"µm": "micron", "Å": "\\u00C5", "in": "inch"}  # the description is ASCII
_RESOLUTION_UNITS = {2: "in", 3: "cm"}
_RESOLUTION_UNIT_TAG = 296


class Calibration(NamedTuple):
    """The size of a voxel, (Z, Y, X) or (Y, X), and the time between frames."""

    spacing: tuple[float, ...] | None = None
    units: str | None = None
    time_step: float | None = None  # seconds


def read(tiff: Any, series: Any, index: int) -> Calibration:
    """The calibration of the file's series number `index`."""
    if series.kind == "imagej":
        notes = tiff.imagej_metadata
        across, down = (1 / dots if dots else 1.0 for dots in series.keyframe.resolution)
        tag_unit = _RESOLUTION_UNITS.get(series.keyframe.tags.valueof(_RESOLUTION_UNIT_TAG), "")
        units = [str(notes.get(key, notes.get("unit", tag_unit))) for key in ("zunit", "yunit", "unit")]
        sizes = [notes.get("spacing", 1.0), down, across]
        return _in_one_unit(sizes, units)._replace(
            time_step=convert_to_seconds(notes.get("finterval"), notes.get("tunit"))
        )
    if series.kind == "ome":
        pixels = ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Pixels")[index]
        # An axis with no size is taken to have that of X.
        names = [f"PhysicalSize{axis if f'PhysicalSize{axis}' in pixels.attrib else 'X'}" for axis in "ZYX"]
        sizes = [pixels.get(name, 0) for name in names]
        interval = pixels.get("TimeIncrement")
        return _in_one_unit(sizes, [pixels.get(f"{name}Unit", "µm") for name in names])._replace(
            time_step=convert_to_seconds(float(interval or 0), pixels.get("TimeIncrementUnit"))
        )
    if series.kind == "lsm":
        return _in_one_unit([1e6 * tiff.lsm_metadata[f"VoxelSize{axis}"] for axis in "ZYX"], ["µm"] * 3)
    return Calibration()


def _in_one_unit(sizes: list[Any], units: list[str]) -> Calibration:
    units = [normalize_unit(unit) or "" for unit in units]
    spacing = [abs(float(size)) for size in sizes]
    if all(unit in METERS for unit in units):
        spacing = [convert_length(size, unit, units[-1]) for size, unit in zip(spacing, units, strict=True)]
    if not all(0 < size < float("inf") for size in spacing) or (spacing == [1, 1, 1] and not units[-1]):
        return Calibration()
    return Calibration(tuple(spacing), units[-1] or None)


def for_imagej(scale: Calibration, axes: str) -> dict[str, Any]:
    """Keys for ImageJ's description. The sizes of X and Y go in the resolution tags."""
    details = {
        "spacing": scale.spacing[0] if scale.spacing and "Z" in axes else None,
        "unit": _IMAGEJ_UNITS.get(scale.units or "", scale.units),
        "finterval": scale.time_step,
        "tunit": scale.time_step and "sec",
    }
    return {key: value for key, value in details.items() if value is not None}


def for_ome(scale: Calibration) -> dict[str, Any]:
    """Attributes of OME's Pixels element."""
    details: dict[str, Any] = {"TimeIncrement": scale.time_step, "TimeIncrementUnit": scale.time_step and "s"}
    for axis, size in zip("XYZ", reversed(scale.spacing or ()), strict=False):
        details[f"PhysicalSize{axis}"] = size
        details[f"PhysicalSize{axis}Unit"] = scale.units if scale.units in METERS else "pixel"
    return {key: value for key, value in details.items() if value is not None}


def detached_ome(xml: bytes, planes: list[int]) -> bytes:
    """The metadata, pointing at this file's pages in order, with `planes` pages in each series.

    OME names the file that holds each plane, so a plain copy would lead readers to the source.
    """
    root = ElementTree.fromstring(xml.decode())
    root.attrib.pop("UUID", None)
    namespace = re.sub(r"OME$", "", root.tag)
    first = 0
    for pixels, count in zip(root.iterfind(".//{*}Pixels"), planes, strict=False):
        for pointer in pixels.findall("{*}TiffData"):
            pixels.remove(pointer)
        pointer = ElementTree.Element(f"{namespace}TiffData", IFD=str(first), PlaneCount=str(count))
        pixels.insert(len(pixels.findall("{*}Channel")), pointer)
        first += count
    ElementTree.register_namespace("", namespace.strip("{}"))
    return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root)
