"""The brain preset on a phantom: bias, partial volumes, priors and structures; and `mrf segment` on files."""

import csv

import nibabel
import numpy as np
import pytest
from phantoms import brain, dice, noisy, regions, slabs
from PIL import Image

from mrfcli import MrfError, segment

PHANTOM = brain(side=48, bias=0.4)
INSIDE = PHANTOM.tissues > 0


def mean_dice(found, truth):
    return np.mean([dice(found == label, truth == label) for label in range(1, truth.max() + 1)])


@pytest.fixture(scope="module")
def tissues():
    return segment(PHANTOM.image, config="brain", probabilities=True)


def test_a_bias_field_is_found_and_costs_almost_nothing(tissues):
    even = segment(brain(side=48).image, config="brain")
    uncorrected = segment(PHANTOM.image, config="brain", settings={"unary.bias": 0})
    score = mean_dice(tissues.image, PHANTOM.tissues)
    assert mean_dice(even.image, PHANTOM.tissues) - 0.01 < score
    assert mean_dice(uncorrected.image, PHANTOM.tissues) + 0.015 < score
    assert np.log(tissues.maps["bias"] / PHANTOM.gain)[INSIDE].std() < 0.02
    np.testing.assert_allclose(tissues.maps["corrected"] * tissues.maps["bias"], PHANTOM.image, rtol=1e-5)


def test_a_background_that_was_rescaled_or_resampled_is_still_outside(tissues):
    image = PHANTOM.image.astype(np.float32)
    ripple = np.random.default_rng(0).laplace(0, 1e-4 * image.max(), image.shape) * ~INSIDE
    for changed in ((image - image.mean()) / image.std(), image + ripple):
        labels = segment(changed, config="brain").image
        assert ((labels > 0) == INSIDE).mean() > 0.999 and (labels == tissues.image).mean() > 0.99


def test_a_volume_with_no_background_says_so(tissues):
    unstripped = PHANTOM.image + np.random.default_rng(0).rayleigh(8, INSIDE.shape)
    assert "--mask" in segment(unstripped, config="brain").details["warnings"][0]
    assert "warnings" not in tissues.details


def test_each_channel_has_its_own_gain():
    truth = regions((80, 96), 2)
    ramp = np.linspace(0.75, 1.25, 96) * np.ones((80, 1))
    gains = np.dstack([ramp, 2 - ramp])
    result = segment(
        noisy(np.dstack([100 + 40.0 * truth] * 2) * gains, 4), 2, channel_axis=-1, settings={"unary.bias": 2}
    )
    assert (result.image == truth).mean() > 0.999
    assert np.log(result.maps["bias"] / gains).std(axis=(0, 1)).max() < 0.01


def test_fractions_are_nearer_the_truth_than_probabilities(tissues):
    fractions = tissues.maps["fractions"]
    np.testing.assert_allclose(fractions.sum(axis=-1), INSIDE, atol=1e-4)
    np.testing.assert_allclose(tissues.probabilities.sum(axis=-1), INSIDE, atol=1e-4)
    plain = (PHANTOM.atlas.sum(axis=-1) == 0) & (PHANTOM.fractions.sum(axis=-1) == 1)
    ours, odds = (np.square(m - PHANTOM.fractions)[plain].mean() for m in (fractions, tissues.probabilities))
    assert ours < 0.6 * odds


def test_the_fitted_spec_corrects_and_labels_the_same_way(tissues):
    assert (segment(PHANTOM.image, config=tissues.spec).image == tissues.image).all()


def test_zero_and_nan_around_the_brain_are_outside(tissues):
    assert ((tissues.image > 0) == INSIDE).all()
    image = np.where(INSIDE, PHANTOM.image, np.nan)
    image[24, 10, 24] = np.nan
    assert ((segment(image, config="brain").image > 0) == INSIDE).all()


def test_a_zero_inside_a_given_mask_takes_its_neighbours_tissue():
    image, truth = slabs()
    image[14, 9, 9] = 0
    assert (segment(image, config="brain", mask=truth).image == truth).all()


@pytest.mark.parametrize("full", [1, 255])
def test_priors_name_the_classes_and_separate_those_that_look_alike(full):
    truth = regions((80, 96), 3)
    priors = np.eye(3)[np.roll(truth, 2, axis=0)] * full  # exactly 0 or 1, and a little misplaced
    result = segment(noisy(np.array([2, 0, 0])[truth], 0.2), priors=priors, probabilities=True)
    assert np.isfinite(result.probabilities).all()
    assert dice(result.image == 0, truth == 0) > 0.995
    assert (result.image == truth).mean() > 0.95


def test_tissues_and_structures_are_better_together_than_apart(tissues):
    together = segment(PHANTOM.image, config="brain", structures=PHANTOM.atlas, settings={"atlas.tissues": 2})
    priors = np.concatenate([(1 - PHANTOM.atlas.sum(axis=-1, keepdims=True)).clip(0), PHANTOM.atlas], axis=-1)
    alone = {"unary.partial_volume": False, "unary.components": 3, "unary.pooling": 0}
    apart = segment(PHANTOM.image, config="brain", priors=priors, settings=alone).image.astype(int) - 1
    found = together.maps["structures"]
    assert mean_dice(found, PHANTOM.structures) > mean_dice(apart, PHANTOM.structures) + 0.03
    assert mean_dice(together.image, PHANTOM.tissues) > mean_dice(tissues.image, PHANTOM.tissues) + 0.005
    assert (together.image[found > 0] == 2).all()
    again = segment(PHANTOM.image, config=together.spec, structures=PHANTOM.atlas)
    assert (again.maps["structures"] == found).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structures": PHANTOM.atlas}, "--structure-tissues"),
        ({"structures": PHANTOM.atlas, "settings": {"atlas.tissues": [2, 7]}}, "tissue 7"),
        ({"priors": PHANTOM.atlas, "k": 3}, "disagrees"),
        ({"priors": [PHANTOM.gain - 1] * 3}, "not negative"),
        ({"priors": [np.ones((4, 4, 4))] * 3}, r"\(4, 4, 4\)"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(MrfError, match=message):
        segment(PHANTOM.image, config="brain", **options)


def save_volume(name, array):
    volume = nibabel.Nifti1Image(array, np.diag([1, 2, 1.5, 1]))
    volume.header.set_xyzt_units("mm")
    nibabel.save(volume, name)


def load_volume(name):
    return np.asarray(nibabel.load(name).dataobj)


def test_the_command_writes_every_output(mrf):
    image, truth = slabs()
    save_volume("t1.nii.gz", image)
    save_volume("priors.nii.gz", 0.2 + 0.4 * np.eye(4, dtype=np.float32)[truth][..., 1:])
    save_volume("core.nii.gz", np.pad(np.ones((4, 4, 4), np.float32), 8))
    maps = ("probabilities", "uncertainty", "fractions", "bias", "corrected", "structure-labels")
    done = mrf(
        *("segment", "t1.nii.gz", "--config", "brain", "--prior", "priors.nii.gz", "--json"),
        *("--structure", "core.nii.gz", "--structure-tissues", "2"),
        *("--overlay", "look.png", "--table", "classes.csv"),
        *(word for name in maps for word in (f"--{name}", f"{name}.nii.gz")),
    )
    assert (load_volume(done.summaries[0]["output"]) == truth).all()
    assert (load_volume("probabilities.nii.gz").argmax(axis=-1) + 1 == truth)[truth > 0].all()
    assert load_volume("uncertainty.nii.gz").max() < 0.5
    assert load_volume("structure-labels.nii.gz").sum() == 64
    assert Image.open("look.png").mode == "RGB"
    with open("classes.csv", newline="") as file:  # noqa: PTH123
        rows = [(row["kind"], float(row["volume"]), row["units"]) for row in csv.DictReader(file)]
    assert rows == [("tissue", 3 * 196 * n, "mm^3") for n in (5, 4, 5)] + [("structure", 3 * 64, "mm^3")]


def test_a_nifti_box_is_in_the_files_own_axes(mrf):
    truth = np.zeros((28, 24, 20), bool)
    truth[12:22, 8:16, 4:10] = True
    save_volume("scan.nii", noisy(truth, 0.1))
    assert mrf("segment", "scan.nii", "--box", "10,6,2,24,18,12").status == 0
    assert dice(load_volume("scan.segmented.nii") == 1, truth) > 0.99


def test_a_saved_spec_and_a_batch_give_the_same_bytes(mrf, tmp_path):
    truth = regions((60, 70), 3)
    for seed, name in enumerate("abc"):
        Image.fromarray(noisy(60.0 * truth + 60, 20, seed).clip(0, 255).astype(np.uint8)).save(f"{name}.png")
    mrf("segment", "c.png", "-k", 3, "-o", "alone.png", "--save-spec", "fitted.yaml", "--overlay", "o/")
    mrf("segment", "c.png", "--config", "fitted.yaml", "-o", "again.png")
    mrf("segment", "a.png", "b.png", "c.png", "-k", 3, "-o", "out/", "--jobs", 1)
    assert (
        len({(tmp_path / name).read_bytes() for name in ("alone.png", "again.png", "out/c.segmented.png")})
        == 1
    )
    assert (np.array(Image.open("alone.png")) == truth).mean() > 0.99
    for name in ("unsure.png", "unsure.npy"):
        assert mrf("segment", "c.png", "-k", 3, "--uncertainty", name, "--overlay", "look.jpg").status == 0
    assert (np.array(Image.open("unsure.png")) == np.rint(255 * np.load("unsure.npy"))).all()
    refused = mrf("segment", "c.png", "--bias", "bias.npy")
    assert refused.status == 2 and "unary.bias" in refused.stderr
