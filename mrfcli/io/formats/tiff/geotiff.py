"""The GeoTIFF and GDAL tags: the pixel size, the position on the map, and the no-data value."""

import math
from typing import Any
from xml.etree import ElementTree

import numpy as np

from mrfcli.io.document import Array

NO_DATA_TAG, GDAL_METADATA_TAG = 42113, 42112
_PIXEL_SCALE_TAG, _TIEPOINT_TAG, _TRANSFORMATION_TAG, _KEY_DIRECTORY_TAG = 33550, 33922, 34264, 34735
_MODEL_TYPE_KEY, _RASTER_TYPE_KEY, _PROJECTION_KEY, _LINEAR_UNITS_KEY = 1024, 1025, 3072, 3076
_GEOGRAPHIC_MODEL = _PIXEL_IS_POINT = 2
_LINEAR_UNITS = {9001: "m", 9002: "ft", 9003: "us-ft", 9036: "km"}
_UTM_CODES = range(32601, 32761)


def read_no_data(page: Any) -> float | None:
    """Return the no-data value. An integer is not rounded to a float."""
    try:
        text = page.tags.valueof(NO_DATA_TAG)
        return int(text) if text.strip().lstrip("-").isdecimal() else float(text)
    except AttributeError, ValueError:
        return None


def read_affine(page: Any) -> Array | None:
    """Return the (4, 4) matrix from the corner of (row, column, 0) to map coordinates."""
    matrix, scale = page.tags.valueof(_TRANSFORMATION_TAG), page.tags.valueof(_PIXEL_SCALE_TAG)
    affine = np.eye(4)
    if np.size(matrix) == 16:
        affine[:2] = np.reshape(matrix, (4, 4))[:2, [1, 0, 2, 3]]
    elif np.size(scale) >= 2:
        column, row, _, x, y = np.ravel(page.tags.valueof(_TIEPOINT_TAG, (0,) * 6))[:5]
        affine[:2] = [[0, scale[0], 0, x - column * scale[0]], [-scale[1], 0, 0, y + row * scale[1]]]
    else:
        return None
    if _read_keys(page).get(_RASTER_TYPE_KEY) == _PIXEL_IS_POINT:
        affine[:2, 3] -= affine[:2, :2].sum(axis=1) / 2
    affine[2, 2] = np.linalg.norm(affine[:2, :2], axis=0).min()
    return affine if np.isfinite(affine).all() and affine[2, 2] > 0 else None


def read_spacing(page: Any) -> tuple[tuple[float, ...] | None, str | None]:
    """Return the (row, column) pixel size and its unit."""
    if (affine := read_affine(page)) is None or page.imagedepth > 1:
        return None, None
    keys = _read_keys(page)
    unit = _LINEAR_UNITS.get(keys.get(_LINEAR_UNITS_KEY, 0))
    if keys.get(_MODEL_TYPE_KEY) == _GEOGRAPHIC_MODEL:
        unit = "deg"
    elif unit is None and keys.get(_PROJECTION_KEY) in _UTM_CODES:
        unit = "m"
    return tuple(math.hypot(*column) for column in affine[:2, :2].T), unit


def _read_keys(page: Any) -> dict[int, int]:
    """Return the keys whose value is stored in the key directory itself."""
    words = np.ravel(page.tags.valueof(_KEY_DIRECTORY_TAG, ())).tolist()
    entries = (words[start : start + 4] for start in range(4, len(words) - 3, 4))
    return {key: value for key, location, _, value in entries if location == 0}


def extract_band_scaling(metadata: bytes) -> bytes | None:
    """Return GDAL's metadata with only the scales and offsets, on which the values' meaning depends."""
    try:
        items = ElementTree.fromstring(metadata.rstrip(b"\0"))
    except ElementTree.ParseError:
        return None
    root = ElementTree.Element("GDALMetadata")
    root.extend([item for item in items if item.get("role") in ("scale", "offset")])
    return ElementTree.tostring(root) if len(root) else None
