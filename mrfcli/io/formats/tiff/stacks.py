"""TIFF stacks whose axes are named: by ImageJ, OME, tifffile or a microscope."""

import json
import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import tifffile
from msgspec.structs import replace

from mrfcli.errors import InputError
from mrfcli.io.document import Array, CannotHoldError, Content, Document, Frame, Frames
from mrfcli.io.formats import is_ome_name
from mrfcli.io.formats.tiff import calibration, encoding, pages
from mrfcli.io.formats.tiff.calibration import Calibration
from mrfcli.io.layout import Layout

_IMAGEJ_TYPES, _OME_TYPES = "BHhf", "?bBhHiIfd"
_GRAY_PHOTOMETRICS = tuple(tifffile.PHOTOMETRIC[name] for name in ("MINISBLACK", "MINISWHITE", "PALETTE"))


class Stack(NamedTuple):
    """One series of a file. OME files hold several, such as the wells of a plate."""

    kind: str
    axes: str
    layout: Layout
    calibration: Calibration

    @property
    def frame_axes(self) -> list[tuple[str, int]]:
        """The name and length of each axis that counts frames."""
        return [(self.axes[axis], self.layout.shape[axis]) for axis in self.layout.outer]

    @property
    def frames(self) -> int:
        """How many frames the series holds."""
        return math.prod(length for _, length in self.frame_axes)


def named_series(tiff: Any) -> list[Any]:
    """The file's series if its metadata describe them, and none if it is plain pages."""
    if not tiff.flags - {"uniform", "geotiff", "gdal"}:
        return []
    series = [each for each in tiff.series if not pages.is_auxiliary(each.keyframe)]
    kinds = {each.kind for each in series}
    if tiff.is_imagej and kinds != {"imagej"} and tiff.imagej_metadata.get("images", 1) > len(tiff.pages):
        raise InputError("the file is truncated")
    if (
        not series
        or kinds & {"generic", "uniform"}
        or any(each.dataoffset is None and None in list(each) for each in series)
    ):
        return []  # such as one file of an OME set: its own pages are all there is to go by
    one_page_each = all(set(each.axes) <= set("YXS") or each.size == each.keyframe.size for each in series)
    return [] if one_page_each and not kinds & {"imagej", "ome"} else series


def open_document(tiff: Any, series: list[Any]) -> Document:
    """Z is a spatial axis and C the channels; time and any other axis count separate frames."""
    stacks = [
        Stack(each.kind, each.axes, _layout(each.axes, each.shape), calibration.read(tiff, each, index))
        for index, each in enumerate(series)
    ]
    places = [(number, index) for number, stack in enumerate(stacks) for index in range(stack.frames)]
    stored = lru_cache(1)(lambda number: series[number].asarray())

    def decode(position: int) -> Frame:
        number, index = places[position]
        stack = stacks[number]
        rank = len(stack.layout.spatial)
        frame = pages.frame_of(stack.layout.frame(stored(number), index), series[number].keyframe, rank)
        spacing = stack.calibration.spacing
        return replace(frame, spacing=spacing and spacing[-rank:], units=stack.calibration.units)

    headers = [
        stack.layout.header(pages.dtype_of(each.keyframe)) for stack, each in zip(stacks, series, strict=True)
    ]
    return Document(
        replace(max(headers, key=lambda header: header.nbytes), frames=len(places)),
        Frames(len(places), decode),
        lossy=pages.is_lossy(series[0].keyframe),
        frame_axes=stacks[0].frame_axes if len(stacks) == 1 else (),
        time_step=stacks[0].calibration.time_step,
        native=stacks,
    )


def _layout(axes: str, shape: tuple[int, ...]) -> Layout:
    page_axes = axes.replace("S", "")[-2:]
    if set(page_axes) != set("YX"):  # axes in the writer's own order, such as YXC or XYZ
        spatial = tuple(index for index, axis in enumerate(axes) if axis in "ZYX")
    else:
        spatial = tuple(axes.index(axis) for axis in "ZYX" if axis in axes)
    if len(spatial) < 2:
        raise InputError(f"its axes, {axes}, do not include Y and X")
    channel = next((axes.index(axis) for axis in "SC" if axis in axes), None)
    if 0 in shape:
        raise InputError("it holds no pixels")
    return Layout(shape, spatial, channel)


def check_valid_mask(frame: Frame) -> None:
    """Raise CannotHoldError if a stack would lose `valid_mask`. A 1-bit frame drops it, as in a PNG."""
    if frame.valid_mask is not None and frame.pixels.dtype != bool and not frame.valid_mask.all():
        raise CannotHoldError("a stack cannot hold a mask directory; write plain pages to a .tif")


def write(
    writer: Any, frames: Iterator[Frame], like: Document, content: Content
) -> list[encoding.Corrections]:
    """Write each series under the source's own metadata if they still hold, else under new ones."""
    sources: list[Stack | None] = like.native or [None]
    written = []
    for source in sources:
        group = list(islice(frames, source.frames if source else None))
        for frame in group:
            check_valid_mask(frame)
        forms = [encoding.stored_form(frame, content) for frame in group]
        if len({(samples.shape, samples.dtype) for samples, _ in forms}) > 1:
            raise CannotHoldError("a stack cannot hold frames that differ in size or depth")
        options = forms[0][1]
        intact = source is not None and _still_holds(source, group[0], like.name) and not like.strip_metadata
        stack = source if source and intact else _new_stack(source, group[0], forms[0], like)
        written.append((stack, stack.layout.assemble([form[0] for form in forms]), options))
        if len(written) == 1:
            description = group[0].native.description if intact else None
    if description is None:
        description = _describe([(stack, stored) for stack, stored, _ in written])
    elif written[0][0].kind == "ome":
        description = calibration.detached_ome(description, [_planes(stack) for stack, _, _ in written])
    for number, (stack, stored, options) in enumerate(written):
        if number == 0 or stack.kind == "shaped":
            options["description"] = description if number == 0 else _describe([(stack, stored)])
        _write_series(writer, stack, stored, options)
    return []


def _still_holds(source: Stack, frame: Frame, name: str) -> bool:
    kinds = ("ome",) if is_ome_name(name) else ("ome", "imagej", "shaped")
    return frame.native is not None and not frame.native.looked_up and source.kind in kinds


def _new_stack(
    source: Stack | None, frame: Frame, form: tuple[Array, dict[str, Any]], like: Document
) -> Stack:
    """Axes in ImageJ's order, TZCYXS, under the first kind of metadata that can describe them."""
    samples, options = form
    outer = source.frame_axes if source else like.frame_axes or [("T", len(like.frames))]
    outer = [(axis, length) for axis, length in outer if length > 1]
    axes = "".join(axis for axis, _ in outer) + "ZYX"[-len(frame.shape) :]
    lengths = [length for _, length in outer] + list(frame.shape)
    spatial, channel = list(range(len(outer), len(axes))), None
    if samples.ndim > len(frame.shape):
        is_gray = options["photometric"] in ("minisblack", *_GRAY_PHOTOMETRICS)
        interleaved = not is_gray or frame.alpha is not None or "C" in axes
        channel = len(axes) if interleaved else len(axes) - 2
        axes = axes[:channel] + ("S" if interleaved else "C") + axes[channel:]
        lengths.insert(channel, samples.shape[-1])
        spatial = [axis + (axis >= channel) for axis in spatial]
    standard = len(set(axes)) == len(axes) and set(axes) <= set("TZCYXS")
    imagej = (
        standard
        and "".join(axis for axis in "TZCYXS" if axis in axes) == axes
        and samples.dtype.char in _IMAGEJ_TYPES
        and ("S" not in axes or (samples.dtype == np.uint8 and samples.shape[-1] == 3))
        and not is_ome_name(like.name)
        and (source is None or (source.kind != "ome" and len(like.native) == 1))
    )
    kind = "imagej" if imagej else "ome" if standard and samples.dtype.char in _OME_TYPES else "shaped"
    scale = source.calibration if source else Calibration(time_step=like.time_step)
    if scale.spacing is None:
        scale = scale._replace(spacing=frame.spacing, units=frame.units)
    if scale.spacing and (kind == "imagej" or not frame.placement):
        options.update(resolution=(1 / scale.spacing[-1], 1 / scale.spacing[-2]), resolutionunit="none")
    if kind == "imagej":  # ImageJ opens uncompressed stacks as one block, and much faster
        options.update(compression=None, predictor=None, tile=None)
    return Stack(kind, axes, Layout(tuple(lengths), tuple(spatial), channel), scale)


def _planes(stack: Stack) -> int:
    return math.prod(n for axis, n in zip(stack.axes, stack.layout.shape, strict=True) if axis not in "YXS")


def _describe(series: list[tuple[Stack, Array]]) -> bytes:
    """The ImageDescription that names the axes and gives the calibration."""
    stack, stored = series[0]
    if stack.kind == "shaped":
        return json.dumps({"shape": stored.shape, "axes": stack.axes}).encode()
    if stack.kind == "imagej":
        details = calibration.for_imagej(stack.calibration, stack.axes)
        return tifffile.imagej_description(stored.shape, stack.axes, rgb="S" in stack.axes, **details).encode(
            "latin-1", "replace"
        )
    ome = tifffile.OmeXml(UUID="00000000-0000-0000-0000-000000000000")
    for stack, stored in series:
        sizes = dict(zip(stack.axes, stored.shape, strict=True))
        pages_shape = (_planes(stack), 1, 1, sizes["Y"], sizes["X"], sizes.get("S", 1))
        ome.addimage(
            stored.dtype, stored.shape, pages_shape, axes=stack.axes, **calibration.for_ome(stack.calibration)
        )
    return calibration.detached_ome(ome.tostring().encode(), [_planes(stack) for stack, _ in series])


def _write_series(writer: Any, stack: Stack, stored: Array, options: dict[str, Any]) -> None:
    if "S" in stack.axes:
        options["planarconfig"] = "contig" if stack.axes.endswith("S") else "separate"
    else:
        options["extrasamples"] = None
        if options["photometric"] == tifffile.PHOTOMETRIC.RGB:  # as samples that go by the name C
            options["planarconfig"] = "contig" if stack.axes.endswith("C") else "separate"
    if (colour_map := options.get("colormap")) is not None and colour_map.shape[1] < 256:
        options["colormap"] = np.pad(colour_map, ((0, 0), (0, 256 - colour_map.shape[1])))
    encoding.write_samples(writer, stored, options)
