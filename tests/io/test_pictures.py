"""PNG, JPEG and their kin, made and checked by other libraries."""

import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from mrfcli import io
from mrfcli.errors import InputError, UsageError

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (12, 17, 3), np.uint8)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def copied(source, target, change=lambda pixels: pixels):
    document = io.read_image(source)
    io.write_image(target, (change(frame.pixels) for frame in document.frames), document)
    return target


def png_bytes(width, height, depth, rows, *chunks):
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 0, 0, 0, 0)), *chunks]
    chunks += [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    framed = (struct.pack(">I", len(b)) + k + b + struct.pack(">I", zlib.crc32(k + b)) for k, b in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_two_bit_grey_keeps_its_depth_key_and_text(tmp_path):
    chunks = (b"tRNS", b"\0\1"), (b"tEXt", b"Title\0Four greys")
    source = png_bytes(4, 1, 2, bytes([0, 0b00011011]), *chunks)
    frame = io.read_image(source).frames[0]
    assert (frame.pixels.tolist(), frame.alpha.tolist()) == ([[0, 1, 2, 3]], [[255, 0, 255, 255]])
    written = copied(source, tmp_path / "out.png")
    assert written.read_bytes()[24] == 2
    assert imagecodecs.png_decode(written.read_bytes())[0].T.tolist() == [
        [0, 85, 170, 255],
        [255, 0, 255, 255],
    ]
    with Image.open(written) as image:
        assert image.info["Title"] == "Four greys"


def test_sixteen_bit_colour_keeps_its_low_byte(tmp_path):
    rgba = RNG.integers(0, 65536, (9, 8, 4), np.uint16)
    written = copied(bytes(imagecodecs.png_encode(rgba)), tmp_path / "out.png", lambda rgb: rgb // 2)
    np.testing.assert_array_equal(imagecodecs.png_decode(written.read_bytes()), rgba // [2, 2, 2, 1])


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".pbm", ".tif"])
def test_one_bit_stays_one_bit_and_true_is_the_byte_one(tmp_path, suffix):
    page = RNG.random((70, 1003)) < 0.5
    Image.fromarray(page).save(source := tmp_path / f"in{suffix}")
    np.testing.assert_array_equal(io.read_image(source).frames[0].pixels.view(np.uint8), page)
    with Image.open(copied(source, tmp_path / f"out{suffix}")) as image:
        assert image.mode == "1"
        np.testing.assert_array_equal(image, page)


@pytest.mark.parametrize("suffix", [".png", ".gif", ".bmp", ".tif"])
def test_a_palette_comes_back_with_new_pixels_indexed(tmp_path, suffix):
    image = Image.fromarray(np.array([[0, 1, 2, 3]], np.uint8))
    image.putpalette(palette := [9, 9, 200, 250, 0, 0, 9, 9, 200, 0, 99, 0])
    image.save(source := tmp_path / f"in{suffix}", optimize=False)
    written = copied(source, tmp_path / f"out{suffix}", lambda rgb: rgb[:, [0, 3, 2, 3]])
    with Image.open(written) as image:
        assert (np.array(image).tolist(), image.getpalette()[:12]) == ([[0, 3, 2, 3]], palette)
    with Image.open(copied(source, tmp_path / f"new{suffix}", lambda rgb: rgb + 1)) as image:
        assert image.convert("RGB").getpixel((1, 0)) == (251, 1, 1)


@pytest.mark.parametrize("source_suffix", [".png", ".JPG", ".tif"])
@pytest.mark.parametrize("suffix", [".PNG", ".tif", ".jpeg"])
def test_profile_and_dpi_are_kept(tmp_path, source_suffix, suffix):
    source = tmp_path / f"größe 頁{source_suffix}"
    Image.fromarray(RGB).save(source, dpi=(300, 200), icc_profile=PROFILE)
    with Image.open(copied(source, tmp_path / f"new folder/é{suffix}")) as image:
        assert image.info["icc_profile"] == PROFILE
        assert [float(dpi) for dpi in image.info["dpi"]] == pytest.approx([300, 200], abs=0.02)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_is_turned_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(source := tmp_path / "in.jpg", exif=exif)
    with Image.open(source) as stored, Image.open(copied(source, tmp_path / "out.png")) as written:
        np.testing.assert_array_equal(written, ImageOps.exif_transpose(stored))
        assert 274 not in written.getexif()
        assert io.open_image(source).header.shape == written.size[::-1]


def test_a_cmyk_jpeg_is_read_as_rgb(tmp_path):
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(source := tmp_path / "cyan.jpg")
    document = io.read_image(source)
    assert document.lossy
    np.testing.assert_allclose(document.frames[0].pixels[0, 0], [0, 255, 255], atol=2)


@pytest.mark.parametrize("lossless", [True, False])
def test_webp_says_whether_it_is_lossy(tmp_path, lossless):
    Image.fromarray(RGB).save(source := tmp_path / "in.webp", lossless=lossless, icc_profile=PROFILE)
    assert io.open_image(source).lossy != lossless


def test_pnm_keeps_its_values_and_maximum(tmp_path):
    plain = b"P3 # a comment\n1 2\n1000\n0 1 999\n# another\n257 1000 3\n"
    assert io.read_image(plain).frames[0].pixels.tolist() == [[[0, 1, 999]], [[257, 1000, 3]]]
    expected = b"P6\n1 2\n1000\n" + struct.pack(">6H", 0, 1, 999, 257, 1000, 3)
    assert copied(plain, tmp_path / "out.ppm").read_bytes() == expected


def test_labels_show_in_a_viewer_and_keep_their_values(tmp_path):
    labels = np.arange(12).reshape(3, 4)
    io.write_labels(path := tmp_path / "labels.png", labels)
    with Image.open(path) as image:
        np.testing.assert_array_equal(image, labels)
        assert len(image.convert("RGB").getcolors()) == 12


def test_a_binarized_scan_keeps_only_its_geometry(tmp_path):
    Image.fromarray(RGB).convert("RGBA").save(
        source := tmp_path / "in.png", dpi=(254, 254), icc_profile=PROFILE
    )
    io.write_image(target := tmp_path / "out.png", RGB[..., 0] > 99, io.read_image(source))
    with Image.open(target) as image:
        assert (image.mode, image.info) == ("1", {"dpi": (254, 254)})


@pytest.mark.parametrize(
    ("pixels", "name", "cause"),
    [
        (np.zeros((5, 5), "f4"), "out.png", "float32"),
        (np.full((5, 5), -1, "i2"), "out.png", "int16"),
        (np.zeros((5, 5), "u2"), "out.bmp", "uint16"),
        (np.zeros((5, 5, 5), "u1"), "out.png", "a volume"),
        (np.zeros((1, 20000), "u1"), "out.webp", "16383"),
        (np.eye(5, dtype=bool), "out.jpg", "exact values"),
        (RNG.integers(0, 256, (30, 30, 3), np.uint8), "out.gif", "colours"),
        (RGB, "out.pgm", "colour"),
        (RGB[..., 0], "out.pbm", "grey"),
    ],
)
def test_a_format_that_would_lose_something_is_refused(tmp_path, pixels, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        io.write_image(tmp_path / name, pixels)
    assert not list(tmp_path.iterdir())


def test_outputs_are_checked_before_solving():
    like = io.document_of(io.Frame(np.zeros((5, 5), "f4")))
    io.check_output("labels.png", like, "labels")
    with pytest.raises(InputError, match="float32"):
        io.check_output("probabilities.png", like, "map")
    with pytest.raises(UsageError, match="known format"):
        io.check_output("out.docx", like)


@pytest.mark.parametrize(
    ("name", "stem", "image", "labels"),
    [
        ("a.b.NII.gz", "a.b", ".NII.gz", ".NII.gz"),
        ("dir.x/cells.ome.tif", "cells", ".ome.tif", ".ome.tif"),
        ("IMG.JPG", "IMG", ".png", ".png"),
        ("a.pgm", "a", ".pgm", ".png"),
        ("a.npz", "a", ".npy", ".npy"),
    ],
)
def test_names(name, stem, image, labels):
    assert io.split_name(name)[0] == stem
    assert (io.output_suffix(name), io.output_suffix(name, "labels")) == (image, labels)


def test_a_page_beyond_pillows_limit_is_read(tmp_path):
    side = 13_400  # 180 megapixels, which Pillow calls a decompression bomb
    io.write_image(path := tmp_path / "page.tif", np.broadcast_to(True, (side, side)))
    io.write_image(path := path.with_suffix(".png"), np.broadcast_to(True, (side, side)))
    assert io.read_image(path).frames[0].pixels.all()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (png_bytes(2**30, 2**30, 8, b"\0"), "1073741824 x 1073741824.*GiB"),
        (png_bytes(9000, 9000, 8, b"\0"), "9000 x 9000.*too short"),
        (png_bytes(0, 5, 8, b"\0"), "no pixels"),
        (b"P5 99999999 99999999 255\n", "GiB"),
        (png_bytes(1, 1, 8, b"\0\7").replace(b"IDATx", b"IDATy"), "checksum"),
        (b"", "empty"),
        (b"<html>", "known format"),
    ],
)
def test_a_false_header_is_refused_before_allocating(source, cause):
    with pytest.raises(InputError, match=cause):
        io.read_image(source)


def test_a_plain_png_imports_no_other_formats_library(tmp_path):
    Image.fromarray(RGB).save(source := tmp_path / "in.png")
    script = (
        "import sys, pathlib; from mrfcli import io; path = pathlib.Path(sys.argv[1]);"
        "image = io.read_image(path); io.write_image(path, image.frames[0].pixels, image);"
        "print({'tifffile', 'imagecodecs', 'nibabel'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, source], text=True) == "set()\n"


def test_a_grey_animation_is_grey_in_every_frame(tmp_path):
    stack = RGB.transpose(2, 0, 1)
    first, *rest = map(Image.fromarray, stack)
    first.save(source := tmp_path / "in.gif", save_all=True, append_images=rest)
    np.testing.assert_array_equal(io.read_image(source, volume=True).frames[0].pixels, stack)


def test_alpha_that_hides_nothing_is_no_obstacle(tmp_path):
    (image := Image.fromarray(RGB).convert("RGBA")).save(source := tmp_path / "in.png")
    np.testing.assert_array_equal(io.read_image(copied(source, tmp_path / "out.ppm")).frames[0].pixels, RGB)
    image.putalpha(254)
    image.save(source)
    with pytest.raises(InputError, match="transparency"):
        copied(source, tmp_path / "out.ppm")
