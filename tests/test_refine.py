"""`refine`: every way of writing scores, and defaults that improve on them."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import mrfcli
from mrfcli.model.contrast import FLOOR, edge_aware
from mrfcli.model.grid import Grid
from mrfcli.model.pixels import box_sums
from mrfcli.solvers.settings import SOLVERS

FIELD_METHODS = [method for method in SOLVERS if method != "primal-dual"]


def regions(shape=(96, 120), count=3):
    """Concentric bands."""
    places = np.indices(shape) / np.reshape(shape, (-1, *[1] * len(shape))) - 0.5
    return np.minimum(np.sqrt((places**2).sum(axis=0)) * 1.7 * count, count - 1).astype(np.uint8)


def softmax(logits):
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return (odds / odds.sum(axis=-1, keepdims=True)).astype(np.float32)


def noise(shape, count, reach):
    """Of unit variance, and smooth over `reach` pixels."""
    field = np.random.default_rng(reach).normal(size=(*(size + 2 * reach - 2 for size in shape), count))
    field = box_sums(box_sums(field, [reach] * len(shape)), [reach] * len(shape))
    return field / field.std()


def noisy(truth, reach=1):
    count = truth.max() + 1
    return softmax(2 * np.eye(count)[truth] + 1.2 * noise(truth.shape, count, reach))


@pytest.mark.parametrize("shape", [(96, 120), (40, 42, 44)])
@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize(("reach", "share_left"), [(1, 0.25), (4, 0.5)])
def test_defaults_remove_most_errors_and_a_guide_more(shape, count, reach, share_left):
    truth = regions(shape, count)
    scores = noisy(truth, reach)
    guide = truth * 50 + 5 * noise(shape, 1, 1)[..., 0]
    plain, guided = ((mrfcli.refine(scores, guide=each).image != truth).sum() for each in (None, guide))
    assert plain < share_left * (scores.argmax(axis=-1) != truth).sum()
    assert guided < 0.5 * plain


def test_confident_specks_and_blotches_go():
    truth = regions((150, 150), 2)
    for side in (1, 4):
        seen = truth.copy()
        for y, x in np.random.default_rng(0).integers(146, size=(60, 2)):
            seen[y : y + side, x : x + side] = 1 - truth[y, x]
        assert (mrfcli.refine(np.eye(2)[seen]).image != truth).sum() < 0.4 * (seen != truth).sum()


def test_clean_scores_keep_their_thin_lines_and_small_objects():
    truth = np.zeros((80, 80), np.uint8)
    truth[10, 5:70] = truth[30:33, 30:33] = truth[50:70, 20:60] = 1
    assert np.array_equal(
        mrfcli.refine(softmax(6 * np.eye(2)[truth] + 0.3 * noise(truth.shape, 2, 1))).image, truth
    )


def test_a_sure_background_does_not_hide_a_noisy_object():
    truth = regions((60, 60), 2)
    scores = np.pad(noisy(truth)[..., 1], ((500, 40), (70, 700)), constant_values=1)
    assert (mrfcli.refine(scores).image[500:560, 70:130] != truth).mean() < 0.03


def test_every_form_of_the_same_scores_gives_the_same_labels():
    scores = noisy(regions())
    expected = mrfcli.refine(scores, alpha=1).image
    first = np.moveaxis(scores, -1, 0).copy()
    for form, values in (
        (first, None),
        (first[None], None),
        (scores[None], None),
        (np.asfortranarray(scores), None),
        (scores.astype(np.float16), None),
        (np.rint(scores * 65535).astype(np.uint16), None),
        (np.log(first) + 7, "logits"),
        (-np.log(scores.astype(float)), "costs"),
    ):
        assert np.mean(mrfcli.refine(form, values=values, alpha=1).image != expected) < 1e-3


def test_one_channel_is_class_one_of_two():
    scores = noisy(regions(count=2))
    expected, one = mrfcli.refine(scores, alpha=1).image, scores[..., 1]
    logit = np.log(one / scores[..., 0])
    for form, values in (
        (one, None),
        (one[None, None], None),
        (one[..., None], None),
        (logit, "logits"),
        (-logit, "costs"),
    ):
        assert np.mean(mrfcli.refine(form, values=values, alpha=1).image != expected) < 1e-3


def test_the_class_axis_is_not_guessed():
    cube = np.random.default_rng(0).random((6, 7, 8))
    with pytest.raises(mrfcli.MrfError, match="--class-axis"):
        mrfcli.refine(cube, values="logits")
    with pytest.raises(mrfcli.MrfError, match="--class-axis none"):
        mrfcli.refine(cube)
    with pytest.raises(mrfcli.MrfError, match="--class-axis"):
        mrfcli.refine(np.full((3, 9, 3), 1 / 3))
    assert mrfcli.refine(cube, values="logits", guide=np.zeros((7, 8, 3))).image.shape == (7, 8)
    assert np.array_equal(mrfcli.refine(cube, class_axis="none", alpha=0).image, cube > 0.5)


@pytest.mark.parametrize("axis", ["auto", -1])
@pytest.mark.parametrize("form", [np.log, lambda p: -np.log(p), lambda p: 1 - p, lambda p: 3 * p[..., :1]])
def test_other_scores_are_not_taken_for_probabilities(form, axis):
    with pytest.raises(mrfcli.MrfError, match="--values"):
        mrfcli.refine(form(noisy(regions())), class_axis=axis)


@pytest.mark.parametrize("method", FIELD_METHODS)
def test_certainty_nan_and_extreme_scales_with_every_solver(method):
    truth = regions((12, 14))
    scores = np.eye(3)[truth]
    scores[0, 0, 1] = np.nan
    result = mrfcli.refine(scores, alpha=1, method=method, probabilities=True)
    assert np.array_equal(result.image, truth)
    assert result.details["non_finite_pixels"] == 1
    assert result.probabilities.min() >= 0
    assert np.allclose(result.probabilities.sum(axis=-1), 1, atol=1e-5)
    costs = 1e9 * (1 - np.eye(3))[truth]
    costs[truth == 0, 2] = np.inf
    for alpha in (1e-6, 1e6):
        result = mrfcli.refine(costs, values="costs", alpha=alpha, method=method)
        assert np.array_equal(result.image, truth)


def test_costs_and_alpha_are_the_energy_as_given():
    costs = np.random.default_rng(0).normal(size=(20, 30, 4))
    result = mrfcli.refine(costs, values="costs", alpha=0.7, settings={"pairwise.neighbors": 4})
    x = result.image
    pairs = (x[1:] != x[:-1]).sum() + (x[:, 1:] != x[:, :-1]).sum()
    assert result.energy == pytest.approx(np.take_along_axis(costs, x[..., None], -1).sum() + 0.7 * pairs)


def test_the_fitted_alpha_follows_the_scale_of_the_costs_and_repeats_the_run():
    costs = -np.log(noisy(regions(), 3))
    first = mrfcli.refine(costs, values="costs")
    assert np.array_equal(mrfcli.refine(costs, config=first.spec).image, first.image)
    tiny, huge = (mrfcli.refine(costs * scale, values="costs").alpha / scale for scale in (1e-6, 1e9))
    assert tiny == pytest.approx(huge, rel=0.02)
    assert 0.49 < tiny / first.alpha < 2.01  # in nats, costs also say how often they are wrong


@pytest.mark.parametrize("guided", [False, True])
def test_a_good_classifier_of_fine_structure_is_not_made_worse(guided):
    height = noise((160, 160), 1, 5)[..., 0]
    truth = np.digitize(height, [-0.25, 0.25])  # the middle class is a winding line
    seen = height + 0.1 * noise(truth.shape, 1, 2)[..., 0]
    scores = softmax(16 * np.dstack([-0.25 - seen, 0 * seen, seen - 0.25]))
    labels = mrfcli.refine(scores, guide=seen if guided else None).image
    assert (labels != truth).sum() < 1.05 * (scores.argmax(axis=-1) != truth).sum()


def test_mask_observed_and_keep():
    scores = np.full((9, 9), 0.9)
    scores[2, 2] = scores[6, 6] = 0.0
    marks = np.indices((9, 9))[0]
    result = mrfcli.refine(
        scores, alpha=1e6, mask=marks > 0, keep=np.eye(9) * (marks < 4), probabilities=True
    )
    assert not result.image[0].any() and not result.probabilities[0].any()
    assert (result.image[2, 2], result.image[6, 6], result.image[1, 1]) == (1, 2, 2)
    assert mrfcli.refine(scores, alpha=0.01, observed=scores > 0).image.all()


def test_guides_of_any_depth_and_channels_agree():
    truth = regions()
    scores, guide = noisy(truth, 4), truth * np.uint8(60)
    expected = mrfcli.refine(scores, guide=guide).image
    for same in (
        guide * np.uint16(257),
        guide * 1e-30,
        guide * 1e200,
        np.dstack([guide] * 3),
        np.stack([guide] * 9),
    ):
        assert np.array_equal(mrfcli.refine(scores, guide=same).image, expected)
    with pytest.raises(mrfcli.MrfError, match=r"\(96, 119\).*\(96, 120\)"):
        mrfcli.refine(scores, guide=guide[:, 1:])


def test_edge_weights_follow_their_formula_and_ignore_wild_pixels():
    weights = edge_aware(Grid.regular((1, 5)), np.array([0, 0, 2, 2, 2]).reshape(1, 5, 1)).weights(0)
    assert weights[0] == pytest.approx([1, FLOOR + (1 - FLOOR) * np.exp(-2), 1, 1, 0])
    guide = (regions() * 50.0 + 5 * noise((96, 120), 1, 1)[..., 0])[..., None]
    before = edge_aware(Grid.regular((96, 120)), guide).modulation
    guide[0, 0], guide[0, 5] = np.nan, 3e4
    after = edge_aware(Grid.regular((96, 120)), guide).modulation
    assert after[:, 0, 0] == pytest.approx(1)
    assert np.allclose(after[:, 1:], before[:, 1:], atol=0.01)


@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("suffix", ["npy", "npz", "tif"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_files_as_people_save_them(mrf, tmp_path, count, axis, suffix):
    truth = regions((30, 40), count)
    scores = noisy(truth)
    save = {"npy": np.save, "npz": np.savez, "tif": tifffile.imwrite}[suffix]
    save(tmp_path / f"scores.{suffix}", np.moveaxis(scores, -1, axis))
    Image.fromarray(truth * 40).save(tmp_path / "guide.png")
    words = ("--guide", "guide.png", "-o", "out.png", "--probabilities", "p.npy")
    assert mrf("refine", f"scores.{suffix}", *words).status == 0
    assert np.array_equal(Image.open(tmp_path / "out.png"), mrfcli.refine(scores, guide=truth * 40).image)
    assert np.load(tmp_path / "p.npy").shape == scores.shape


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_a_grey_image_is_a_probability(mrf, tmp_path, mode):
    grey = np.uint8(255 * noisy(regions(count=2))[..., 1])
    Image.fromarray(grey).convert(mode).save(tmp_path / "map.png")
    assert mrf("refine", "map.png", "--alpha", 0).status == 0
    assert np.array_equal(Image.open(tmp_path / "map.refined.png"), grey > 127)


def test_a_label_image_is_pointed_to_denoise():
    assert "denoise" in mrfcli.refine(regions()).details["warnings"][0]


def test_a_nifti_keeps_its_geometry(mrf, tmp_path):
    nibabel = pytest.importorskip("nibabel")
    scores, affine = noisy(regions((10, 12, 14))), np.diag([1.0, 1, 3, 1])
    for name, array in (("all", scores), ("one", scores[..., 0])):
        nibabel.save(nibabel.Nifti1Image(array, affine), tmp_path / f"{name}.nii.gz")
        assert mrf("refine", f"{name}.nii.gz").status == 0
        written = nibabel.load(tmp_path / f"{name}.refined.nii.gz")
        expected = mrfcli.refine(array, class_axis=-1 if array.ndim == 4 else "none", spacing=(1, 1, 3))
        assert np.array_equal(written.affine, affine)
        assert np.array_equal(written.dataobj, expected.image)


def test_labels_that_are_mostly_wrong_are_still_recovered():
    rng, truth = np.random.default_rng(0), regions((120, 120), 5)
    seen = np.where(rng.random(truth.shape) < 0.7, rng.integers(5, size=truth.shape), truth)
    assert (mrfcli.refine(np.eye(5)[seen]).image != truth).mean() < 0.1


def test_a_tagged_stack_is_a_volume_unless_its_slices_sum_to_one(mrf, tmp_path):
    volume, classes = noisy(regions((6, 20, 22), 2))[..., 1], np.moveaxis(noisy(regions((20, 22))), -1, 0)
    for array, shape in ((volume, (6, 20, 22)), (classes, (20, 22))):
        tifffile.imwrite(tmp_path / "stack.tif", array, imagej=True, metadata={"axes": "ZYX"})
        assert mrf("refine", "stack.tif", "-o", "out.npy").status == 0
        assert np.load(tmp_path / "out.npy").shape == shape


SCORE_FORMS = {"probabilities": lambda p: p, "logits": np.log, "costs": lambda p: -np.log(p)}


@pytest.mark.parametrize("class_axis", [0, -1])
@pytest.mark.parametrize(
    ("actual", "declared"), [("probabilities", "costs"), ("logits", "costs"), ("costs", "logits")]
)
def test_scores_declared_in_reverse_order_are_refused(actual, declared, class_axis):
    scores = np.moveaxis(SCORE_FORMS[actual](noisy(regions())), -1, class_axis)
    with pytest.raises(mrfcli.MrfError, match=f"use --values {actual}"):
        mrfcli.refine(scores, values=declared)
    assert not mrfcli.refine(scores, values=actual, alpha=1).warnings
    assert not mrfcli.refine(scores + 2, values=declared, alpha=1).warnings


@pytest.mark.parametrize("declared", ["costs", "logits"])
@pytest.mark.parametrize("scale", [np.float32(1), np.uint8(255)])
def test_one_channel_of_probabilities_is_not_taken_for_costs_or_logits(declared, scale):
    scores = (noisy(regions(count=2))[..., 1] * scale).astype(scale.dtype)
    with pytest.raises(mrfcli.MrfError, match="use --values probabilities"):
        mrfcli.refine(scores, values=declared)


def test_two_costs_that_sum_to_one_are_used_with_a_warning(mrf):
    scores = noisy(regions(count=2))
    np.save("costs.npy", 1 - scores)
    (summary,) = mrf("refine", "costs.npy", "--values", "costs", "--alpha", 0, "--json").summaries
    assert "--values probabilities" in summary["warnings"][0]
    assert np.array_equal(np.load(summary["output"]), scores.argmax(axis=-1))


def test_guide_channels_in_different_units_count_alike():
    truth = regions()
    scores, rng = noisy(truth), np.random.default_rng(0)
    guide = np.dstack([truth == 1, truth == 2]) + rng.normal(0, 0.05, (*truth.shape, 2))
    expected = mrfcli.refine(scores, guide=guide, alpha=8).image
    assert np.mean(mrfcli.refine(scores, guide=guide * [1000, 1], alpha=8).image != expected) < 1e-3
