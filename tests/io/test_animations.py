"""GIF, APNG, WebP and PNM files of several frames, compared with Pillow and with known composites."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageSequence, PngImagePlugin

from mrfcli import io

RNG = np.random.default_rng(0)
PAGES = RNG.integers(0, 4, (3, 6, 7), np.uint8) * 80


def encode_animation(format_name, pages, **options):
    first, *rest = map(Image.fromarray, pages)
    first.save(file := BytesIO(), format_name, save_all=True, append_images=rest, **options)
    return file.getvalue()


def rewrite(document, suffix):
    io.write_image(file := BytesIO(), [frame.pixels for frame in document.frames], document, suffix=suffix)
    return file.getvalue()


def decode_with_pillow(data, mode="L"):
    return np.array([frame.convert(mode) for frame in ImageSequence.Iterator(Image.open(BytesIO(data)))])


@pytest.mark.parametrize("suffix", [".png", ".gif", ".webp"])
def test_equal_frames_are_kept(suffix):
    pages = PAGES[[0, 0, 1, 1, 1]]
    written = rewrite(io.document_of(*map(io.Frame, pages)), suffix)
    np.testing.assert_array_equal(decode_with_pillow(written), pages)
    np.testing.assert_array_equal([frame.samples[..., 0] for frame in io.open_image(written).frames], pages)


@pytest.mark.parametrize("format_name", ["GIF", "PNG"])
@pytest.mark.parametrize("disposal", [0, 1, 2])
def test_partial_frames_are_composited(format_name, disposal):
    pages = np.repeat(RNG.integers(0, 256, (1, 9, 11, 3), np.uint8), 4, axis=0)
    for index in range(1, 4):
        pages[index, index : index + 3, 2:6] = 60 * index
    source = encode_animation(format_name, pages, disposal=disposal)
    frames, expected = io.open_image(source).frames, decode_with_pillow(source, "RGB")
    for index in (3, 0, 2, 1):
        np.testing.assert_array_equal(frames[index].pixels, expected[index])


def test_apng_blends_over_the_previous_frame():
    pages = np.array([[[[200, 0, 0, 255]]], [[[0, 0, 100, 51]]]], np.uint8)
    frame = io.open_image(encode_animation("PNG", pages, blend=1)).frames[1]
    assert (frame.pixels.tolist(), frame.alpha) == ([[[160, 0, 20]]], None)


def test_apng_keeps_its_metadata_and_does_not_play_its_default_image():
    (text := PngImagePlugin.PngInfo()).add_text("Title", "cells")
    source = encode_animation("PNG", PAGES, default_image=True, pnginfo=text, dpi=(254, 254), loop=3)
    document = io.open_image(source)
    np.testing.assert_array_equal([frame.pixels for frame in document.frames], PAGES[1:])
    written = rewrite(document, ".png")
    np.testing.assert_array_equal(decode_with_pillow(written), PAGES)
    expected = {"Title": "cells", "dpi": (254, 254), "loop": 3, "default_image": True}
    assert expected.items() <= Image.open(BytesIO(written)).info.items()


@pytest.mark.parametrize("suffix", [".png", ".gif", ".webp"])
def test_transparency_that_starts_in_a_later_frame_is_kept(suffix):
    alphas = [None, np.where(PAGES[0] > 0, 255, 0).astype(np.uint8), None]
    written = rewrite(io.document_of(*(io.Frame(page, alpha=a) for page, a in zip(PAGES, alphas))), suffix)
    volume = io.open_image(written, volume=True).frames[0]
    expected = np.array([PAGES[0] >= 0, PAGES[0] > 0, PAGES[0] >= 0])
    np.testing.assert_array_equal(io.get_valid_pixels(volume), expected)
    np.testing.assert_array_equal(volume.samples[expected, 0], PAGES[expected])


@pytest.mark.parametrize("shape", [(2, 5, 6), (2, 5, 6, 3)])
def test_apng_keeps_16_bits(shape):
    pages = RNG.integers(0, 65536, shape, np.uint16)
    written = rewrite(
        io.document_of(*(io.Frame(page, -1 if page.ndim == 3 else None) for page in pages)), ".png"
    )
    np.testing.assert_array_equal([frame.pixels for frame in io.open_image(written).frames], pages)


@pytest.mark.parametrize("loop", [None, 0, 4])
def test_gif_keeps_its_loop_count(loop):
    source = encode_animation("GIF", PAGES, **{} if loop is None else {"loop": loop})
    assert Image.open(BytesIO(rewrite(io.open_image(source), ".gif"))).info.get("loop") == loop


def test_interlaced_gif_is_read():
    pixels = RNG.integers(0, 256, (40, 30), np.uint8)
    Image.fromarray(pixels).save(file := BytesIO(), "GIF", interlace=True)
    np.testing.assert_array_equal(io.open_image(file.getvalue()).frames[0].pixels, pixels)


def test_pbm_keeps_every_image():
    document = io.open_image(b"P1 3 1\n010 P4 # binary\n3 2\n\xa0\x40P1 1 1 1")
    expected = [[[1, 0, 1]], [[0, 1, 0], [1, 0, 1]], [[0]]]
    assert [frame.pixels.tolist() for frame in document.frames] == expected
    assert rewrite(document, ".pbm") == b"P4\n3 1\n\x40P4\n3 2\n\xa0\x40P4\n1 1\n\x80"


@pytest.mark.parametrize("max_value", [2, 4, 7, 100, 300, 1023])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_pgm_values_survive_any_maxval(max_value, suffix):
    written = rewrite(io.open_image(b"P2 3 1 %d\n0 1 %d\n" % (max_value, max_value)), suffix)
    assert io.open_image(written).frames[0].pixels.tolist() == [[0, 1, max_value]]
