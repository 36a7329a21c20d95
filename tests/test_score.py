import csv
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from mrfcli import io
from mrfcli.tasks.noise import add_noise
from mrfcli.tasks.score import score

RAMP = np.add.outer(np.linspace(20, 120, 200), np.linspace(0, 100, 300))


def test_label_scores_by_hand():
    truth = np.array([[0, 0, 0, 0], [0, 5, 5, 0], [0, 9, 9, 0], [0, 0, 0, 0]])
    result_image = np.array([[5, 0, 0, 0], [0, 5, 5, 0], [0, 9, 0, 0], [0, 0, 0, 0]])
    scores = score(result_image, truth)
    assert scores["error_rate"] == 2 / 16
    assert scores["dice"] == pytest.approx((4 / 5 + 2 / 3) / 2)
    assert score(result_image, truth, ignore=9)["error_rate"] == pytest.approx(1 / 14)
    assert score(np.searchsorted([0, 5, 9], result_image), truth, match=True)["dice"] == scores["dice"]


def test_a_page_is_scored_on_its_ink_however_it_is_stored():
    truth = np.full((6, 6), 255, np.uint8)
    truth[2:4, 2:4] = 0
    result_image = truth > 0
    result_image[2, 2] = True
    assert score(result_image, truth)["dice"] == pytest.approx(6 / 7)
    assert score(result_image, np.dstack([truth] * 3), channel_axis=-1)["dice"] == pytest.approx(6 / 7)
    assert score(np.ones((6, 6), bool), truth)["error_rate"] == pytest.approx(4 / 36)


@pytest.mark.parametrize("shape", [(40, 30), (600, 300), (9, 10, 11)])
def test_tone_scores_match_their_definitions(shape):
    truth = np.resize(RAMP, shape).astype(np.uint8)
    result_image = add_noise(truth, gaussian=12)
    a, b = (
        sliding_window_view(image.astype(float), (7,) * len(shape)).reshape(-1, 7 ** len(shape))
        for image in (result_image, truth)
    )
    mean_a, mean_b, c1, c2 = a.mean(1), b.mean(1), 2.55**2, 7.65**2
    covariance = ((a - mean_a[:, None]) * (b - mean_b[:, None])).sum(1) / (a.shape[1] - 1)
    ssim = (2 * mean_a * mean_b + c1) * (2 * covariance + c2)
    ssim /= (mean_a**2 + mean_b**2 + c1) * (a.var(1, ddof=1) + b.var(1, ddof=1) + c2)
    scores = score(result_image, truth)
    assert scores["ssim"] == pytest.approx(ssim.mean(), abs=1e-4)
    assert scores["psnr"] == pytest.approx(
        10 * math.log10(255**2 / np.mean((result_image - 1.0 * truth) ** 2))
    )


def test_nan_is_left_out_of_scores():
    result_image = RAMP.copy()
    result_image[5, 5] = np.nan
    assert score(result_image, RAMP) == {
        "kind": "tone",
        "psnr": math.inf,
        "ssim": pytest.approx(1),
        "data_range": 200,
    }


def test_the_commands_make_and_score_a_folder(mrf, tmp_path):
    (tmp_path / "clean").mkdir()
    for name, image in (("page", RAMP > 100), ("ramp", RAMP.astype(np.uint8))):
        Image.fromarray(image).save(f"clean/{name}.png")
    assert mrf("noise", "clean/page.png", "--flip", 0.1, "-o", "noisy/").status == 0
    assert mrf("noise", "clean/ramp.png", "--gaussian", 5, "-o", "noisy/").status == 0
    page, ramp = mrf("score", "noisy", "--truth", "clean", "--json", "--csv", "scores.csv", "-j", 1).summaries
    assert page["error_rate"] == pytest.approx(0.1, abs=0.005)
    assert ramp["psnr"] == pytest.approx(20 * math.log10(255 / 5), abs=0.1)
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 3
    assert "error rate 0.0000%" in mrf("score", "clean/page.png", "clean/page.png").stdout
    assert mrf("noise", "clean/page.png", "--flip", 0.1, "-o", "clean/page.png").status == 2
    assert mrf("noise", "clean/page.png").status == 2


def test_labels_under_a_palette_are_scored_as_labels(mrf, tmp_path):
    labels = (RAMP // 80).astype(np.uint8)
    io.write_labels(tmp_path / "result.png", labels)
    Image.fromarray(labels * 100).save("truth.png")
    assert mrf("score", "result.png", "truth.png", "--json").summaries[0]["error_rate"] == 0
    Image.fromarray(labels[1:]).save("small.png")
    assert "same grid" in mrf("score", "result.png", "small.png").stderr


@pytest.mark.parametrize(("ours", "theirs"), [(2, 2), (3, 5), (5, 3), (6, 6)])
def test_matched_classes_have_the_fewest_errors_of_any_pairing(ours, theirs):
    random = np.random.default_rng(ours)
    for _ in range(20):
        result_image, truth = random.integers(ours, size=(9, 9)), random.integers(theirs, size=(9, 9))
        orders = np.array(list(itertools.permutations(range(max(ours, theirs)))))
        min_error_rate = (orders[:, result_image] != truth).mean(axis=(1, 2)).min()
        assert score(result_image, truth, match=True)["error_rate"] == pytest.approx(min_error_rate)


Y, X = np.indices((96, 96))
SQUARE = ((abs(X - 47.5) < 24) & (abs(Y - 47.5) < 24)).astype(np.uint8)
CLASSES = SQUARE + (SQUARE & (X > 60))
INSTANCES = ((1 + Y // 12 * 8 + X // 12) * (np.hypot(X % 12 - 5.5, Y % 12 - 5.5) < 4.5)).astype(np.uint16)
DISTANCE = np.hypot(X - 47.3, Y - 47.6)
SOFT_DISK = np.rint(np.clip(30.5 - DISTANCE, 0, 1) * 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("result", "truth", "error_rate"),
    [
        (SQUARE * 2, SQUARE, 0.25),
        (SQUARE, SQUARE * 2, 0.25),
        (SQUARE + 1, SQUARE, 1),
        (np.array([0, 1, 3])[CLASSES], CLASSES, (CLASSES == 2).mean()),
        (SQUARE * 255, CLASSES, 0.25),
        (SQUARE * 0 + 2, SQUARE, 1),
    ],
)
def test_a_wrong_class_is_an_error(result, truth, error_rate):
    scores = score(result, truth)
    assert (scores["error_rate"], scores["pairing"], scores["pairs"]) == (
        pytest.approx(error_rate),
        "value",
        {},
    )
    assert "--match" in scores["warnings"][0]


@pytest.mark.parametrize(
    ("result", "truth", "options", "pairing"),
    [
        (SQUARE * 255, SQUARE, {}, "gray levels"),
        (SQUARE > 0, SQUARE * np.uint16(65535), {}, "gray levels"),
        (CLASSES, np.array([0, 128, 255])[CLASSES], {}, "gray levels"),
        (CLASSES, np.array([[0, 0, 0], [0, 9, 0], [9, 0, 0]])[CLASSES], {"channel_axis": -1}, "color rank"),
        ((CLASSES + 1) * (X > 9), CLASSES, {"mask": X > 9}, "shift"),
        ((SQUARE + 1) * (X > 9), SQUARE * 255, {"mask": X > 9}, "shift"),
        (CLASSES, (CLASSES + 1) * (X > 9), {"ignore": 0}, "shift"),
    ],
)
def test_known_recodings_are_paired_and_named(result, truth, options, pairing):
    scores = score(result, truth, **options)
    assert (scores["error_rate"], scores["dice"], scores["pairing"]) == (0, 1, pairing)
    assert scores["pairs"] and not scores["warnings"]


def test_unlabeled_pixels_under_a_mask_are_not_a_shift():
    truth = (CLASSES + 1) * (X > 11)
    assert score((CLASSES + 1) * (X > 9), truth, mask=X > 9)["error_rate"] == pytest.approx(2 / 86)


def test_the_command_states_the_pairing(mrf):
    Image.fromarray(SQUARE * 255).save("result.png")
    Image.fromarray(SQUARE).save("truth.png")
    assert "paired by gray levels (255 as 1)" in mrf("score", "result.png", "truth.png").stdout


def test_instances_are_paired_by_overlap_whatever_their_ids():
    ids = np.append(0, np.random.default_rng(0).permutation(64) * 7 + 1).astype(np.uint16)
    result = ids[np.where(INSTANCES == 2, 1, INSTANCES)]  # two objects are merged
    scores = score(result, INSTANCES)
    assert (scores["kind"], scores["pairing"]) == ("instances", "overlap")
    assert scores["error_rate"] == pytest.approx((INSTANCES == 2).mean())
    assert scores["dice"] == pytest.approx((62 + 2 / 3) / 64)
    assert score(result, INSTANCES, kind="labels")["dice"] < 0.1


def test_a_mask_is_compared_with_the_union_of_the_instances():
    scores = score((INSTANCES > 1) * np.uint8(255), INSTANCES)
    assert (scores["pairing"], scores["dice"]) == ("foreground", pytest.approx(126 / 127))


@pytest.mark.parametrize("truth", [SOFT_DISK, SOFT_DISK // 51 * 51, SOFT_DISK / 255])
def test_soft_edges_of_a_truth_count_as_the_nearer_class(truth):
    scores = score(SOFT_DISK > 127, truth)
    assert scores["error_rate"] < 0.003 and len(scores["dice_by_class"]) == 2
    assert scores["soft_edge_pixels"] == np.count_nonzero((truth > 0) & (truth < truth.max()))


def test_a_noisy_picture_of_flat_regions_is_tone():
    clean = (INSTANCES * 3 + 20).astype(np.uint8)
    assert score(add_noise(clean, gaussian=2), clean)["kind"] == "tone"
    assert score(add_noise(SQUARE * 200, gaussian=9), SQUARE * 200)["kind"] == "tone"


BLURRED_DISK = np.rint(255 / (1 + np.exp((DISTANCE - 30) / 8))).astype(np.uint8)
DIM = (RAMP[:96, :96] // 4).astype(np.uint8)
PHOTO = add_noise(RAMP[:96, :96].astype(np.uint8), gaussian=9)
FEW_INSTANCES = INSTANCES * (INSTANCES < 9)
DIRECTORIES = {
    "labels": [(SQUARE, SQUARE), (SQUARE, SQUARE), (BLURRED_DISK > 120, BLURRED_DISK)],
    "instances": [(INSTANCES, INSTANCES), *[(FEW_INSTANCES * 2, FEW_INSTANCES)] * 2],
    "tone": [(PHOTO + 1, PHOTO), (PHOTO + 1, PHOTO), (DIM + 1, DIM)],
}


@pytest.mark.parametrize("kind", DIRECTORIES)
def test_a_directory_gets_one_kind_of_score(mrf, kind):
    for index, pair in enumerate(DIRECTORIES[kind]):
        for directory, image in zip(("results", "truth"), pair):
            Path(directory).mkdir(exist_ok=True)
            Image.fromarray(image).save(f"{directory}/{index}.png")
    summaries = mrf("score", "results", "--truth", "truth", "--json", "-j", 1).summaries
    assert [summary["kind"] for summary in summaries] == [kind] * 3
    if kind == "tone":
        assert [summary["psnr"] for summary in summaries] == pytest.approx([20 * math.log10(255)] * 3)
    else:
        assert all(summary["error_rate"] < 0.02 and "psnr" not in summary for summary in summaries)


def test_an_experiment_gets_one_kind_of_score(mrf):
    for index, (image, truth) in enumerate(DIRECTORIES["labels"]):
        for directory, pixels in (("inputs", image > 0), ("truth", truth)):
            Path(directory).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(f"{directory}/{index}.png")
    Path("sweep.yaml").write_text("{command: denoise, inputs: inputs, truth: truth, output: runs}")
    for _ in range(2):
        assert mrf("run", "sweep.yaml", "-j", 1).status == 0
        with Path("runs/results.csv").open() as file:
            rows = list(csv.DictReader(file))
        assert [float(row["error_rate"]) < 0.02 and "psnr" not in row for row in rows] == [True] * 3


def test_palette_labels_are_scored_against_a_soft_truth(mrf):
    io.write_labels(Path("result.png"), (SOFT_DISK > 127).astype(np.uint8))
    Image.fromarray(SOFT_DISK).save("truth.png")
    assert mrf("score", "result.png", "truth.png", "--json").summaries[0]["error_rate"] == 0
