"""Units, axes and color encodings across formats, and the free text that outputs must not carry."""

import csv
import struct
import zlib

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from mrfcli import io

RNG = np.random.default_rng(0)
STACK = (np.indices((2, 5, 16, 18))[3] // 9 * 90 + RNG.normal(80, 5, (2, 5, 16, 18))).astype(np.uint8)
METERS = {
    "micron": 1e-6,
    "µm": 1e-6,
    "mm": 1e-3,
    "meter": 1,
    "nm": 1e-9,
    "Å": 1e-10,
    "in": 0.0254,
    "cm": 0.01,
}


def read_table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("unit", "meters"), [("nm", 1e-9), ("\\u00C5", 1e-10), ("inch", 0.0254), ("cm", 0.01), ("microns", 1e-6)]
)
def test_spacing_and_time_step_reach_every_format(mrf, tmp_path, unit, meters):
    metadata = {"axes": "TZYX", "spacing": 5, "unit": unit, "finterval": 2, "tunit": "min"}
    tifffile.imwrite(tmp_path / "in.tif", STACK, imagej=True, resolution=(1 / 2, 1 / 4), metadata=metadata)
    expected = pytest.approx([5 * meters, 4 * meters, 2 * meters], rel=1e-5)
    mrf("segment", "in.tif", "-k", 2, "-o", "out.nii", "--table", "table.csv")
    header = nibabel.load(tmp_path / "out.nii").header
    assert list(header["pixdim"][1:4] * METERS[header.get_xyzt_units()[0]]) == expected
    assert (header["pixdim"][4], header.get_xyzt_units()[1]) == (120, "sec")
    row = read_table(tmp_path / "table.csv")[0]
    assert (METERS[row["units"].removesuffix("^3")], float(row["volume"])) == (
        meters,
        40 * int(row["pixels"]),
    )
    for source in ("in.tif", "out.nii"):
        mrf("denoise", source, "--alpha", 0, "-o", "out.ome.tif", "--overwrite")
        pixels = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / "out.ome.tif"))["OME"]["Image"]["Pixels"]
        sizes = [pixels[f"PhysicalSize{axis}"] * METERS[pixels[f"PhysicalSize{axis}Unit"]] for axis in "ZYX"]
        assert sizes == expected
        assert (pixels["TimeIncrement"], pixels["TimeIncrementUnit"]) == (120, "s")


@pytest.mark.parametrize("suffix", [".nii", ".tif", ".ome.tif"])
def test_pages_read_as_a_volume_are_written_with_the_given_spacing(mrf, tmp_path, suffix):
    tifffile.imwrite(tmp_path / "in.tif", STACK[0], metadata=None)
    mrf("segment", "in.tif", "-k", 2, "--volume", "--spacing", "5,2,1", "-o", f"out{suffix}")
    [frame] = io.open_image(tmp_path / f"out{suffix}").frames
    assert (frame.shape, frame.spacing) == (STACK[0].shape, (5, 2, 1))


@pytest.mark.parametrize("channel_count", [2, 3])
def test_imagej_channels_stay_channels_in_ome(mrf, tmp_path, channel_count):
    stack = np.stack([STACK[0] + index for index in range(channel_count)], axis=1)
    tifffile.imwrite(tmp_path / "in.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    mrf("denoise", "in.tif", "--alpha", 0, "-o", "out.ome.tif")
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as output:
        assert output.series[0].axes == "ZCYX"
        np.testing.assert_array_equal(output.asarray(), stack)


def test_geotiff_pixel_size_reaches_the_table(mrf, tmp_path):
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3076, 0, 1, 9001)
    tags = [(33550, "d", 3, (10, 20, 0), True), (34735, "H", len(keys), keys, True)]
    tifffile.imwrite(tmp_path / "in.tif", STACK[0, 0], extratags=tags)
    mrf("segment", "in.tif", "-k", 2, "--table", "table.csv")
    assert [(float(row["area"]), row["units"]) for row in read_table(tmp_path / "table.csv")] == [
        (28800, "m^2")
    ] * 2
    with tifffile.TiffFile(tmp_path / "in.segmented.tif") as output:
        assert (output.is_imagej, output.pages[0].tags[33550].value) == (False, (10, 20, 0))


@pytest.mark.parametrize("bits", [8, 16])
def test_cielab_chroma_is_signed(mrf, tmp_path, bits):
    samples = RNG.normal(0, 4, (32, 32, 3)).round().astype(f"i{bits // 8}")
    samples[..., 0] += 100
    tifffile.imwrite(tmp_path / "in.tif", samples.view(f"u{bits // 8}"), photometric="cielab")
    mrf("denoise", "in.tif", "-o", "out.tif")
    assert abs(tifffile.imread(tmp_path / "out.tif").view(samples.dtype)[..., 1:]).mean() < 1.5


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_64_bit_tiff_with_a_predictor_is_written(mrf, tmp_path, dtype):
    pixels = STACK[0, 0].astype(dtype)
    differences = np.diff(pixels, axis=1, prepend=pixels.dtype.type(0))
    tifffile.imwrite(tmp_path / "in.tif", np.zeros(pixels.shape), compression="zlib", predictor=True)
    encoded = zlib.compress(differences.tobytes())
    with tifffile.TiffFile(tmp_path / "in.tif", mode="r+") as file:
        tags, offset = file.pages[0].tags, file.filehandle.seek(0, 2)
        file.filehandle.write(encoded)
        for code, value in {273: offset, 279: len(encoded), 317: 2, 339: 2 if dtype == "i8" else 1}.items():
            tags[code].overwrite(value)
    assert mrf("denoise", "in.tif", "--alpha", 0, "-o", "out.tif").status == 0
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), pixels, strict=True)


@pytest.mark.parametrize("profile", [b"not zlib", zlib.compress(RNG.bytes(99))[:40]])
def test_corrupt_icc_chunk_is_ignored(tmp_path, profile):
    Image.fromarray(STACK[0, 0]).save(path := tmp_path / "in.png")
    body, original = b"iCCPname\0\0" + profile, path.read_bytes()
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    [frame] = io.open_image(original[:33] + chunk + original[33:]).frames
    assert frame.icc_profile is None
    np.testing.assert_array_equal(frame.pixels, STACK[0, 0])


def test_nifti_extension_keeps_its_trailing_zeros(mrf, tmp_path):
    image = nibabel.Nifti1Image(STACK[0], np.eye(4))
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(40, b"\1" + bytes(55)))
    nibabel.save(image, tmp_path / "in.nii")
    mrf("denoise", "in.nii", "--alpha", 0, "-o", "out.nii")
    assert (tmp_path / "out.nii").read_bytes() == (tmp_path / "in.nii").read_bytes()


def write_identifiable(path):
    """Write an image in which every free-text field holds SUBJECT."""
    if path.suffix == ".nii":
        image = nibabel.Nifti1Image(STACK[0], np.diag([1, 2, 3, 1]))
        for name in ("descrip", "aux_file", "db_name", "intent_name"):
            image.header[name] = b"SUBJECT"
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"SUBJECT"))
        nibabel.save(image, path)
    elif path.suffix == ".png":
        (text := PngImagePlugin.PngInfo()).add_text("Author", "SUBJECT")
        (exif := Image.Exif()).get_ifd(0x8825)[18] = "SUBJECT"  # the GPS directory
        Image.fromarray(STACK[0, 0]).save(path, pnginfo=text, exif=exif, dpi=(254, 254))
    elif path.name == "page.tif":
        gdal = '<GDALMetadata><Item name="A">SUBJECT</Item><Item role="scale">0.5</Item></GDALMetadata>'
        tags = [(315, "s", 0, "SUBJECT", True), (42112, "s", 0, gdal, True)]
        tifffile.imwrite(path, STACK[0, 0], description="SUBJECT", metadata=None, extratags=tags)
    else:
        metadata = {"axes": "ZYX", "Name": "SUBJECT", "Info": "SUBJECT", "spacing": 2, "PhysicalSizeX": 2}
        tifffile.imwrite(path, STACK[0], imagej=path.name == "stack.tif", metadata=metadata)


@pytest.mark.parametrize("name", ["scan.nii", "photo.png", "page.tif", "stack.tif", "stack.ome.tif"])
def test_free_text_reaches_only_unstripped_images(mrf, tmp_path, name):
    write_identifiable(tmp_path / name)
    mrf("denoise", name, "--alpha", 0, "-o", f"kept.{name}")
    mrf("denoise", name, "--alpha", 0, "-o", f"stripped.{name}", "--strip-metadata")
    mrf("segment", name, "-k", 2, "-o", f"labels.{name}", "--uncertainty", f"map.{name}")
    assert b"SUBJECT" in (tmp_path / f"kept.{name}").read_bytes()
    [source] = io.open_image(tmp_path / name).frames
    for prefix in ("labels", "map", "stripped"):
        assert b"SUBJECT" not in (tmp_path / f"{prefix}.{name}").read_bytes()
        [output] = io.open_image(tmp_path / f"{prefix}.{name}").frames
        assert (output.shape, output.spacing, output.dpi) == (source.shape, source.spacing, source.dpi)
    np.testing.assert_array_equal(output.pixels, source.pixels)
    assert name != "page.tif" or b'role="scale">0.5' in (tmp_path / "stripped.page.tif").read_bytes()
