"""Reading a TIFF page: its samples and tags as a frame."""

import json
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from tifffile import PHOTOMETRIC, RESUNIT

from mrfcli.errors import InputError
from mrfcli.io.document import Array, Document, Frame, Frames, Header
from mrfcli.io.formats.tiff import geotiff
from mrfcli.io.palette import palette_frame

_PHOTOMETRIC, _DESCRIPTION, _ORIENTATION, _X_RESOLUTION, _Y_RESOLUTION = 262, 270, 274, 282, 283
_GEOMETRY_TAGS = (286, 287, 297, 33550, 33922, 34264, 34735, 34736, 34737, 50844)
# Names, dates, colour primaries, XMP, IPTC, GDAL's and ImageJ's metadata: none holds an offset.
_DESCRIPTIVE_TAGS = (
    269, 271, 272, 285, 301, 305, 306, 315, 316, 318, 319, 700,
    33432, 33723, 34377, 42112, 50838, 50839,
)  # fmt: skip
_COLOR_TAGS = (301, 318, 319)
_FRACTIONS = (5, 10)
# JPEG, JPEG 2000, JPEG XR, WebP and JPEG XL, under each of their codes.
_LOSSY = (6, 7, 22610, 33003, 33004, 33005, 33007, 34712, 34892, 34927, 34934, 48124, 50001, 50002, 52546)
_ASSOCIATED_ALPHA, _ALPHA, _COREL_ALPHA = 1, 2, 999
_INCHES = {RESUNIT.INCH: 1.0, RESUNIT.CENTIMETER: 1 / 2.54}


class Placement(NamedTuple):
    """What any result on the page's grid keeps."""

    byte_order: str
    bigtiff: bool
    resolution: tuple[tuple[int, int], tuple[int, int]] | None
    unit: int
    tags: list[Any]


class Encoding(NamedTuple):
    """What a restored page keeps besides."""

    photometric: int
    compression: int
    predictor: int
    planar: bool
    tile: tuple[int, int] | None
    extra_samples: tuple[int, ...]
    colour_map: Array | None
    description: bytes | None
    tags: list[Any]
    inverted: bool  # white is zero in the file
    alpha_index: int | None  # the position of alpha among the samples
    looked_up: bool  # the pixels are the colour map's colours, not the stored values


def open_document(tiff: Any) -> Document:
    """Each full-resolution page is a frame, with the mask directory that follows it."""
    directories = [page.aspage() for page in tiff.pages]
    pages = [page for page in directories if not is_auxiliary(page)] or directories
    masks: dict[int, Any] = {}  # by the index of the image directory
    image = pages[0]
    for page in directories:
        if not is_auxiliary(page):
            image = page
        elif page.is_mask and page is not image and _shape(page) == _shape(image):
            masks[image.index] = page

    def decode(index: int) -> Frame:
        page = pages[index]
        samples = _read_samples(page)
        frame = frame_of(samples if page.samplesperpixel > 1 else samples[..., 0], page)
        valid_mask = _read_samples(masks[page.index]).any(axis=-1) if page.index in masks else None
        spacing, units = geotiff.read_spacing(page)
        return replace(frame, valid_mask=valid_mask, spacing=spacing, units=units)

    headers = [Header(_shape(page), dtype_of(page), channels_of(page), len(pages)) for page in pages]
    if not all(header.nbytes for header in headers):
        raise InputError("the file is damaged: a page has no size")
    header = max(headers, key=lambda header: header.nbytes)
    frames = Frames(len(pages), decode)
    has_validity_tags = bool(masks) or any(
        _has_alpha(page) or geotiff.NO_DATA_TAG in page.tags for page in pages
    )
    return Document(
        header,
        frames,
        lossy=any(map(is_lossy, pages)),
        affine=geotiff.read_affine(pages[0]),
        has_validity_tags=has_validity_tags,
    )


def is_auxiliary(page: Any) -> bool:
    """Return whether NewSubfileType marks the directory as an overview or a mask of another."""
    return bool(page.is_reduced or page.is_mask)


def _read_samples(page: Any) -> Array:
    samples = page.asarray(squeeze=False)  # (planes, depth, H, W, samples)
    return np.moveaxis(samples, 0, -1).reshape(*_shape(page), page.samplesperpixel)


def _shape(page: Any) -> tuple[int, ...]:
    plane = page.imagelength, page.imagewidth
    return (page.imagedepth, *plane) if page.imagedepth > 1 else plane


def dtype_of(page: Any) -> np.dtype[Any]:
    """The type of the page's pixels."""
    if page.dtype is None:
        raise InputError(f"TIFF samples of {page.bitspersample} bits are not supported")
    return np.dtype(np.uint8 if _has_palette(page) else page.dtype)


def channels_of(page: Any) -> int:
    """The number of channels in the page's pixels."""
    return 3 if _has_palette(page) else int(page.samplesperpixel - _has_alpha(page))


def is_lossy(page: Any) -> bool:
    """Whether the page went through a codec like JPEG."""
    return page.compression in _LOSSY


def _has_alpha(page: Any) -> bool:
    return _find_alpha_index(page) is not None


def _find_alpha_index(page: Any) -> int | None:
    """Return the index of the first sample that ExtraSamples declares as alpha."""
    kinds = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
    alpha_kinds = (_ASSOCIATED_ALPHA, _ALPHA, _COREL_ALPHA)
    return next((index for index, kind in kinds if index > 0 and kind in alpha_kinds), None)


def _has_palette(page: Any) -> bool:
    # To ImageJ and OME a colour map is a way to display measurements, which are what is wanted.
    return bool(
        page.photometric == PHOTOMETRIC.PALETTE
        and page.samplesperpixel == 1 + _has_alpha(page)
        and page.bitspersample <= 8
        and not (page.parent.is_imagej or page.parent.is_ome)
    )


def frame_of(samples: Array, page: Any, spatial_axes: int | None = None) -> Frame:
    """The frame for `samples`, spatial axes then any channels, stored as `page` describes."""
    encoding = _encoding(page)
    alpha, no_data = None, geotiff.read_no_data(page)
    if encoding.alpha_index is not None:
        alpha = np.ascontiguousarray(samples[..., encoding.alpha_index])
        samples = np.delete(samples, encoding.alpha_index, axis=-1)
        samples = samples[..., 0] if samples.shape[-1] == 1 else samples
    if _has_palette(page):
        shift = 8 if page.colormap.max() > 255 else 0  # some writers leave the map in 8 bits
        frame = palette_frame(samples.view(np.uint8), (page.colormap.T >> shift).astype(np.uint8))
        frame = replace(frame, alpha=alpha)
    else:
        packed = samples.dtype.kind == "u" and isinstance(page.bitspersample, int)
        bits = page.bitspersample if packed and page.bitspersample < 8 * samples.itemsize else None
        channel_axis = -1 if samples.ndim > (spatial_axes or len(_shape(page))) else None
        if encoding.inverted:
            samples, no_data = invert(samples, bits), invert_no_data(no_data, samples.dtype, bits)
        if encoding.photometric == PHOTOMETRIC.CIELAB and channel_axis:
            samples = toggle_chroma_sign(samples)
        frame = Frame(samples, channel_axis, alpha=alpha, bits=bits)
    placement = _placement(page)
    orientation = page.tags.valueof(_ORIENTATION)
    return replace(
        frame,
        dpi=_dpi(placement),
        icc_profile=page.iccprofile,
        orientation=int(orientation) if orientation in range(1, 9) else 1,
        colour_space=_colour_space(encoding, alpha),
        # tifffile stores any bool array as white-is-zero, so that is no hint of what a mask means.
        negated=encoding.inverted and page.parent.is_shaped and samples.dtype == bool,
        no_data=no_data,
        placement=placement,
        native=encoding,
    )


def toggle_chroma_sign(samples: Array) -> Array:
    """Convert CIELAB's a* and b* between two's complement, as stored, and offset binary."""
    if samples.dtype.kind != "u":
        return samples
    samples = samples.copy()
    samples[..., 1:3] ^= 1 << 8 * samples.itemsize - 1
    return samples


def invert_no_data(no_data: float | None, dtype: np.dtype[Any], bits: int | None) -> float | None:
    """Convert a no-data value between white-is-zero and black-is-zero."""
    bits = 1 if dtype.kind == "b" else bits or 8 * dtype.itemsize
    return None if no_data is None else (1 << bits) - 1 - no_data


def strip_metadata(frame: Frame) -> Frame:
    """Return the frame without its description and its descriptive tags."""
    if frame.native is None:
        return frame
    tags = [tag for tag in frame.native.tags if tag[0] in _COLOR_TAGS]
    for code, _, _, value, _ in frame.native.tags:
        if code == geotiff.GDAL_METADATA_TAG and (scaling := geotiff.extract_band_scaling(value)):
            tags.append((code, "s", 0, scaling, True))
    # Without its description, a bool array that tifffile saved would be read as a picture.
    description = json.dumps({"shape": frame.pixels.shape}).encode() if frame.negated else None
    return replace(frame, native=frame.native._replace(description=description, tags=tags))


def invert(samples: Array, bits: int | None) -> Array:
    """Between white-is-zero and black-is-zero."""
    return ~samples if bits is None else (1 << bits) - 1 - samples


def _encoding(page: Any) -> Encoding:
    photometric = page.photometric if _PHOTOMETRIC in page.tags else PHOTOMETRIC.MINISBLACK
    if photometric == PHOTOMETRIC.YCBCR and is_lossy(page):
        photometric = PHOTOMETRIC.RGB  # as the decoder gives it
    description = page.tags[_DESCRIPTION].astuple()[3].rstrip(b"\0") if _DESCRIPTION in page.tags else None
    return Encoding(
        photometric,
        page.compression,
        page.predictor,
        planar=page.planarconfig == 2,
        tile=(page.tilelength, page.tilewidth) if page.is_tiled else None,
        extra_samples=tuple(_ALPHA if kind == _COREL_ALPHA else kind for kind in page.extrasamples),
        colour_map=page.colormap,
        description=page.description.encode() if page.is_ome else description,  # some OME is in Latin-1
        tags=_raw_tags(page, _DESCRIPTIVE_TAGS),
        inverted=photometric == PHOTOMETRIC.MINISWHITE
        and page.dtype.kind in "bu"
        and not page.parent.is_imagej,
        alpha_index=_find_alpha_index(page),
        looked_up=_has_palette(page),
    )


def _raw_tags(page: Any, codes: tuple[int, ...]) -> list[Any]:
    tags = (page.tags[code] for code in codes if code in page.tags)
    # Given fractions as bytes, tifffile would write twice their count.
    return [
        (tag.code, tag.dtype, tag.count, tag.value, True) if tag.dtype in _FRACTIONS else tag.astuple()
        for tag in tags
    ]


def _placement(page: Any) -> Placement:
    across, down = page.tags.valueof(_X_RESOLUTION), page.tags.valueof(_Y_RESOLUTION)
    known = all(isinstance(ratio, tuple) and min(ratio) > 0 for ratio in (across, down))
    return Placement(
        page.parent.byteorder,
        page.parent.is_bigtiff,
        (across[:2], down[:2]) if known else None,
        page.resolutionunit if page.resolutionunit in _INCHES else RESUNIT.NONE,
        _raw_tags(page, _GEOMETRY_TAGS),
    )


def _dpi(placement: Placement) -> tuple[float, float] | None:
    if placement.resolution is None or placement.unit not in _INCHES:
        return None
    across, down = (dots / length / _INCHES[RESUNIT(placement.unit)] for dots, length in placement.resolution)
    return across, down


def _colour_space(encoding: Encoding, alpha: Array | None) -> str | None:
    if encoding.photometric > PHOTOMETRIC.MASK:
        name = PHOTOMETRIC(encoding.photometric).name
        return "CMYK" if name == "SEPARATED" else name
    if alpha is not None and _ASSOCIATED_ALPHA in encoding.extra_samples:
        return "premultiplied" if alpha.min() != alpha.max() else None
    return None
