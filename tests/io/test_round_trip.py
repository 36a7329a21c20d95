"""Whatever is written either reads back the same or is refused."""

from io import BytesIO

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mrfcli import io
from mrfcli.errors import InputError
from mrfcli.io.document import CannotHoldError

PICTURES = [".png", ".bmp", ".gif", ".webp", ".pnm"]
ARRAYS = [".tif", ".ome.tif", ".nii", ".nii.gz", ".npy"]
TYPES = ["?", "u1", "u2", "i1", "i2", "i4", "u4", "i8", "f2", "f4", "f8"]
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
seeds, sides = st.integers(0, 2**16), st.integers(1, 19)


def noise(seed, shape, dtype):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "fb":
        return (rng.normal(size=shape) if dtype.kind == "f" else rng.random(shape) < 0.5).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def through(suffix, like, write=io.write_image, arrays=None):
    buffer = BytesIO()
    write(buffer, arrays or [frame.pixels for frame in like.frames], like, suffix=suffix)
    return buffer.getvalue()


def shown(frame):
    """RGBA from 0 to 1, with the colour under clear pixels left out."""
    top = 1 if frame.pixels.dtype == bool else 2 ** (frame.bits or 8 * frame.pixels.itemsize) - 1
    rgb = np.broadcast_to(np.atleast_3d(frame.pixels) / top, (*frame.shape, 3))
    alpha = np.ones(frame.shape) if frame.alpha is None else frame.alpha / np.iinfo(frame.alpha.dtype).max
    return np.dstack([rgb * (alpha > 0)[..., None], alpha])


@st.composite
def pictures(draw):
    shape, seed = (draw(sides), draw(sides)), draw(seeds)
    dtype, bits = draw(st.sampled_from([("?", None), ("u1", 2), ("u1", 4), ("u1", None), ("u2", None)]))
    colour = dtype != "?" and bits is None and draw(st.booleans())
    pixels = noise(seed, (*shape, 3) if colour else shape, dtype)
    alpha = noise(seed + 1, shape, "u2" if dtype == "u2" else "u1") if draw(st.booleans()) else None
    return io.Frame(pixels % (1 << bits) if bits else pixels, -1 if colour else None, alpha=alpha, bits=bits)


@pytest.mark.parametrize("suffix", [*PICTURES, ".tif"])
@quick
@given(frame=pictures())
@example(frame=io.Frame(np.eye(5, dtype=bool)))
def test_a_picture_looks_the_same_or_is_refused(suffix, frame):
    try:
        first = io.read_image(through(suffix, io.document_of(frame)))
    except CannotHoldError:
        assert suffix not in (".png", ".tif")
        assert frame.alpha is not None or frame.pixels.dtype != bool  # every format holds a bilevel image
        return
    second = io.read_image(through(suffix, first))
    assert first.header.shape == frame.shape
    np.testing.assert_allclose(shown(first.frames[0]), shown(frame), atol=1e-9)
    np.testing.assert_array_equal(second.frames[0].pixels, first.frames[0].pixels, strict=True)


@pytest.mark.parametrize("suffix", ARRAYS)
@quick
@given(
    shape=st.lists(st.integers(5, 9), min_size=2, max_size=3),
    channels=st.sampled_from([(), (2,), (3,)]),
    dtype=st.sampled_from(TYPES),
    count=st.integers(1, 3),
    seed=seeds,
)
def test_arrays_keep_their_values(suffix, shape, channels, dtype, count, seed):
    count = 1 if suffix == ".npy" else count
    frames = [
        io.Frame(noise(seed + index, (*shape, *channels), dtype), -1 if channels else None)
        for index in range(count)
    ]
    document = io.document_of(*frames)
    for _ in range(2):  # the second time, under the first file's own metadata
        document = io.read_image(through(suffix, document))
        assert (document.header.shape, document.header.frames) == (tuple(shape), count)
        for found, frame in zip(document.frames, frames, strict=True):
            assert found.pixels.dtype == document.header.dtype
            np.testing.assert_array_equal(found.pixels, frame.pixels)


@pytest.mark.parametrize("suffix", [*PICTURES, *ARRAYS])
@quick
@given(shape=st.tuples(sides, sides), classes=st.sampled_from([1, 2, 3, 5, 17, 256, 300]), seed=seeds)
def test_labels_keep_their_values(suffix, shape, classes, seed):
    labels = np.random.default_rng(seed).integers(0, classes, shape)
    like = io.document_of(io.Frame(np.zeros(shape, np.float32)))
    try:
        stored = through(suffix, like, io.write_labels, [labels])
    except CannotHoldError:
        assert labels.max() > 255
        return
    np.testing.assert_array_equal(io.read_labels(stored).arrays[0], labels)


@pytest.mark.parametrize("suffix", [".png", ".gif", ".webp", ".tif"])
def test_frames_keep_their_order_and_timing(suffix):
    frames = [io.Frame(noise(seed, (6, 7), "u1"), duration=40 * (seed + 1)) for seed in range(3)]
    document = io.document_of(*frames)
    for _ in range(2):
        document = io.read_image(through(suffix, document))
        for found, frame in zip(document.frames, frames, strict=True):
            np.testing.assert_array_equal(shown(found), shown(frame))
            assert suffix == ".tif" or found.duration == frame.duration


@pytest.mark.parametrize("suffix", [*PICTURES, ".jpg", *ARRAYS])
def test_a_truncated_file_is_refused_in_one_line(suffix, tmp_path):
    whole = through(suffix, io.document_of(io.Frame(noise(0, (40, 50), "u1"))))
    path = tmp_path / f"cut{suffix}"
    for length in np.linspace(0, len(whole) - 30, 25, dtype=int):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"^[^\n]*cut\.[^\n]*$"):
            io.read_image(path)
