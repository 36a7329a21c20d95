"""Writing TIFF pages with the source's depth, polarity, compression and tags."""

from io import BytesIO
from typing import Any

import numpy as np
from msgspec.structs import replace
from tifffile import COMPRESSION, FILETYPE, PHOTOMETRIC, TIFF

from mrfcli.io.capacity import full_range
from mrfcli.io.document import Array, Content, Frame
from mrfcli.io.formats.tiff.geotiff import NO_DATA_TAG
from mrfcli.io.formats.tiff.pages import Encoding, invert, invert_no_data, toggle_chroma_sign
from mrfcli.io.layout import samples_of

# Tags to overwrite once the file is written, for pages that tifffile reads but declines to write.
Corrections = dict[int, int]

_COMPRESSION, _PHOTOMETRIC, _STRIP_OFFSETS, _ORIENTATION, _STRIP_BYTES = 259, 262, 273, 274, 279
_ROWS_PER_STRIP, _COLOUR_MAP = 278, 320
_FAX = {2: "tiff_ccitt", 3: "group3", 4: "group4"}  # by Pillow's names
_DEFLATE = (8, 32946)
_LOSSLESS = (1, 5, 32773, 34925, 50000, *_DEFLATE)
_UNSPECIFIED, _ALPHA = 0, 2


def write_page(writer: Any, frame: Frame, content: Content) -> list[Corrections]:
    """Append the frame's image directory and, if it has a `valid_mask`, its mask directory."""
    corrections = _write_image(writer, frame, content)
    if frame.valid_mask is None:
        return [corrections]
    options = {"subfiletype": FILETYPE.MASK, "photometric": "mask", "compression": COMPRESSION.ADOBE_DEFLATE}
    write_samples(writer, frame.valid_mask, options)
    return [corrections, {}]


def _write_image(writer: Any, frame: Frame, content: Content) -> Corrections:
    samples, options = stored_form(frame, content)
    kept: Encoding | None = frame.native
    if kept and kept.description and not kept.description.startswith((b"<?xml", b"ImageJ=")):
        options["description"] = kept.description
    if samples.ndim > len(frame.shape):
        options["planarconfig"] = "separate" if kept and kept.planar else "contig"
        samples = np.moveaxis(samples, -1, 0) if kept and kept.planar else samples
    if samples.dtype == bool and samples.ndim == 2 and (not kept or kept.compression in _FAX):
        compression = kept.compression if kept else COMPRESSION.CCITTFAX4
        return _write_strip(writer, _fax(samples, compression), samples, compression, options)
    colour_map = options.get("colormap")
    if colour_map is not None and colour_map.shape[1] < 256:
        del options["colormap"]
        options["extratags"].append((_COLOUR_MAP, "H", colour_map.size, colour_map.ravel(), True))
        options.update(photometric="minisblack", bitspersample=colour_map.shape[1].bit_length() - 1)
        return {**_write_packed(writer, samples, options), _PHOTOMETRIC: PHOTOMETRIC.PALETTE}
    if options.get("bitspersample") and samples.ndim == 2:
        return _write_packed(writer, samples, options)
    write_samples(writer, samples, options)
    return {}


def write_samples(writer: Any, samples: Array, options: dict[str, Any]) -> None:
    """Append pages as tifffile lays them out."""
    if options.get("bitspersample"):  # which tifffile cannot compress
        options = {**options, "compression": None, "predictor": None, "tile": None}
    writer.write(samples, metadata=None, software=False, **options)


def stored_form(frame: Frame, content: Content) -> tuple[Array, dict[str, Any]]:
    """The samples to store (spatial axes, then any others), and how tifffile is to write them."""
    kept: Encoding | None = frame.native
    options = _tag_options(frame) | _compression_options(frame)
    if frame.palette is not None and frame.indices is not None and frame.alpha is None:
        colour_map = kept.colour_map if kept else _colour_map(frame.palette)
        return frame.indices, options | {"photometric": "palette", "colormap": colour_map}
    if kept and not kept.looked_up:
        if kept.inverted:
            frame = replace(frame, pixels=invert(frame.pixels, frame.bits))
        if kept.photometric == PHOTOMETRIC.CIELAB and frame.channel_axis:
            frame = replace(frame, pixels=toggle_chroma_sign(frame.pixels))
        options.update(photometric=kept.photometric, extrasamples=kept.extra_samples or None)
        if kept.photometric == PHOTOMETRIC.PALETTE:
            options["colormap"] = kept.colour_map
        if frame.alpha is not None and kept.alpha_index is not None:
            samples = np.insert(frame.samples, kept.alpha_index, frame.alpha, axis=-1)
            return samples, options | {"bitspersample": frame.bits}
    else:
        if frame.alpha is not None:
            frame = full_range(frame)
        elif frame.channels > 1 and frame.pixels.dtype == bool:  # few readers take 1-bit samples
            frame = replace(frame, pixels=frame.pixels.view(np.uint8))
        rgb = frame.channels == 3 and content == "image"
        extra = [_UNSPECIFIED] * (0 if rgb else frame.channels - 1)
        extra += [_ALPHA] * (frame.alpha is not None)
        options.update(photometric="rgb" if rgb else "minisblack", extrasamples=extra or None)
    return samples_of(frame), options | {"bitspersample": frame.bits}


def _colour_map(palette: Array) -> Array:
    colour_map = np.zeros((3, 256), np.uint16)
    colour_map[:, : len(palette)] = palette[:, :3].T
    return colour_map * np.uint16(257)


def _tag_options(frame: Frame) -> dict[str, Any]:
    tags = [*(frame.native.tags if frame.native else ())]
    options: dict[str, Any] = {"extratags": tags, "iccprofile": frame.icc_profile}
    if (no_data := frame.no_data) is not None:
        if frame.native and frame.native.inverted:
            no_data = invert_no_data(no_data, frame.pixels.dtype, frame.bits)
        tags.append((NO_DATA_TAG, "s", 0, str(no_data), True))
    if frame.orientation != 1:
        tags.append((_ORIENTATION, "H", 1, frame.orientation, False))
    if frame.placement:
        tags += frame.placement.tags
        if frame.placement.resolution:
            options.update(resolution=frame.placement.resolution, resolutionunit=frame.placement.unit)
    elif frame.dpi:
        # PNG counts whole dots per metre, which turns 300 dpi into 299.9994.
        dpi = [round(each) if abs(each - round(each)) < 0.013 < each else each for each in frame.dpi]
        options.update(resolution=dpi, resolutionunit="inch")
    return options


def _compression_options(frame: Frame) -> dict[str, Any]:
    """The source's codec if it is lossless, else deflate. Floats from elsewhere hardly shrink."""
    kept: Encoding | None = frame.native
    options: dict[str, Any] = {"compression": 1 if frame.pixels.dtype.kind == "f" else 8}
    if kept and kept.compression in _LOSSLESS:
        options["compression"] = kept.compression
        dtype = frame.pixels.dtype
        # tifffile reads 64-bit integers with a predictor, but does not write them.
        supports_predictor = dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize <= 4)
        if kept.predictor > 1 and kept.compression > 1 and supports_predictor:
            options["predictor"] = True
    if kept and kept.tile and not any(side % 16 for side in kept.tile):
        options["tile"] = kept.tile
    if options["compression"] in _DEFLATE:
        options["compressionargs"] = {"level": 1}
    return options


def _fax(page: Array, compression: int) -> bytes:
    """A 1-bit page as one strip of CCITT code, which of these libraries only Pillow's can make."""
    from PIL import Image, TiffImagePlugin

    from mrfcli.io.formats import pillow  # noqa: F401 - lifts the pixel limit

    image = Image.fromarray(page)
    buffer = BytesIO()
    image.save(buffer, "TIFF", compression=_FAX[compression], tiffinfo={_ROWS_PER_STRIP: len(page)})
    buffer.seek(0)
    tags = TiffImagePlugin.TiffImageFile(buffer).tag_v2
    (start,), (length,) = tags[_STRIP_OFFSETS], tags[_STRIP_BYTES]
    return buffer.getvalue()[start : start + length]


def _write_packed(writer: Any, samples: Array, options: dict[str, Any]) -> Corrections:
    """A page of 1, 2, 4 or 12 bits, compressed as it was."""
    import imagecodecs

    bits, compression = options["bitspersample"], options["compression"]
    strip = imagecodecs.packints_encode(np.ascontiguousarray(samples), bits, runlen=samples.shape[1])
    rows = np.frombuffer(strip, np.uint8).reshape(len(samples), -1)
    strip = TIFF.COMPRESSORS[compression](rows) if compression > 1 else strip
    return _write_strip(writer, bytes(strip), samples, compression, options)


def _write_strip(
    writer: Any, strip: bytes, samples: Array, compression: int, options: dict[str, Any]
) -> Corrections:
    """A page that is already encoded. It passes as uncompressed until its tag is corrected."""
    plain = {"compression": None, "predictor": None, "tile": None, "rowsperstrip": len(samples)}
    writer.write(
        iter([strip]),
        shape=samples.shape,
        dtype=samples.dtype,
        metadata=None,
        software=False,
        **options | plain,
    )
    return {_COMPRESSION: compression}
