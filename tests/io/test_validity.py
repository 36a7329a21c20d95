"""No-data values, mask directories and transparency are excluded by every command, and kept in outputs."""

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from mrfcli import io

Y, X = np.indices((48, 60))
CLASSES = (Y // 12 + X // 15) % 2
VALID = X + Y > 24
NOISE = np.random.default_rng(0).normal(0, 1, (48, 60, 3))
GRAY = (90 + 70 * CLASSES + 8 * NOISE[..., 0]).astype(np.uint8)


def write_geotiff(path, pixels, no_data, **options):
    options = {"photometric": "minisblack", "planarconfig": "contig" if pixels.ndim == 3 else None} | options
    tifffile.imwrite(path, pixels, extratags=[(42113, "s", 0, str(no_data), True)], metadata=None, **options)


def write_declared(directory, declaration, pixels, hidden_value):
    """Write `pixels` with `hidden_value` outside VALID, and return the path."""
    pixels, alpha = np.where(VALID, pixels, hidden_value).astype(np.uint8), VALID * np.uint8(255)
    path = directory / f"in{hidden_value}.{'png' if declaration == 'png alpha' else 'tif'}"
    if declaration == "png alpha":
        Image.fromarray(np.dstack([pixels, alpha])).save(path)
    elif declaration == "no-data":
        write_geotiff(path, pixels, hidden_value)
    elif declaration == "extra alpha":
        samples = np.dstack([pixels, alpha, pixels])
        tifffile.imwrite(path, samples, photometric="minisblack", extrasamples=(2, 0), planarconfig="contig")
    else:
        with tifffile.TiffWriter(path) as writer:
            writer.write(pixels, metadata=None)
            writer.write(pixels[::2, ::2], subfiletype=1, metadata=None)
            writer.write(VALID, subfiletype=4, photometric="mask", metadata=None)
            writer.write(VALID[::2, ::2], subfiletype=5, photometric="mask", metadata=None)
    return path


@pytest.mark.parametrize("declaration", ["no-data", "mask directory", "png alpha", "extra alpha"])
@pytest.mark.parametrize("command", [("denoise",), ("segment", "-k", 2), ("binarize",), ("refine",)])
def test_invalid_pixels_influence_nothing_and_stay_invalid(mrf, tmp_path, declaration, command):
    if command == ("refine",) and declaration == "extra alpha":
        command = ("refine", "--values", "logits", "--alpha", 1)
    frames = []
    for hidden_value in (0, 255):
        finished = mrf(*command, write_declared(tmp_path, declaration, GRAY, hidden_value), "--json")
        [frame] = io.open_image(finished.summaries[0]["output"]).frames
        frames.append(frame)
    np.testing.assert_array_equal(frames[0].pixels[VALID], frames[1].pixels[VALID])
    if command == ("binarize",):
        assert frames[0].pixels[~VALID].all()
    if command != ("binarize",) or "alpha" not in declaration:
        np.testing.assert_array_equal(io.get_valid_pixels(frames[0]), VALID)
    if command[0] == "segment":
        assert np.mean(frames[0].indices != (CLASSES + 1) * VALID) < 0.002


def test_noise_leaves_the_no_data_set_unchanged(mrf, tmp_path):
    write_geotiff(tmp_path / "in.tif", np.where(VALID, 3, 0).astype(np.uint8), 0)
    mrf("noise", "in.tif", "--gaussian", 9, "-o", "out.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif") != 0, VALID)


def test_each_band_has_its_own_no_data(mrf, tmp_path):
    clean = 500 + 150 * CLASSES[..., None] * np.array([1, -1, 1])
    bands = (clean + 20 * NOISE).astype(np.float32)
    bands[:, :25, 1] = -9999
    write_geotiff(tmp_path / "in.tif", np.dstack([bands, np.full(X.shape, -9999, np.float32)]), -9999)
    mrf("denoise", "in.tif", "-o", "out.tif")
    restored = tifffile.imread(tmp_path / "out.tif")[..., :3]
    np.testing.assert_array_equal(restored == -9999, bands == -9999)
    assert (restored - clean)[:, :25, [0, 2]].std() < 10
    assert (restored - clean)[:, 25:].std() < 10
    mrf("segment", "in.tif", "-k", 2, "-o", "labels.npy")
    assert np.mean(np.load(tmp_path / "labels.npy") != CLASSES + 1) < 0.002


def test_palette_no_data_is_an_index_and_equal_colors_stay_distinct(mrf, tmp_path):
    expected = np.where(VALID, CLASSES, 7).astype(np.uint8)  # all three entries are black
    noisy = np.where(VALID & (NOISE[..., 0] > 2), 1 - expected, expected)
    color_map = np.zeros((3, 256), np.uint16)
    write_geotiff(tmp_path / "in.tif", noisy, 7, photometric="palette", colormap=color_map)
    mrf("denoise", "in.tif", "-o", "out.tif")
    restored = tifffile.imread(tmp_path / "out.tif")
    np.testing.assert_array_equal(restored == 7, ~VALID)
    assert np.mean(restored != expected) < 0.5 * np.mean(noisy != expected)


def test_gray_gif_keeps_its_transparent_set(mrf, tmp_path):
    indices = np.where(VALID, np.where(GRAY == 90, 91, GRAY), 90).astype(np.uint8)
    Image.fromarray(indices).convert("P").save(tmp_path / "in.gif", transparency=90, optimize=False)
    mrf("denoise", "in.gif", "-o", "out.gif")
    with Image.open(tmp_path / "out.gif") as output:
        np.testing.assert_array_equal(np.array(output.convert("RGBA"))[..., 3] != 0, VALID)


@pytest.mark.parametrize("declaration", ["no-data", "mask directory"])
def test_validity_becomes_transparency_in_a_png(mrf, tmp_path, declaration):
    mrf("denoise", write_declared(tmp_path, declaration, GRAY, 0), "--alpha", 0, "-o", "out.png")
    with Image.open(tmp_path / "out.png") as output:
        np.testing.assert_array_equal(np.array(output.convert("RGBA"))[..., 3] != 0, VALID)


def test_alpha_of_rgba_nifti_is_not_denoised(mrf, tmp_path):
    samples = np.dstack([GRAY, GRAY // 2, GRAY // 3, (200 + 9 * NOISE[..., 1]).astype(np.uint8)])
    voxels = samples.view([(name, "u1") for name in "RGBA"])[..., 0]
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / "in.nii")
    mrf("denoise", "in.nii", "-o", "out.nii")
    restored = np.asarray(nibabel.load(tmp_path / "out.nii").dataobj)
    np.testing.assert_array_equal(restored["A"], voxels["A"])
    assert (restored["R"] != voxels["R"]).any()


def test_no_data_of_a_further_image_is_not_a_class(mrf, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", GRAY)
    write_geotiff(tmp_path / "other.tif", np.where(X > 3, NOISE[..., 1], -9999).astype(np.float32), -9999)
    mrf("segment", "in.tif", "--with", "other.tif", "-k", 2, "-o", "labels.npy")
    assert np.mean((np.load(tmp_path / "labels.npy") != CLASSES)[X > 3]) < 0.002


def test_labels_keep_their_numbers_when_only_a_later_frame_is_transparent(mrf, tmp_path):
    first, second = (Image.fromarray(np.dstack([GRAY, alpha * np.uint8(255)])) for alpha in (X >= 0, VALID))
    first.save(tmp_path / "in.png", save_all=True, append_images=[second])
    mrf("segment", "in.png", "-k", 2, "-o", "labels.npy")
    assert np.mean(np.load(tmp_path / "labels.npy") != [CLASSES + 1, (CLASSES + 1) * VALID]) < 0.002


def test_four_classes_that_are_tagged_as_rgba_are_four_classes(mrf, tmp_path):
    labels = X // 15
    tifffile.imwrite(tmp_path / "in.tif", np.eye(4, dtype=np.float32)[labels], photometric="rgb")
    mrf("refine", "in.tif", "-o", "labels.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "labels.npy"), labels)


@pytest.mark.parametrize("declaration", ["no-data", "mask directory", "png alpha"])
def test_score_leaves_out_invalid_pixels(mrf, tmp_path, declaration):
    Image.fromarray((CLASSES + 1).astype(np.uint8)).save(plain := tmp_path / "plain.png")
    declared = write_declared(tmp_path, declaration, CLASSES + 1, 255)
    for pair in ((plain, declared), (declared, plain)):
        assert mrf("score", *pair, "--json").summaries[0]["error_rate"] == 0


def test_score_counts_errors_on_a_transparent_background_label(mrf, tmp_path):
    for name, labels in (("truth.png", X < 15), ("result.png", X < 30)):
        image = Image.fromarray(labels.astype(np.uint8))
        image.putpalette([0, 0, 0, 255, 0, 0])
        image.save(tmp_path / name, transparency=0)
    assert mrf("score", "result.png", "truth.png", "--json").summaries[0]["error_rate"] == 0.25


def test_labels_keep_their_numbers_when_only_a_later_page_has_a_mask(mrf, tmp_path):
    with tifffile.TiffWriter(tmp_path / "in.tif") as writer:
        writer.write(np.stack([GRAY, GRAY]), photometric="minisblack", metadata=None)
        writer.write(VALID, subfiletype=4, photometric="mask", metadata=None)
    mrf("segment", "in.tif", "-k", 2, "-o", "labels.npy")
    assert np.mean(np.load(tmp_path / "labels.npy") != [CLASSES + 1, (CLASSES + 1) * VALID]) < 0.002
    assert "mask directory" in mrf("denoise", "in.tif", "--alpha", 0, "-o", "out.ome.tif").stderr


@pytest.mark.parametrize("class_option", [("-k", 2), ()])
@pytest.mark.parametrize("cause", ["no-data", "NaN", "mask"])
def test_segment_writes_zeros_for_a_frame_without_valid_pixels(mrf, tmp_path, cause, class_option):
    pages = np.stack([GRAY, GRAY]).astype(np.float32)
    options = [*class_option, "--probabilities", "p.npy", "--uncertainty", "u.png", "--overlay", "o.png"]
    if cause == "mask":
        np.save("mask.npy", np.stack([X < 0, X >= 0]))
        options += ["--mask", "mask.npy"]
    else:
        pages[0] = np.nan if cause == "NaN" else -1
    for page in pages:
        tags = [(42113, "s", 0, "-1", True)] if cause == "no-data" else []
        tifffile.imwrite("in.tif", page, append=True, metadata=None, extratags=tags)
    process = mrf("segment", "in.tif", *options, "--table", "t.csv", "--save-spec", "s.yaml", "-o", "l.npy")
    assert process.status == 0 and "no valid pixel" in process.stderr
    labels, probabilities = np.load("l.npy"), np.load("p.npy")
    assert not labels[0].any() and np.mean(labels[1] != CLASSES + (cause != "NaN")) < 0.002
    np.testing.assert_allclose(probabilities.sum(axis=-1), [0 * X, 0 * X + 1], atol=1e-4)
    assert [line[:2] for line in (tmp_path / "t.csv").read_text().splitlines()[1:]] == ["2,", "2,"]
    assert "mean:" in (tmp_path / "s.yaml").read_text()


@pytest.mark.parametrize("command", ["denoise", "segment", "binarize", "refine"])
def test_a_tile_of_only_no_data_stays_no_data(mrf, tmp_path, command):
    write_geotiff(tmp_path / "in.tif", np.full(X.shape, -1, np.float32), -1)
    assert mrf(command, "in.tif", "-o", "out.tif").status == 0
    assert not io.get_valid_pixels(io.open_image("out.tif").frames[0]).any()


def test_a_mask_directory_is_refused_for_a_stack_before_solving(mrf, tmp_path, monkeypatch):
    monkeypatch.setattr("mrfcli.batch.denoising.denoise_page", lambda page: pytest.fail("solved"))
    with tifffile.TiffWriter(tmp_path / "in.tif") as writer:
        writer.write(np.stack([GRAY, GRAY]), photometric="minisblack", metadata=None)
        writer.write(VALID, subfiletype=4, photometric="mask", metadata=None)
    for options in (("-o", "out.ome.tif"), ("--volume", "--spacing", "3,1,1", "-o", "out.tif")):
        assert "cannot hold a mask directory" in mrf("denoise", "in.tif", *options).stderr
    assert mrf("binarize", "in.tif", "-o", "out.ome.tif").status == 0


@pytest.mark.parametrize("declaration", ["no-data", "mask directory", "png alpha"])
@pytest.mark.parametrize("role", ["image", "truth"])
def test_learn_leaves_out_invalid_pixels(mrf, tmp_path, declaration, role):
    arrays = {"image": GRAY, "truth": (CLASSES + 1).astype(np.uint8)}
    for name, array in (arrays | {"mask": VALID}).items():
        np.save(name, array)
    mrf(
        "learn", "image.npy", "--truth", "truth.npy", "--mask", "mask.npy", "--no-tune", "-o", "expected.yaml"
    )
    paths = {name: f"{name}.npy" for name in arrays}
    paths[role] = write_declared(tmp_path, declaration, arrays[role], 255)
    mrf("learn", paths["image"], "--truth", paths["truth"], "--no-tune", "-o", "actual.yaml")
    assert (tmp_path / "actual.yaml").read_text() == (tmp_path / "expected.yaml").read_text()


@pytest.mark.parametrize("declaration", ["no-data", "mask directory", "png alpha"])
def test_graph_export_has_a_variable_for_each_valid_pixel(mrf, tmp_path, declaration):
    path = write_declared(tmp_path, declaration, CLASSES + 1, 255)
    mrf("graph", "export", path, "--alpha", 1, "-o", "model.uai")
    _, variable_count, state_counts = (tmp_path / "model.uai").read_text().splitlines()[:3]
    assert (int(variable_count), set(state_counts.split())) == (VALID.sum(), {"2"})


def test_field_map_is_upright_and_zero_at_invalid_pixels(mrf, tmp_path):
    field = np.where(VALID, 9 * CLASSES - 4, 0).astype(np.float32)
    np.save("field.npy", np.stack([field, field]))
    for _ in range(2):
        tags = [(42113, "s", 0, "-9999", True), (274, "H", 1, 3, True)]
        stored = np.where(VALID, field, -9999)[::-1, ::-1]
        tifffile.imwrite("field.tif", stored, append=True, metadata=None, extratags=tags)
    for suffix in ("npy", "tif"):
        options = ("--size", "60x48x2", "--alpha", 0.2, "--iterations", 3, "-o", f"{suffix}.npy")
        assert mrf("sample", "--field-map", f"field.{suffix}", *options).status == 0
    np.testing.assert_array_equal(np.load("tif.npy"), np.load("npy.npy"))


@pytest.mark.parametrize("fill_value", [-1, np.nan])
def test_a_first_frame_without_valid_pixels_does_not_affect_the_second(mrf, tmp_path, fill_value):
    for name, second_page in (("in.tif", GRAY), ("labels.tif", CLASSES)):
        for page in (np.full(X.shape, fill_value), second_page):
            tags = [(42113, "s", 0, "-1", True)]
            tifffile.imwrite(name, page.astype(np.float32), append=True, metadata=None, extratags=tags)
    np.save("truth.npy", CLASSES)
    [scores] = mrf("score", "labels.tif", "truth.npy", "--json").summaries
    assert (scores["error_rate"], [frame["frame"] for frame in scores["frames"]]) == (0, [2])
    assert mrf("learn", "in.tif", "--truth", "truth.npy", "--no-tune").status == 0
    [summary] = mrf("denoise", "in.tif", "--alpha", 0, "--save-spec", "spec.yaml", "--json").summaries
    assert summary["spec"]["preset"] == "grey" and "preset: grey" in (tmp_path / "spec.yaml").read_text()


def test_negative_no_data_is_not_a_photon_count(mrf, tmp_path):
    bands = np.dstack([np.where(VALID, 400, -9999), np.where(X > 9, 100, -9999)]).astype(np.float32)
    write_geotiff(tmp_path / "in.tif", bands, -9999)
    mrf("noise", "in.tif", "--poisson", 1, "-o", "out.tif")
    noisy = tifffile.imread(tmp_path / "out.tif")
    np.testing.assert_array_equal(noisy == -9999, bands == -9999)
    assert noisy[VALID, 0].std() == pytest.approx(20, rel=0.1)
