"""Any small image, in any format and layout, means the same as an input, a mask, seeds or a truth.

The files are written by Pillow, tifffile, nibabel and NumPy, never by the code under test.
"""

from io import BytesIO

import nibabel
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mrfcli import io
from mrfcli.errors import InputError

PALETTE = np.array([[0, 0, 0], [200, 9, 9], [9, 200, 9], [9, 9, 200]], np.uint8)
# The Pillow operation that stores a displayed image under each EXIF orientation.
STORING_OPERATIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
quick = settings(max_examples=12, deadline=None, derandomize=True, database=None)


def store_pages(pages, orientation):
    if orientation == 1:
        return pages
    return np.array([Image.fromarray(page).transpose(STORING_OPERATIONS[orientation]) for page in pages])


def encode_pillow(format_name, pages, orientation=None, indexed=False):
    images = [Image.fromarray(page) for page in store_pages(pages, orientation or 1)]
    for image in images if indexed else ():
        image.putpalette(PALETTE.tobytes())
    options = {"save_all": True, "append_images": images[1:]} if len(images) > 1 else {}
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    images[0].save(file := BytesIO(), format_name, lossless=True, optimize=False, **options)
    return file.getvalue()


def encode_tiff(pages, orientation, **options):
    options = {"photometric": "minisblack", "extratags": [(274, "H", 1, orientation)]} | options
    tifffile.imwrite(file := BytesIO(), store_pages(pages, orientation).squeeze(), **options)
    return file.getvalue()


def encode_tiff_with_overviews(pages, orientation):
    with tifffile.TiffWriter(file := BytesIO()) as writer:
        for page in store_pages(pages, orientation):
            writer.write(page, metadata=None, extratags=[(274, "H", 1, orientation)])
            writer.write(page[::2, ::2], metadata=None, subfiletype=1)
    return file.getvalue()


def encode_npy(pages):
    np.save(file := BytesIO(), np.asfortranarray(pages.squeeze(), ">f4"))
    return file.getvalue()


def encode_pgm(pages, text):
    header = b"P%d %d %d 6\n" % (2 if text else 5, pages.shape[2], pages.shape[1])
    rasters = (
        " ".join(map(str, page.ravel())).encode() + b"\n" if text else page.tobytes() for page in pages
    )
    return b"".join(header + raster for raster in rasters)


def encode_imagej(pages, orientation, axis):
    return encode_tiff(pages, orientation, imagej=True, metadata={"axes": (axis + "YX")[len(pages) == 1 :]})


COLOR_MAP = np.pad(PALETTE.T.astype(np.uint16) * 257, ((0, 0), (0, 252)))
ENCODERS = {
    "png": lambda pages, turn: encode_pillow("PNG", pages, turn),
    "palette png": lambda pages, turn: encode_pillow("PNG", pages, turn, indexed=True),
    "palette gif": lambda pages, _: encode_pillow("GIF", pages, indexed=True),
    "webp": lambda pages, turn: encode_pillow("WEBP", pages, turn),
    "tiff pages": lambda pages, turn: encode_tiff(pages, turn, metadata=None),
    "shaped tiff": encode_tiff,
    "white-is-zero tiff": lambda pages, turn: encode_tiff(255 - pages, turn, photometric="miniswhite"),
    "palette tiff": lambda pages, turn: encode_tiff(pages, turn, photometric="palette", colormap=COLOR_MAP),
    "tiff with overviews": encode_tiff_with_overviews,
    "imagej slices": lambda pages, turn: encode_imagej(pages, turn, "Z"),
    "imagej time points": lambda pages, turn: encode_imagej(pages, turn, "T"),
    "binary pgm": lambda pages, _: encode_pgm(pages, text=False),
    "text pgm": lambda pages, _: encode_pgm(pages, text=True),
    "npy": lambda pages, _: encode_npy(pages),
    "nifti": lambda pages, _: nibabel.Nifti1Image(pages.squeeze().astype("i2"), np.eye(4)).to_bytes(),
}


@st.composite
def label_pages(draw):
    shape = (draw(st.sampled_from([1, 2, 5])), draw(st.integers(5, 9)), draw(st.integers(5, 9)))
    return np.random.default_rng(draw(st.integers(0, 2**16))).integers(0, 4, shape, np.uint8)


def get_labels(frame):
    return frame.samples[..., 0] if frame.indices is None else frame.indices


@pytest.mark.parametrize("name", ENCODERS)
@quick
@given(pages=label_pages(), source_turn=st.integers(1, 8), input_turn=st.integers(1, 8), volume=st.booleans())
def test_every_role_reads_the_same_values(name, pages, source_turn, input_turn, volume):
    like = io.open_image(encode_tiff(pages, input_turn, metadata=None), volume=volume)
    source, expected = ENCODERS[name](pages, source_turn), store_pages(pages, input_turn)
    as_input = io.open_image(source, volume=True).frames[0]
    roles = {
        "seeds": io.read_labels(source, like).arrays,
        "truth": [get_labels(frame) for frame in io.read_aligned(source, like)],
    }
    for role, arrays in roles.items():
        np.testing.assert_array_equal(np.reshape(arrays, expected.shape), expected, role)
    np.testing.assert_array_equal(np.reshape(list(io.read_mask(source, like)), expected.shape), expected != 0)
    np.testing.assert_array_equal(get_labels(as_input), store_pages(pages, as_input.orientation).squeeze())


@pytest.mark.parametrize("suffix", [".png", ".gif", ".webp", ".pgm", ".tif", ".ome.tif", ".nii", ".npy"])
@quick
@given(pages=label_pages(), turn=st.integers(1, 8), volume=st.booleans())
def test_written_labels_are_read_back_beside_their_input(suffix, pages, turn, volume):
    pages[0] %= 2  # a page with fewer classes
    like, expected = (
        io.open_image(encode_tiff(pages, turn, metadata=None), volume=volume),
        store_pages(pages, turn),
    )
    arrays = expected.reshape(len(like.frames), *like.header.shape)
    io.write_labels(file := BytesIO(), list(arrays), like, suffix=suffix)
    np.testing.assert_array_equal(io.read_labels(file.getvalue(), like).arrays, arrays)


@pytest.mark.parametrize("volume", [False, True])
def test_bool_tiff_means_its_true_values(volume):
    mask = np.random.default_rng(0).random((5, 6, 7)) < 0.5
    like = io.open_image(encode_tiff(np.zeros(mask.shape, np.uint8), 1), volume=volume)
    tifffile.imwrite(file := BytesIO(), mask)
    source = file.getvalue()
    truths = [frame.pixels for frame in io.read_aligned(source, like)]
    for arrays in (list(io.read_mask(source, like)), io.read_labels(source, like).arrays, truths):
        np.testing.assert_array_equal(np.reshape(arrays, mask.shape), mask)


def test_no_data_is_outside_a_mask_and_unmarked_in_seeds():
    values = np.array([[[0, 1, 255], [2, 255, 1]]], np.uint8)
    source = encode_tiff(values, 1, extratags=[(42113, "s", 0, "255", True)])
    like = io.open_image(encode_tiff(values, 1))
    assert io.read_labels(source, like).arrays[0].tolist() == [[0, 1, 0], [2, 0, 1]]
    assert io.read_mask(source, like)[0].tolist() == [[False, True, False], [True, False, True]]


def test_seed_colors_are_numbered_across_pages():
    pages = PALETTE[np.array([[[0, 1]], [[3, 1]], [[3, 0]]])]
    tifffile.imwrite(file := BytesIO(), pages, photometric="rgb", metadata=None)
    assert np.array(io.read_labels(file.getvalue()).arrays).tolist() == [[[0, 1]], [[2, 1]], [[2, 0]]]


@pytest.mark.parametrize("compression", ["jpegxl", "jpegxr", "jpeg"])
def test_lossy_tiff_mask_is_thresholded(compression):
    mask = np.hypot(*(np.indices((64, 64)) - 30)) < 19
    level = {"jpegxl": 80, "jpegxr": 0.8, "jpeg": 90}[compression]
    source = encode_tiff(
        mask[None] * np.uint8(255), 1, compression=compression, compressionargs={"level": level}
    )
    assert (tifffile.imread(BytesIO(source))[~mask] != 0).any()
    np.testing.assert_array_equal(io.read_mask(source, io.open_image(source))[0], mask)


def test_geotiff_mask_at_another_position_is_refused():
    def encode_geotiff(easting):
        tags = [(33550, "d", 3, (10, 10, 0), True), (33922, "d", 6, (0, 0, 0, easting, 4e6, 0), True)]
        return encode_tiff(np.ones((1, 6, 7), np.uint8), 1, extratags=tags)

    like = io.open_image(encode_geotiff(5e5))
    assert io.read_mask(encode_geotiff(5e5 + 0.01), like)[0].all()
    with pytest.raises(InputError, match=r"500020.*500000.*same grid"):
        io.read_mask(encode_geotiff(5e5 + 20), like)
