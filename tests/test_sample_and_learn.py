"""Draws against enumeration and Onsager's solution; learning against the models that made its examples."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import mrfcli
from mrfcli.errors import InputError, UsageError
from mrfcli.tasks.learn import Example, learn
from mrfcli.tasks.noise import add_noise

SAMPLES = Path(__file__).parent.parent / "sample_images"


def example(truth, image=None, mask=None):
    return Example(truth[..., None], None if image is None else image[..., None], mask)


@pytest.mark.parametrize("method", ["gibbs", "metropolis", "swendsen-wang"])
@pytest.mark.parametrize("field", [[0, 0, 0], [0.3, 0, -0.2]])
def test_draws_have_the_enumerated_energy(method, field):
    states = np.array(list(itertools.product(range(3), repeat=6))).reshape(-1, 2, 3)
    cuts = (states[:, 1:] != states[:, :-1]).sum((1, 2)) + (states[..., 1:] != states[..., :-1]).sum((1, 2))
    energies = 0.8 * cuts - np.array(field)[states].sum((1, 2))
    expected = np.average(energies, weights=np.exp(-energies)) / 6
    settings = {"labels": 3, "sampling.field": field}
    result = mrfcli.sample((2, 3), settings=settings, alpha=0.8, method=method, iterations=5000)
    assert result.details["energy_per_site"] == pytest.approx(expected, abs=0.025)


def test_the_ordered_phase_has_onsagers_magnetisation_from_a_random_start():
    result = mrfcli.sample((256, 256), alpha=1.1, iterations=80)
    bulk = abs(2 * result.image[16:-16, 16:-16].mean() - 1)
    assert result.method == "swendsen-wang"
    assert bulk == pytest.approx((1 - np.sinh(1.1) ** -4) ** 0.125, abs=0.01)


def test_a_field_alone_gives_logistic_chances():
    field = np.repeat([[-2.0, 1.0]], 20_000, axis=0)
    drawn = mrfcli.sample(field.shape, field=field, alpha=0, iterations=2, settings={"sampling.field": 0.5})
    assert drawn.image.mean(axis=0) == pytest.approx(1 / (1 + np.exp([1.5, -1.5])), abs=0.01)


def test_the_sample_command_writes_labels_log_and_animation(mrf, tmp_path):
    words = ["sample", "--size", "30x20", "-k", 3, "--iterations", 12, "--json"]
    [summary] = mrf(*words, "--animation", "film.gif", "--frames", 4).summaries
    labels = np.array(Image.open(summary["output"]))
    assert (labels == mrfcli.sample((20, 30), settings={"labels": 3}, iterations=12).image).all()
    assert Image.open("film.gif").n_frames == 4
    assert "magnetisation" in Path(summary["log"]).read_text().splitlines()[0]
    assert mrf("sample", "--size", "6x5x4").status == 0 and (tmp_path / "sample.tif").exists()
    for wrong in (
        ["--size", "0x3"],
        ["--method", "lbp"],
        ["--alpha", "auto"],
        ["--size", "4x4x4", "-o", "a.png"],
    ):
        assert mrf("sample", *wrong).status == 2
    assert "--max-memory" in mrf("sample", "--size", "90000x90000").stderr


@pytest.mark.parametrize(
    ("shape", "count", "neighbors", "alpha"),
    [((200, 200), 2, 4, -0.5), ((200, 200), 4, 8, 0.5), ((30, 30, 30), 3, 6, 0.4)],
)
def test_learning_recovers_alpha(shape, count, neighbors, alpha):
    settings = {"pairwise.neighbors": neighbors}
    truth = mrfcli.sample(shape, alpha=alpha, iterations=60, settings=settings | {"labels": count}).image
    assert learn([example(truth)], settings=settings).alpha == pytest.approx(alpha, abs=0.03)


@pytest.mark.parametrize(("count", "alpha"), [(2, -1.5), (20, 2.5)])
def test_the_default_draw_is_at_equilibrium_deep_in_an_ordered_phase(count, alpha):
    draw = mrfcli.sample((128, 128), alpha=alpha, settings={"labels": count})
    # There the only excitations are lone sites, each of which costs 4 alpha; edges and pairs add a little.
    lone = (count - 1) * (4 * alpha) ** 2 * np.exp(-4 * abs(alpha))
    assert 0.7 * lone < draw.details["heat_capacity"] < 3 * lone and "warnings" not in draw.details
    assert (mrfcli.sample((128, 128), config=draw.spec).image == draw.image).all()


def test_a_draw_takes_one_number_as_its_field_and_refuses_a_spacing_of_zero():
    assert mrfcli.sample((60, 60), alpha=0, field=np.log(3)).image.mean() == pytest.approx(0.75, abs=0.03)
    with pytest.raises(InputError, match="spacing"):
        mrfcli.sample((8, 8), spacing=(1, 0))


def test_learning_recovers_a_table_that_can_be_drawn_from():
    table = [[0, 0.3, 1.1], [0.3, 0, 0.6], [1.1, 0.6, 0]]
    prior = {"pairwise": {"kind": "table", "table": table, "alpha": 1}}
    learned = learn([example(mrfcli.sample((300, 300), config=prior, iterations=60).image)], table=True)
    assert np.array(learned.spec["pairwise"]["table"]) == pytest.approx(np.array(table), abs=0.04)
    assert mrfcli.sample((20, 20), config=learned.spec).image.max() == 2


def test_the_default_on_a_noisy_page_beats_pseudo_likelihood(mrf):
    words = ["learn", SAMPLES / "noisy/page.png", "--truth", SAMPLES / "clean", "--json"]
    [plain], [tuned] = mrf(*words, "--no-tune").summaries, mrf(*words).summaries
    assert tuned["spec"]["unary"]["rate"] == pytest.approx(0.1, abs=0.003)
    assert tuned["error_rate"] < plain["error_rate"]
    assert yaml.safe_load(Path("learned.yaml").read_text()) == tuned["spec"]
    mrf("denoise", SAMPLES / "noisy/page.png", "--config", "learned.yaml", "-o", "out.png")
    [scores] = mrf("score", "out.png", SAMPLES / "clean/page.png", "--json").summaries
    assert scores["error_rate"] == pytest.approx(tuned["error_rate"])


def test_classes_keep_the_truths_values_and_order():
    truth = np.array([3, 7, 9], np.uint8)[np.indices((60, 90))[1] // 30]
    image = add_noise(np.choose(truth // 4, [200.0, 50.0, 120.0]), gaussian=15)
    learned = learn([example(truth, image, mask=np.indices(truth.shape)[0] < 40)])
    assert [each["mean"] for each in learned.spec["unary"]["classes"]] == pytest.approx([200, 50, 120], abs=2)
    assert (mrfcli.segment(image, config=learned.spec).image != truth).mean() < 0.002


def stripes(values, means, noise=15):
    classes = np.indices((60, 90))[1] // 30
    return np.array(values)[classes], add_noise(np.array(means, float)[classes], gaussian=noise)


@pytest.mark.parametrize("table", [False, True])
def test_a_given_alpha_is_kept_unless_tuning_is_asked_for(table):
    examples = [example(*stripes([0, 1, 2], [50, 100, 150], 30))]
    kept, tuned = (learn(examples, table=table, alpha=0.01, tune=tune) for tune in (None, True))
    assert kept.alpha == 0.01 and tuned.details["error_rate"] < kept.details["error_rate"] / 2


def test_labels_stored_as_floats_keep_their_values():
    truth, image = stripes([2.0, 41.0, 300.0], [200, 50, 120])
    assert (mrfcli.segment(image, config=learn([example(truth, image)]).spec).image != truth).mean() < 0.002


def test_an_outside_of_zero_is_no_class():
    truth, image = (np.pad(each, 5) for each in stripes([1, 2, 3], [300, 600, 900]))
    learned = learn([example(truth, image)], settings={"unary.zero_is_outside": True})
    assert learned.details["error_rate"] == 0 and len(learned.spec["unary"]["classes"]) == 3
    assert (mrfcli.segment(image, config=learned.spec).image == truth).all()


def test_strokes_teach_classes_but_not_boundless_smoothness():
    truth, image = stripes([0, 1, 2], [50, 100, 150], 25)
    learned = learn([example(truth, image, mask=abs(np.indices(truth.shape)[1] % 30 - 15) < 3)])
    own = mrfcli.segment(image, config=learned.spec, alpha="auto")
    assert learned.alpha == pytest.approx(own.alpha, rel=0.01) and (own.image != truth).mean() < 0.01


def test_a_learned_spec_segments_textures_of_equal_brightness(mrf):
    folder = SAMPLES / "textures"
    mrf("learn", folder / "example.png", "--truth", folder / "example_truth.png", "--texture", 15)
    mrf("segment", folder / "mosaic.png", "--config", "learned.yaml", "-o", "found.png")
    image, truth = (np.array(Image.open(folder / name)) for name in ("mosaic.png", "mosaic_truth.png"))
    assert np.ptp([image[truth == label].mean() for label in np.unique(truth)]) < 1
    assert mrf("score", "found.png", folder / "mosaic_truth.png", "--json").summaries[0]["error_rate"] < 0.05


@pytest.mark.parametrize(
    ("noise", "key", "value"), [("gaussian", "sigma", 20), ("poisson", "gain", 3), ("impulse", "rate", 0.1)]
)
def test_the_noise_of_continuous_tone_is_learned(noise, key, value):
    clean = np.array(Image.open(SAMPLES / "clean/photo.png"))
    learned = learn([example(clean, add_noise(clean, **{noise: value}))])
    assert learned.spec["unary"]["kind"] == noise
    assert learned.spec["unary"][key] == pytest.approx(value, rel=0.05)
    assert learned.details["rms_error"] < 10


def test_a_learned_spec_for_a_photograph_is_no_worse_than_none():
    clean = np.array(Image.open(SAMPLES / "clean/photo.png"))[:96, :96]
    noisy = add_noise(clean, gaussian=25)
    plain = mrfcli.denoise(noisy[..., None] if noisy.ndim == 2 else noisy, channel_axis=-1).image
    error = np.sqrt(np.mean((plain.reshape(clean.shape).astype(float) - clean) ** 2))
    for config in (None, "photo"):
        assert learn([example(clean, noisy)], config=config).details["rms_error"] < 1.02 * error
    assert learn([example(clean, noisy)], config="grey").alpha > 0


def test_examples_that_teach_nothing_are_refused():
    with pytest.raises(InputError, match="one label"):
        learn([example(np.zeros((5, 5)))])
    with pytest.raises(UsageError, match="needs images"):
        learn([example(np.eye(5))], tune=True)
    with pytest.raises(InputError, match="too many"):
        learn([example(np.arange(400).reshape(20, 20))])
