"""The command and the Python API read a bare array's axes alike, or both refuse it."""

import numpy as np
import pytest

import mrfcli
from mrfcli import io

RNG = np.random.default_rng(0)


def make_blocks(shape):
    return (np.indices(shape)[1] // 9 % 2 * 90 + RNG.normal(80, 8, shape)).astype(np.uint8)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((40, 50), "YX"),
        ((40, 50, 1), "YX"),
        ((40, 50, 3), "YXC"),
        ((40, 50, 4), "YXC"),
        ((40, 50, 6), "ZYX"),
        ((20, 20, 20), "ZYX"),
        ((8, 20, 22, 2), "ZYXC"),
    ],
)
def test_command_and_function_agree(mrf, tmp_path, shape, axes):
    np.save(tmp_path / "in.npy", image := make_blocks(shape))
    [summary] = mrf("segment", "in.npy", "-k", 2, "-o", "out.npy", "--json").summaries
    result = mrfcli.segment(image, 2)
    assert summary["axes"] == result.details["axes"] == axes
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), result.image)


@pytest.mark.parametrize("shape", [(3, 40, 50), (2, 40, 50), (3, 8, 40, 50), (1, 3, 40, 50)])
def test_ambiguous_axes_are_refused(mrf, tmp_path, shape):
    np.save(tmp_path / "in.npy", image := make_blocks(shape))
    finished = mrf("segment", "in.npy", "-k", 2)
    assert (finished.status, "--channel-axis" in finished.stderr) == (1, True)
    with pytest.raises(mrfcli.MrfError, match="channel_axis"):
        mrfcli.denoise(image)


@pytest.mark.parametrize(
    ("options", "keywords", "axes"),
    [
        (("--volume",), {"channel_axis": None}, "ZYX"),
        (("--channel-axis", 0), {"channel_axis": 0}, "CYX"),
        (("--spacing", "2,1,1"), {"spacing": (2, 1, 1)}, "ZYX"),
        (("--mask", "mask.npy"), {"mask": np.ones((3, 40, 50))}, "ZYX"),
        (("--mask", "mask.npy"), {"mask": np.ones((40, 50))}, "CYX"),
    ],
)
def test_options_resolve_ambiguous_axes(mrf, tmp_path, options, keywords, axes):
    np.save(tmp_path / "in.npy", image := make_blocks((3, 40, 50)))
    np.save(tmp_path / "mask.npy", keywords.get("mask", 0))
    [summary] = mrf("segment", "in.npy", "-k", 2, *options, "--json").summaries
    assert summary["axes"] == mrfcli.segment(image, 2, **keywords).details["axes"] == axes


@pytest.mark.parametrize("transparent_columns", [0, 9])
def test_rgba_array_is_denoised_as_rgb(mrf, tmp_path, transparent_columns):
    rgb, visible = make_blocks((40, 50, 3)), np.indices((40, 50))[1] >= transparent_columns
    np.save(tmp_path / "in.npy", rgba := np.dstack([rgb, visible * np.uint8(255)]))
    expected = np.dstack([mrfcli.denoise(rgb, channel_axis=-1, mask=visible).image, rgba[..., 3]])
    [summary] = mrf("denoise", "in.npy", "-o", "out.npy", "--json").summaries
    result = mrfcli.denoise(rgba)
    assert summary["axes"] == result.details["axes"] == "YXC+alpha"
    np.testing.assert_array_equal(result.image, expected)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
    assert mrfcli.denoise(rgba, has_alpha=False).details["axes"] == "YXC"


def test_binarize_composites_an_rgba_array_on_white():
    ink = (np.indices((60, 80))[1] % 10 < 3) & (np.indices((60, 80))[0] % 20 < 12)
    rgba = np.zeros((60, 80, 4), np.uint8)
    rgba[..., 3] = 255 * ink
    np.testing.assert_array_equal(mrfcli.binarize(rgba).image, ~ink)


@pytest.mark.parametrize("noise_sigma", [0.5, 4])
@pytest.mark.parametrize("axis", [0, -1])
def test_logit_volume_is_not_read_as_classes(noise_sigma, axis):
    z, y, x = np.indices((20, 96, 96))
    volume = 3 * np.sign(30 - np.sqrt(9 * (z - 10) ** 2 + (y - 48) ** 2 + (x - 48) ** 2))
    classes = 6 * (z == (y // 24 * 4 + x // 24))
    noise = RNG.normal(0, noise_sigma, z.shape)
    with pytest.raises(mrfcli.MrfError, match="--class-axis none"):
        mrfcli.refine(np.moveaxis(volume + noise, 0, axis), values="logits")
    assert mrfcli.refine(np.moveaxis(classes + noise, 0, axis), values="logits", alpha=0).image.shape == (
        96,
        96,
    )


@pytest.mark.parametrize(("class_axis", "axes"), [(0, "CYX"), (-1, "YXC")])
def test_refine_states_the_stored_axes(mrf, tmp_path, class_axis, axes):
    np.save(tmp_path / "in.npy", np.moveaxis(RNG.dirichlet([1, 1, 1], (20, 22)), -1, class_axis))
    assert f"read as {axes}" in mrf("refine", "in.npy", "--alpha", 1).stderr


@pytest.mark.parametrize(
    ("shape", "class_axis", "expected"),
    [
        ((3, 9, 8), 0, "CYX"),
        ((9, 8, 3), -1, "YXC"),
        ((1, 3, 9, 8), 1, "CYX"),
        ((3, 7, 9, 8), 0, "CZYX"),
        ((9, 3, 8), 1, "YCX"),
        ((7, 9, 8), "none", "ZYX"),
        ((1, 9, 8), 0, "YX"),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_refine_states_the_same_axes_in_python_and_by_command(mrf, shape, class_axis, expected, order):
    logits = np.random.default_rng(0).normal(size=shape).copy(order)
    np.save("in.npy", logits)
    process = mrf("refine", "in.npy", "--values=logits", f"--class-axis={class_axis}", "--alpha=1", "--json")
    result = mrfcli.refine(logits, values="logits", class_axis=class_axis, alpha=1)
    assert process.summaries[0]["axes"] == result.details["axes"] == expected


@pytest.mark.parametrize(
    ("last_value", "options", "expected"),
    [
        (255, (), "YXC+alpha"),
        (255, ("--no-has-alpha",), "YXC"),
        (99, (), "YXC"),
        (99, ("--has-alpha",), "YXC+alpha"),
    ],
)
def test_has_alpha_overrides_the_inference(mrf, last_value, options, expected):
    samples = np.random.default_rng(0).integers(0, 255, (12, 14, 4), np.uint8)
    samples[..., 3] = last_value
    np.save("in.npy", samples)
    assert mrf("denoise", "in.npy", "--alpha", 0, *options, "--json").summaries[0]["axes"] == expected
    mrf("noise", "in.npy", "--gaussian", 9, *options, "-o", "noisy.npy")
    noisy = np.load("noisy.npy")
    assert (noisy[..., 3] == last_value).all() == ("alpha" in expected)
    errors = (noisy.astype(float) - samples)[..., : 4 - ("alpha" in expected)]
    [scores] = mrf("score", "noisy.npy", "in.npy", "--kind", "tone", *options, "--json").summaries
    assert scores["psnr"] == pytest.approx(10 * np.log10(255**2 / np.mean(errors**2)), abs=0.01)


def test_alpha_of_an_array_is_not_part_of_a_mask_or_of_seeds(tmp_path):
    expected = np.indices((12, 14)).sum(axis=0) < 9
    np.save(path := tmp_path / "mask.npy", np.dstack([expected] * 3 + [expected | True]) * np.uint8(255))
    like = io.document_of(io.Frame(expected))
    np.testing.assert_array_equal(io.read_mask(path, like)[0], expected)
    np.testing.assert_array_equal(io.read_labels(path, like).arrays[0], 255 * expected)
