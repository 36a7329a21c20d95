"""Scanned pages and microscope stacks."""

import re

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

from mrfcli import io
from mrfcli.errors import InputError

RNG = np.random.default_rng(0)


def copied(source, target, **reading):
    document = io.read_image(source, **reading)
    io.write_image(target, (frame.pixels for frame in document.frames), document)
    return target


@pytest.mark.parametrize("compression", ["group4", "group3", "tiff_ccitt", "packbits", "raw"])
def test_white_is_zero_pages_keep_depth_compression_and_dpi(tmp_path, compression):
    pages = [RNG.random(shape) < 0.8 for shape in ((30, 41), (30, 41), (20, 9))]
    first, *rest = map(Image.fromarray, pages)
    source = tmp_path / "fax.tif"
    first.save(
        source, save_all=True, append_images=rest, compression=compression, dpi=(204, 98), tiffinfo={262: 0}
    )
    for frame, page in zip(io.read_image(source).frames, pages, strict=True):
        np.testing.assert_array_equal(frame.pixels, page, strict=True)
    with Image.open(copied(source, tmp_path / "out.tif")) as written:
        for found, page in zip(ImageSequence.Iterator(written), pages, strict=True):
            assert (found.mode, found.info["compression"], found.info["dpi"]) == ("1", compression, (204, 98))
            assert found.tag_v2[262] == 0
            np.testing.assert_array_equal(found, page)


def test_orientation_stays_a_tag(tmp_path):
    pixels = RNG.integers(0, 256, (5, 8), np.uint8)
    tifffile.imwrite(
        source := tmp_path / "in.tif", pixels, extratags=[(274, "H", 1, 6)], bigtiff=True, byteorder=">"
    )
    document = io.read_image(source)
    io.write_labels(labels := tmp_path / "labels.tif", pixels, document)
    for path in (copied(source, tmp_path / "out.tif"), labels):
        with tifffile.TiffFile(path) as written:
            assert written.pages[0].tags.valueof("Orientation") == 6
            assert written.is_bigtiff
            np.testing.assert_array_equal(written.asarray(), pixels)
    with Image.open(copied(source, tmp_path / "out.bmp")) as upright:
        np.testing.assert_array_equal(upright, np.rot90(pixels, -1))


@pytest.mark.parametrize(("bits", "dtype"), [(2, "u1"), (4, "u1"), (12, "u2")])
def test_packed_depths_are_kept(tmp_path, bits, dtype):
    pixels = RNG.integers(0, 1 << bits, (6, 7)).astype(dtype)
    tifffile.imwrite(source := tmp_path / "in.tif", pixels, bitspersample=bits, photometric="miniswhite")
    np.testing.assert_array_equal(io.read_image(source).frames[0].pixels, (1 << bits) - 1 - pixels)
    with tifffile.TiffFile(copied(source, tmp_path / "out.tif")) as written:
        assert (written.pages[0].bitspersample, written.pages[0].photometric) == (bits, 0)
        np.testing.assert_array_equal(written.asarray(), pixels)


def test_cmyk_stays_cmyk_or_is_refused(tmp_path):
    Image.new("CMYK", (4, 4), (1, 2, 3, 4)).save(source := tmp_path / "in.tif")
    with Image.open(copied(source, tmp_path / "out.tif")) as written:
        assert (written.mode, written.getpixel((0, 0))) == ("CMYK", (1, 2, 3, 4))
    with pytest.raises(InputError, match="CMYK"):
        copied(source, tmp_path / "out.png")


def test_a_jpeg_compressed_page_is_not_compressed_lossily_again(tmp_path):
    tifffile.imwrite(
        source := tmp_path / "in.tif", RNG.integers(0, 256, (32, 32, 3), np.uint8), compression="jpeg"
    )
    assert io.open_image(source).lossy
    np.testing.assert_array_equal(
        tifffile.imread(copied(source, tmp_path / "out.tif")), tifffile.imread(source)
    )


@pytest.mark.parametrize(
    ("axes", "shape", "frames", "frame_shape"),
    [
        ("ZYX", (3, 8, 9), 1, (3, 8, 9)),
        ("TYX", (3, 8, 9), 3, (8, 9)),
        ("CYX", (3, 8, 9), 1, (8, 9, 3)),
        ("ZYXS", (2, 8, 9, 3), 1, (2, 8, 9, 3)),
        ("TZCYX", (4, 3, 2, 8, 9), 4, (3, 8, 9, 2)),
    ],
)
@pytest.mark.parametrize("kind", ["imagej", "ome", "shaped"])
def test_axes_are_obeyed_and_kept(tmp_path, kind, axes, shape, frames, frame_shape):
    stack, source = RNG.integers(0, 256, shape, np.uint8), tmp_path / "in.tif"
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(source, stack, photometric=photometric, metadata={"axes": axes}, **{kind: True})
    document = io.read_image(source)
    assert [frame.pixels.shape for frame in document.frames] == [frame_shape] * frames
    io.write_labels(
        labels := tmp_path / "labels.tif", [np.ones(frame.shape, int) for frame in document.frames], document
    )
    with tifffile.TiffFile(copied(source, tmp_path / "out.tif")) as written:
        assert (written.series[0].kind, written.series[0].axes) == (kind, axes)
        np.testing.assert_array_equal(written.asarray(), stack)
    with tifffile.TiffFile(labels) as written:
        assert written.series[0].axes == axes.replace("C", "").replace("S", "")
        assert (written.asarray() == 1).all()


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out.nii.gz"])
@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_calibration_reaches_every_result(tmp_path, kind, name):
    notes = {
        "imagej": {"spacing": 2.0, "unit": "micron"},
        "ome": {
            "PhysicalSizeX": 0.25,
            "PhysicalSizeY": 0.5,
            "PhysicalSizeZ": 2000,
            "PhysicalSizeZUnit": "nm",
        },
    }[kind]
    stack, source = RNG.integers(0, 4096, (3, 8, 9), np.uint16), tmp_path / "in.tif"
    tifffile.imwrite(
        source,
        stack,
        photometric="minisblack",
        resolution=(4, 2),
        metadata={"axes": "ZYX", **notes},
        **{kind: True},
    )
    document = io.read_image(source)
    for write, array in (
        (io.write_image, stack),
        (io.write_labels, stack % 3),
        (io.write_map, stack / np.float32(9)),
    ):
        write(tmp_path / name, array, document)
        frame = io.read_image(tmp_path / name).frames[0]
        assert (frame.spacing, frame.units) == (pytest.approx((2, 0.5, 0.25)), "µm")
        np.testing.assert_array_equal(frame.pixels, array)


def test_ome_series_keep_their_names_and_do_not_point_at_the_source(tmp_path):
    wells = [RNG.integers(0, 256, shape, np.uint8) for shape in ((2, 8, 9), (5, 6, 7))]
    with tifffile.TiffWriter(source := tmp_path / "plate.ome.tif") as writer:
        for well, name in zip(wells, ("A1 é", "B2"), strict=True):
            writer.write(well, metadata={"axes": "ZYX", "Name": name})
    xml = tifffile.tiffcomment(source)
    uuid = re.search(r"urn:uuid:[\w-]+", xml)[0]
    pointer = f'<UUID FileName="plate.ome.tif">{uuid}</UUID>'
    xml = xml.replace('PlaneCount="2"/>', f'PlaneCount="2">{pointer}</TiffData>')
    tifffile.tiffcomment(source, xml.encode())
    with tifffile.TiffFile(copied(source, tmp_path / "out.ome.tif")) as written:
        assert [series.name for series in written.series] == ["A1 é", "B2"]
        assert "plate.ome.tif" not in written.ome_metadata
        np.testing.assert_array_equal(written.series[1].asarray(), wells[1])


def test_untagged_pages_are_one_volume_only_on_request(tmp_path):
    stack = RNG.random((5, 6, 7), np.float32)
    tifffile.imwrite(source := tmp_path / "in.tif", stack, metadata=None)
    assert io.open_image(source).header.shape == (6, 7)
    np.testing.assert_array_equal(io.read_image(source, volume=True).frames[0].pixels, stack)
    np.testing.assert_array_equal(tifffile.imread(copied(source, tmp_path / "out.tif", volume=True)), stack)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"ome": True}, {"compression": "zlib", "metadata": None}]
)
def test_a_stack_cut_short_is_refused_rather_than_shortened(tmp_path, options):
    tifffile.imwrite(source := tmp_path / "in.tif", RNG.integers(0, 256, (6, 20, 20), np.uint8), **options)
    whole = source.read_bytes()
    # ImageJ needs only the first directory and the block of pixels that follows it.
    needed = 6 * 20 * 20 if "imagej" in options else len(whole) - 40
    for length in range(len(whole) // 5, needed, 97):
        with pytest.raises(InputError, match="truncated"):
            io.read_image(whole[:length])


def test_a_palette_with_an_alpha_channel_shows_the_same(tmp_path):
    image = Image.fromarray(RNG.integers(0, 256, (6, 7, 3), np.uint8)).quantize(5).convert("PA")
    image.putalpha(99)
    image.save(source := tmp_path / "in.tif")
    with Image.open(copied(source, tmp_path / "out.tif")) as written:
        np.testing.assert_array_equal(written, image.convert("RGBA"))


def test_ome_metadata_in_latin_1_are_kept(tmp_path):
    notes = {"axes": "ZYX", "PhysicalSizeX": 2, "PhysicalSizeXUnit": "µm"}
    tifffile.imwrite(source := tmp_path / "in.ome.tif", np.zeros((2, 6, 7), np.uint8), metadata=notes)
    tifffile.tiffcomment(source, tifffile.tiffcomment(source).encode("latin-1"))
    assert io.read_image(copied(source, tmp_path / "out.tif")).frames[0].units == "µm"


def test_a_page_that_claims_more_rows_than_it_has_is_refused(tmp_path):
    tifffile.imwrite(
        source := tmp_path / "in.tif", np.ones((8, 8), np.uint8), compression="zlib", metadata=None
    )
    with tifffile.TiffFile(source, mode="r+") as file:
        file.pages[0].tags["ImageLength"].overwrite(9_000_000)
    with pytest.raises(InputError, match="claims 9000000 x 8"):
        io.read_image(source)
