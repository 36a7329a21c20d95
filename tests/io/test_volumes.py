"""NIfTI, bare arrays, and the files that must share a grid with them."""

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from mrfcli import io
from mrfcli.errors import InputError

RNG = np.random.default_rng(0)
OBLIQUE = np.array([[0.8, -0.6, 0, 10], [0.6, 0.8, 0, -20], [0, 0, 5, 30], [0, 0, 0, 1]])


def nifti(path, array, affine=OBLIQUE, scaling=None, kind=nibabel.Nifti1Image):
    image = kind(array, affine)
    image.set_qform(np.diag([1, 1, 5, 1]), "scanner")
    image.set_sform(affine, "mni")
    if scaling:
        image.header.set_slope_inter(*scaling)
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_nifti_keeps_geometry_and_scaling_and_labels_are_unscaled(tmp_path, suffix, kind):
    raw = RNG.integers(-30000, 30000, (4, 5, 6, 1), np.int16)
    source = nibabel.load(path := nifti(tmp_path / f"in{suffix}", raw, scaling=(0.37, -11), kind=kind))
    document = io.read_image(path)
    [frame] = document.frames
    assert frame.spacing == (1, 1, 5)
    np.testing.assert_allclose(frame.pixels, source.get_fdata()[..., 0], atol=2e-3)
    labels, chances = raw[..., 0] % 3, RNG.random((4, 5, 6, 3), np.float32)
    for write, array, stored, slope in (
        (io.write_image, frame.pixels, raw, 0.37),
        (io.write_labels, labels, labels[..., None].astype(np.uint8), 1),
        (io.write_map, chances, chances, 1),
    ):
        write(target := tmp_path / f"out{suffix}", array, document)
        written = nibabel.load(target, mmap=False)
        np.testing.assert_array_equal(written.dataobj.get_unscaled(), stored, strict=True)
        assert written.dataobj.slope == pytest.approx(slope)
        assert (written.header["qform_code"], written.header["sform_code"]) == (1, 4)
        np.testing.assert_array_equal(written.get_qform(), source.get_qform())
        np.testing.assert_array_equal(written.get_sform(), source.get_sform())


def test_nifti_time_points_are_frames_and_extensions_survive(tmp_path):
    series = RNG.random((4, 5, 6, 3)).astype(">f4")
    image = nibabel.Nifti1Image(series, OBLIQUE, nibabel.Nifti1Header(endianness=">"))
    image.header.set_zooms((1, 1, 5, 2.5))
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"resting state"))
    nibabel.save(image, source := tmp_path / "in.nii")
    document = io.read_image(source)
    np.testing.assert_array_equal(document.frames[2].pixels, series[..., 2])
    io.write_image(target := tmp_path / "out.nii", (frame.pixels for frame in document.frames), document)
    assert target.read_bytes() == source.read_bytes()


def test_a_mask_must_lie_on_the_same_grid(tmp_path):
    ones = np.ones((4, 5, 6), np.uint8)
    like = io.read_image(nifti(tmp_path / "t1.nii", ones))
    rounded = OBLIQUE + np.pad(np.full((3, 4), 1e-4), ((0, 1), (0, 0)))
    assert io.read_mask(nifti(tmp_path / "near.nii", ones, rounded), like)[0].all()
    with pytest.raises(
        InputError, match=r"flipped.nii is 4 x 5 x 6 with affine \[\[-0.8.*t1.nii is .*\[\[0.8"
    ):
        io.read_mask(nifti(tmp_path / "flipped.nii", ones, OBLIQUE * [-1, 1, 1, 1]), like)
    with pytest.raises(InputError, match=r"4 x 5 x 5.*4 x 5 x 6"):
        io.read_mask(nifti(tmp_path / "short.nii", ones[..., 1:]), like)


def test_a_mask_means_the_same_however_it_was_saved(tmp_path):
    inside = RNG.random((6, 7)) < 0.5
    like = io.document_of(*[io.Frame(np.zeros((6, 7)))] * 2)
    np.save(tmp_path / "nan.npy", np.where(inside, 0.5, np.nan))
    tifffile.imwrite(tmp_path / "bool.tif", inside)
    Image.fromarray(inside).convert("RGBA").save(tmp_path / "opaque.png")
    Image.fromarray(np.dstack([inside * 0] * 3 + [inside * 255]).astype("u1")).save(tmp_path / "layer.png")
    Image.fromarray(inside).convert("L").save(tmp_path / "ringing.jpg", quality=95)
    for name, indices, palette in (
        ("white-first", ~inside, [255] * 3 + [0] * 3),
        ("no-black", inside, [68, 1, 84, 253, 231, 37]),
    ):
        image = Image.fromarray(indices.astype("u1"))
        image.putpalette(palette)
        image.save(tmp_path / f"{name}.png")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(io.read_mask(path, like), [inside] * 2, path.name)


def test_seeds_drawn_in_colour_are_numbered(tmp_path):
    strokes = np.array([[[0, 0, 0], [0, 0, 255], [255, 0, 0], [0, 0, 255]]], np.uint8)
    Image.fromarray(strokes).save(path := tmp_path / "seeds.png")
    [seeds], palette = io.read_labels(path)
    assert seeds.tolist() == [[0, 2, 1, 2]]
    np.testing.assert_array_equal(palette[seeds], strokes)


@pytest.mark.parametrize("shape", [(6, 7), (6, 7, 1), (6, 7, 3), (6, 7, 11), (11, 6, 7)])
@pytest.mark.parametrize("suffix", [".npy", ".tif"])
def test_a_guide_may_have_any_channels(tmp_path, shape, suffix):
    (np.save if suffix == ".npy" else tifffile.imwrite)(
        path := tmp_path / f"guide{suffix}", np.ones(shape, "u2")
    )
    [guide] = io.read_aligned(path, io.document_of(io.Frame(np.zeros((6, 7)))))
    assert (guide.shape, guide.pixels.size) == ((6, 7), np.prod(shape))


@pytest.mark.parametrize("shape", [(3, 6, 7), (6, 7, 3), (6, 7, 9), (6, 7), (1, 3, 6, 7)])
def test_scores_keep_their_stored_axes(tmp_path, shape):
    scores = np.asfortranarray(RNG.random(shape).astype(np.float16))
    np.save(tmp_path / "a.npy", scores)
    np.savez_compressed(tmp_path / "b.npz", probabilities=scores, spacing=[1, 1])
    tifffile.imwrite(tmp_path / "c.tif", scores, photometric="minisblack")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(
            io.read_scores(io.open_image(path)).array.squeeze(), scores.squeeze(), path.name
        )


def test_labels_from_nifti_scores_keep_the_affine(tmp_path):
    scores = io.read_scores(
        io.open_image(nifti(tmp_path / "scores.nii", probabilities := RNG.random((4, 5, 6, 3))))
    )
    np.testing.assert_array_equal(scores.array, probabilities)
    io.write_labels(
        target := tmp_path / "labels.nii", probabilities.argmax(scores.class_axis), scores.grid((4, 5, 6))
    )
    assert nibabel.load(target).shape == (4, 5, 6)
    np.testing.assert_allclose(nibabel.load(target).affine, OBLIQUE, atol=1e-6)


def test_an_array_keeps_its_channels_where_they_were(tmp_path):
    np.save(source := tmp_path / "in.npy", array := RNG.random((3, 6, 7)))
    document = io.read_image(source, channel_axis=0)
    assert document.frames[0].pixels.shape == (6, 7, 3)
    io.write_image(target := tmp_path / "out.npy", document.frames[0].pixels, document)
    np.testing.assert_array_equal(np.load(target), array)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.array([[{}]]), "pickled"), (np.ones((2, 2), complex), "real numbers"), (np.ones(4), "neither")],
)
def test_arrays_that_are_not_images_are_refused(tmp_path, array, cause):
    np.save(path := tmp_path / "odd.npy", array)
    with pytest.raises(InputError, match=f"odd.npy.*{cause}"):
        io.read_image(path)
