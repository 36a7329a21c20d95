"""Fitting classes: known parameters, awkward numbers, and specs that repeat a run."""

import re

import numpy as np
import pytest
from phantoms import dice, noisy, regions, slabs

import mrfcli
from mrfcli import MrfError, segment
from mrfcli.fitting.gaussians import Gaussians
from mrfcli.fitting.hidden import HiddenField, fit_hidden_field, fit_labelled, independent
from mrfcli.fitting.observations import Observations
from mrfcli.fitting.texture import local_sums, texture_features
from mrfcli.spec.segmentation import Fitting
from mrfcli.terms.mixture import Component, Mixture
from mrfcli.threads import thread_limit

TRUTH = regions((80, 96), 3)
IMAGE = noisy(TRUTH, 0.5)


def errors(result, truth=TRUTH):
    return (result.image != truth).mean()


def test_costs_are_the_log_density_of_the_mixture():
    rng = np.random.default_rng(0)
    points = rng.normal(1000, 30, (700, 2))
    parts = [
        Component(mean=[990, 1010], covariance=[[400, 150], [150, 900]], weight=0.3),
        Component(mean=[1030, 1000], sd=[10, 25], weight=0.7),
    ]
    density = 0
    for part in parts:
        covariance, offsets = part.covariance_matrix(), points - part.mean
        squares = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1)
        density += part.weight * np.exp(-squares / 2) / (2 * np.pi * np.sqrt(np.linalg.det(covariance)))
    observations = Observations.of(points)
    costs = Gaussians.from_spec([parts], observations).costs(observations)
    np.testing.assert_allclose(costs[:, 0], -np.log(density), rtol=1e-5)


def test_a_plain_mixture_recovers_its_parameters_and_never_loses_likelihood():
    rng = np.random.default_rng(0)
    covariance = [[1, 0.6], [0.6, 2]]
    points = np.vstack(
        [rng.multivariate_normal([0, 0], covariance, 6000), rng.normal([4, 1], 0.7, (2000, 2))]
    )
    fit = fit_hidden_field(points, 2, settings=Fitting(tolerance=1e-4))
    first, second = fit.term(Mixture()).classes
    assert first.weight == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(first.covariance, covariance, atol=0.08)
    np.testing.assert_allclose(second.mean, [4, 1], atol=0.05)
    assert (np.diff([row["energy"] for row in fit.history.log]) < 0.05).all()


def test_the_field_recovers_means_and_unequal_spreads():
    image = 100.0 * TRUTH + np.array([10, 25, 40])[TRUTH] * noisy(0 * TRUTH, 1)
    classes = segment(image, 3).spec["unary"]["classes"]
    np.testing.assert_allclose([each["mean"] for each in classes], [0, 100, 200], atol=2)
    np.testing.assert_allclose([each["sd"] for each in classes], [10, 25, 40], rtol=0.15)


@pytest.mark.parametrize("method", ["mean-field", "sum-product", "lbp", "gibbs", "icm", "graphcut", "auto"])
def test_every_kind_of_step_beats_classifying_pixels_alone(method):
    assert (np.rint(IMAGE).clip(0, 2) != TRUTH).mean() > 0.18
    assert errors(segment(IMAGE, 3, method=method)) < 0.035


def test_kmeans_and_the_plain_mixture_are_thresholds():
    for preset in ("kmeans", "mixture"):
        result = segment(IMAGE, 3, config=preset)
        assert result.alpha == 0
        assert (np.diff(result.image.ravel()[IMAGE.ravel().argsort()].astype(int)) >= 0).all()
    result = segment(IMAGE, 3, config="kmeans")
    for label, centre in enumerate(result.spec["unary"]["classes"]):
        assert centre["mean"] == pytest.approx(IMAGE[result.image == label].mean(), abs=0.02)


@pytest.mark.parametrize("alpha", [0.0, 0.8])
def test_alpha_is_that_of_the_field_that_made_the_image(alpha):
    labels = mrfcli.sample((96, 96), alpha=alpha, iterations=100, settings={"labels": 3}).image
    assert segment(noisy(labels, 0.2), 3).alpha == pytest.approx(alpha, abs=0.1)


@pytest.mark.parametrize(("count", "sd"), [(2, 1.0), (3, 0.5), (5, 0.2)])
def test_the_number_of_classes_is_found(count, sd):
    assert segment(noisy(regions((80, 96), count), sd), "auto").spec["labels"] == count


def test_a_mixture_per_class_fits_a_class_of_two_colours():
    speckle = np.random.default_rng(0).choice([-1, 1], TRUTH.shape)
    image = noisy(speckle * (TRUTH > 0), 0.2)
    term = fit_labelled(image.reshape(-1, 1), (TRUTH > 0).ravel() * 1, 2, Mixture(components=2))
    assert sorted(round(part.mean) for part in term.classes[1]) == [-1, 1]
    result = segment(image, seeds=(TRUTH > 0) * 1 + 1, config="segment", settings={"unary.components": 2})
    assert sorted(round(part["mean"]) for part in result.spec["unary"]["classes"][1]) == [-1, 1]


def test_further_images_separate_what_the_first_cannot():
    first, second = noisy(np.array([0, 1, 1.2])[TRUTH], 0.3), noisy(TRUTH == 2, 0.3, seed=2) * 1e4
    assert errors(segment(first, 3, others=[second])) < 0.01


def test_a_large_image_is_fitted_on_tiles_without_losing_a_small_class():
    truth = np.minimum(regions((200, 300), 2), 1)
    truth[150:158, 40:48] = 2
    result = segment(noisy(np.array([0, 1, 5])[truth], 0.2), 3, settings={"fitting.pixels": 4096})
    assert errors(result, truth) < 0.002
    assert dice(result.image == 2, truth == 2) == 1


def test_blurred_objects_of_varied_brightness_end_near_half_their_height():
    y, x = np.indices((120, 120))
    truth = (y % 40 - 20) ** 2 + (x % 40 - 20) ** 2 < 100
    heights = np.random.default_rng(0).uniform(300, 700, (3, 3))[y // 40, x // 40]
    image = noisy(150 + local_sums(truth * heights, 8) / 5**4, 6)
    image[:6, :6] -= 60  # a dark corner is still background
    labels = segment(image, 2).image
    assert dice(labels == 1, truth) > 0.9
    assert not labels[:6, :6].any()


def test_a_saturated_smear_does_not_take_the_objects_class():
    truth = regions((150, 150), 4) == 0
    image = noisy(150 + 400 * truth, np.where(truth, 80, 10))
    image[:20, :20], truth[:20, :20] = 4095, True
    assert dice(segment(image, 2).image == 1, truth) > 0.99


def test_a_run_can_stop_once_its_labels_have_settled():
    result = segment(IMAGE, 3, settings={"inference.settled": 0.002})
    assert result.stop == "settled" and max(row["changed"] for row in result.log[-2:]) < 0.002 * IMAGE.size
    sampled = segment(IMAGE, 3, method="gibbs", iterations=9, settings={"inference.settled": 1})
    assert sampled.stop.startswith("all sweeps done")


def test_textures_of_one_brightness_are_told_apart():
    y, x = np.indices((96, 96))
    truth = (x >= 48) * 1
    image = noisy(np.sin(np.where(truth, x, y) * 1.3), 0.3)
    labels = segment(image, 2, settings={"unary.texture": 11}).image
    assert min((labels != truth).mean(), (labels == truth).mean()) < 0.03
    assert texture_features(image[..., None], 11).shape == (96, 96, 13)


def test_local_sums_are_a_centred_tent():
    impulse = np.zeros((1, 9))
    impulse[0, 4] = 1
    assert local_sums(impulse, 4)[0].tolist() == [0, 0, 1, 2, 3, 2, 1, 0, 0]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_fitted_spec_repeats_the_run_and_serves_other_images(channels):
    def picture(truth, seed):
        return noisy(np.repeat(truth[..., None], channels, -1), 0.5, seed)

    first = segment(picture(TRUTH, 1), 3, channel_axis=-1)
    again = segment(picture(TRUTH, 1), config=first.spec, channel_axis=-1)
    assert (again.image == first.image).all() and again.energy == first.energy
    without_dark = np.maximum(regions((80, 96), 3, seed=5), 1)
    other = segment(picture(without_dark, 2), config=first.spec, channel_axis=-1, probabilities=True)
    assert other.spec == first.spec
    assert errors(other, without_dark) < 0.02
    assert (other.probabilities.argmax(axis=-1) == other.image).all()
    bright = segment(picture(0 * TRUTH + 2, 2).clip(1.2), config=first.spec, channel_axis=-1)
    assert bright.details["warnings"] == ["no pixel has the label 0 or 1"]


def test_the_energy_is_that_of_the_labels():
    image = np.rint(IMAGE * 20)
    classes = [{"mean": 20 * label, "sd": 10} for label in range(3)]
    result = segment(image, alpha=0.9, settings={"unary.classes": classes})
    labels = result.image.astype(int)
    data = ((image - 20 * labels) ** 2 / 200 + np.log(10 * np.sqrt(2 * np.pi))).sum()
    pairs = np.count_nonzero(np.diff(labels, axis=0)) + np.count_nonzero(np.diff(labels, axis=1))
    assert result.energy == pytest.approx(data + 0.9 * pairs, rel=1e-5)


def test_the_table_measures_each_class():
    image, truth = slabs()
    rows = segment(image, 3, mask=truth, spacing=(2, 0.5, 3)).details["classes"]
    for label, row in enumerate(rows, 1):
        values = image[truth == label]
        expected = {"label": label, "pixels": values.size, "volume": 3 * values.size}
        assert row == pytest.approx(expected | {"mean": values.mean(), "sd": values.std()}, rel=1e-5)


def test_classes_of_one_exact_value():
    image, truth = slabs()
    assert (segment(image, 4).image == truth).all()
    saturated = np.rint(image / 3).clip(0, 255).astype(np.uint8)
    assert (segment(saturated, 4).image == truth).all()
    assert (segment(truth, 4).image == truth).all()


@pytest.mark.parametrize("options", [{"k": 4}, {"config": "brain"}, {"k": "auto"}])
def test_a_hot_voxel_changes_no_other(options):
    image, truth = slabs()
    image[5, 9, 9] = 30000
    assert np.argwhere(segment(image, **options).image != truth).tolist() in ([], [[5, 9, 9]])


def test_too_few_values_are_counted():
    with pytest.raises(MrfError, match=r"only 1 value.*-k 1"):
        segment(np.full((8, 8), 7), 2)
    with pytest.raises(MrfError, match=r"only 2 different values.*-k 2"):
        segment(TRUTH > 0, 3)
    with pytest.raises(MrfError, match=r"mask is empty.*0 values"):
        segment(IMAGE, 2, mask=0 * TRUTH)
    assert not segment(np.full((8, 8), 7), 1).image.any()


def test_a_few_pixels_in_a_blank_image_are_a_class():
    image = np.zeros((300, 300), np.uint8)
    image[200, 100:103] = 9
    assert (segment(image, 2).image == (image > 0)).all()


def test_labels_do_not_depend_on_type_units_or_threads():
    picture = np.rint(60 * IMAGE + 70).clip(0, 255).astype(np.uint8)
    labels = segment(picture, 3).image
    for same in (picture.astype(np.uint16) * 16, picture / np.float32(255), picture * 1e-30, picture + 1e12):
        assert (segment(same, 3).image == labels).all()
    assert (segment(np.dstack([picture] * 3), 3, channel_axis=-1).image == labels).all()
    colour = noisy(np.dstack([regions((200, 200), 3)] * 2), 0.8)
    runs = []
    for threads in (1, 4):
        with thread_limit(threads):
            runs.append(segment(colour, 3, channel_axis=-1, probabilities=True).probabilities)
    assert (runs[0] == runs[1]).all()


@pytest.mark.parametrize("alpha", [1e-6, 1e6])
def test_extreme_alpha_stays_finite(alpha):
    result = segment(IMAGE, 3, alpha=alpha, probabilities=True)
    assert np.isfinite(result.energy)
    assert 0 <= result.probabilities.min() <= result.probabilities.max() <= 1
    np.testing.assert_allclose(result.probabilities.sum(axis=-1), 1, atol=1e-5)
    assert len(np.unique(result.image)) == (3 if alpha < 1 else 1)


def test_an_emptied_class_is_restarted():
    points = np.random.default_rng(0).normal(np.repeat([0, 10, 20], 300), 1)[:, None]
    observations = Observations.of(points)
    start = [observations.values[:, :300], observations.values[:, 300:], np.full((1, 5), 50, np.float32)]
    fit = HiddenField(observations, start, independent, Mixture()).run(Fitting()).dark_to_bright()
    assert fit.restarts == 1
    assert [round(each.mean) for each in fit.term(Mixture()).classes] == [0, 10, 20]


def test_a_nan_is_counted_and_labelled_from_its_neighbours():
    image, truth = slabs()
    image[5, 9, 9] = np.nan
    result = segment(image, 4, probabilities=True)
    assert (result.image == truth).all() and np.isfinite(result.probabilities).all()
    assert result.details["non_finite_pixels"] == 1


def test_the_log_follows_the_fit_and_stop_is_truthful():
    result = segment(IMAGE, 3, iterations=2, settings={"fitting.iterations": 3, "fitting.tolerance": 0})
    assert [row["stage"] for row in result.log] == ["fit"] * 3 + ["solve"] * 2
    assert result.stop == "iteration limit; the fit reached its iteration limit"


@pytest.mark.parametrize("shape", [(1, 2), (1, 40), (40, 1), (2, 2, 2), (1, 9, 9)])
@pytest.mark.parametrize(
    "settings", [{}, {"unary.bias": 2, "unary.partial_volume": True}, {"labels": "auto"}]
)
def test_thin_and_tiny_images(shape, settings):
    truth = (np.arange(np.prod(shape)) >= np.prod(shape) / 2).reshape(shape)
    result = segment(5 + truth * 10, channel_axis=None, settings={"labels": 2} | settings)
    assert (result.image == truth).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": "binary"}, "mixture"),
        ({"config": "objects"}, "--seeds or --box"),
        ({"k": 2, "settings": {"unary.classes": [{"mean": 0, "sd": 1}] * 3}}, "2 from .* 3 from"),
        ({"settings": {"unary.classes": [{"mean": [0, 0], "sd": 1}]}}, "2 channels"),
        ({"settings": {"unary.classes": [{"mean": 0}]}}, "sd or covariance"),
        ({"settings": {"unary.classes": [{"mean": [0, 0], "covariance": [[1, 2], [2, 1]]}]}}, "positive"),
        ({"others": [np.zeros((3, 3))]}, r"\(3, 3\)"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(MrfError, match=message):
        segment(IMAGE, **options)


def random_call(rng):
    """An image with few values or many, and some mixture of all that can be said about it."""
    shape = tuple(rng.choice([1, 2, 3, 7, 18, 45], 2).tolist() + [5] * (rng.random() < 0.3))
    channels, count = rng.choice([1, 1, 2, 3]), int(rng.integers(1, 5))
    image = regions(shape, count)[..., None] + rng.choice([0, 0.1, 3]) * rng.standard_normal(
        (*shape, channels)
    )
    image = (image * rng.choice([1e-9, 1, 1e9]) + rng.choice([0, 0, -5])) * (rng.random(channels) > 0.1)
    image[rng.random(shape) < rng.choice([0, 0, 0.3])] = np.nan
    keys = {"bias": 2, "partial_volume": True, "components": 3, "texture": 5, "proportions": True}
    settings = {f"unary.{key}": value for key, value in keys.items() if rng.random() < 0.2}
    settings |= {"pairwise.edge_aware": rng.random() < 0.3, "fitting.pixels": 1024, "fitting.iterations": 8}
    guidance = [
        {"k": count},
        {"k": "auto"},
        {"config": "brain"},
        {"k": count, "config": "kmeans"},
        {"seeds": rng.integers(1, count + 1, shape) * (rng.random(shape) < 0.1)},
        {"seeds": rng.integers(1, count + 1, shape) * (rng.random(shape) < 0.1), "config": "segment"},
        {"box": [0] * len(shape) + [int(rng.integers(1, 20))] * len(shape)},
        {"priors": np.rint(2 * rng.random((*shape, count))) / 2},
        {"k": count, "structures": [rng.random(shape) ** 4 * (rng.random() < 0.9)]},
    ][rng.integers(9)]
    settings |= {"atlas.tissues": max(count - 1, 0)} if "structures" in guidance else {}
    mask = rng.random(shape) < 0.7 if rng.random() < 0.4 else None
    return image, guidance | {"mask": mask, "settings": settings, "channel_axis": -1}


@pytest.mark.parametrize("first_seed", range(0, 60, 10))
def test_any_call_is_refused_in_a_line_or_gives_sound_repeatable_labels(first_seed):
    assert sum(map(check_random_call, range(first_seed, first_seed + 10))) >= 5


def check_random_call(seed):
    """Return whether the call succeeded, after checking its result or its error message."""
    image, options = random_call(np.random.default_rng(seed))
    try:
        result = segment(image, probabilities=True, **options)
    except MrfError as error:
        assert re.search("would work|no pixel is marked|outside the mask|cannot be of tissue", str(error))
        return False
    totals = result.probabilities.sum(axis=-1)
    assert np.isfinite(result.energy) and (np.isclose(totals, 1, atol=1e-4) | (totals == 0)).all()
    assert sum(row["pixels"] for row in result.details["classes"]) == np.count_nonzero(totals)
    if "seeds" in options:
        assert (result.image == options["seeds"])[(options["seeds"] > 0) & (totals > 0)].all()
    again = segment(image, **options | {"config": result.spec, "settings": None, "k": None})
    assert (again.image == result.image).all()
    return True
