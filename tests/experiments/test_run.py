"""`mrf run`: a true table, no repeated work, and refusals before any work."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mrfcli import __version__
from mrfcli.experiments.sweep import read_sweep

ROOT = Path(__file__).parents[2]


def pixels(path):
    with Image.open(path) as image:
        return np.array(image)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.*") if path.suffix in (".png", ".html")}


def test_the_table_is_true_and_the_best_setting_is_its_least_mean(sweep, pages, tmp_path):
    clean = pages("a", "b")
    done, rows = sweep(sweep="{pairwise.alpha: [0, 1.5], inference.method: [lbp, icm]}")
    assert done.status == 0
    assert list(rows[0])[:7] == [
        "input",
        "pairwise.alpha",
        "inference.method",
        "output",
        "energy",
        "seconds",
        "error_rate",
    ]
    errors = {}
    for row in rows:
        wrong = (pixels(tmp_path / "runs" / row["output"]) != clean).mean()
        assert float(row["error_rate"]) == pytest.approx(wrong)
        errors.setdefault((float(row["pairwise.alpha"]), row["inference.method"]), []).append(wrong)
    assert [len(each) for each in errors.values()] == [2] * 4
    [best] = done.summaries[-1]["best"]
    assert best["error_rate"] == pytest.approx(min(map(np.mean, errors.values())))
    assert best["error_rate"] == pytest.approx(np.mean(errors[tuple(best["settings"].values())]))


def test_a_rerun_does_only_what_is_missing_or_changed(sweep, pages, tmp_path):
    clean = pages("a", "b")

    def solved(alphas="[1, 2]", **keys):
        return sweep(sweep=f"{{alpha: {alphas}}}", **keys)[0].summaries[-1]["solved"]

    assert solved() == 4
    before, table = stamps(tmp_path / "runs"), (tmp_path / "runs/results.csv").read_bytes()
    assert solved() == 0
    assert (stamps(tmp_path / "runs"), (tmp_path / "runs/results.csv").read_bytes()) == (before, table)
    assert solved("[2.0, 0.5, 1]") == 2
    (tmp_path / "runs/alpha=1/a.denoised.png").unlink()
    assert solved() == 1
    pages("b")
    assert solved() == 2
    assert solved(set="{pairwise.neighbors: 8}") == 4
    Image.fromarray(~clean).save(tmp_path / "truth/a.png")
    done, rows = sweep(sweep="{alpha: [1, 2]}", set="{pairwise.neighbors: 8}")
    assert done.summaries[-1]["solved"] == 0
    assert [float(row["error_rate"]) > 0.9 for row in rows] == [True, False] * 2


def test_a_dry_run_lists_the_work_and_writes_nothing(sweep, pages, tmp_path):
    pages("a")
    assert sweep("--dry-run")[0].summaries == [{"runs": 1, "already_done": 0, "to_do": 1}]
    assert not (tmp_path / "runs").exists()
    sweep(sweep="{alpha: [1]}")
    done, _ = sweep("--dry-run", sweep="{alpha: [1, 2]}")
    assert done.stderr.splitlines() == ["done   noisy/a.png alpha=1", "to do  noisy/a.png alpha=2"]


def test_a_failed_run_is_a_row_with_its_reason(sweep, pages, tmp_path):
    pages("broken", "good", "odd truth")
    (tmp_path / "noisy/broken.png").write_bytes(b"")
    Image.new("1", (3, 3)).save(tmp_path / "truth/odd truth.png")
    done, (broken, good, unscored) = sweep()
    assert (done.status, done.summaries[-1]["failed"]) == (1, 2)
    assert (broken["error"], broken["output"]) == ("noisy/broken.png: the file is empty", "")
    assert (good["error"], float(good["error_rate"]) < 0.05) == ("", True)
    assert unscored["error"].startswith("not scored: truth/odd truth.png is 3 x 3")
    assert (tmp_path / "runs" / unscored["output"]).exists()


def test_noise_is_seeded_and_each_level_has_its_own_best(sweep, pages, tmp_path):
    clean = pages("a")
    keys = {
        "inputs": "truth/a.png",
        "truth": None,
        "seeds": [1, 2],
        "sweep": "{noise: {flip: [0.05, 0.2]}, alpha: [0, 1]}",
    }
    done, rows = sweep(**keys)
    for row in (row for row in rows if row["alpha"] == "0"):
        noisy = pixels(tmp_path / f"runs/noisy/flip={row['noise.flip']},seed={row['seed']}/a.noisy.png")
        assert float(row["error_rate"]) == pytest.approx((noisy != clean).mean())
        assert float(row["error_rate"]) == pytest.approx(float(row["noise.flip"]), abs=0.04)
    assert len({row["error_rate"] for row in rows if row["alpha"] == "0"}) == 4
    assert [best["settings"] for best in done.summaries[-1]["best"]] == [
        {"noise.flip": rate, "alpha": 1} for rate in (0.05, 0.2)
    ]
    shutil.rmtree(tmp_path / "runs")
    assert [row["energy"] for row in sweep("--jobs", 2, **keys)[1]] == [row["energy"] for row in rows]


def test_the_record_repeats_a_run_even_after_a_move(sweep, mrf, pages, tmp_path, monkeypatch):
    pages("it's -odd")
    sweep(sweep="{method: [gibbs], seed: [7]}", mask="truth/", iterations=3)
    (moved := tmp_path / "moved [1] {x}").mkdir()
    for name in ("noisy", "truth", "runs", "sweep.yaml"):
        (tmp_path / name).rename(moved / name)
    assert mrf("run", moved / "sweep.yaml").summaries[-1]["already_done"] == 1
    record = json.loads((moved / "runs/record.json").read_bytes())
    assert (record["format"], record["version"]) == (1, __version__)
    [run] = record["runs"]
    assert run["summary"]["spec"]["inference"]["seed"] == 7
    monkeypatch.chdir(moved / "runs")
    words = shlex.split(run["repeat"])
    assert mrf(*words[1:]).status == 0
    assert Path(words[-1]).read_bytes() == Path(run["output"]).read_bytes()


@pytest.mark.parametrize(
    "keys",
    [
        {"inputs": "frames.tif", "truth": None, "config": "grey", "unary": "{kind: laplace}"},
        {
            "inputs": "frames.tif",
            "truth": None,
            "volume": "true",
            "spacing": [3, 1, 1],
            "command": "segment",
            "labels": 2,
        },
        {"inputs": "frames.tif", "truth": None, "command": "segment", "box": [16, 4, 30, 20]},
        {"inputs": None, "truth": None, "command": "sample", "size": "9x7", "seed": 3},
    ],
)
def test_every_kind_of_run_can_be_repeated(sweep, mrf, tmp_path, monkeypatch, keys):
    rng, ramp = np.random.default_rng(0), 4 * np.indices((24, 32))[1] + 60
    first, second = (Image.fromarray(rng.normal(ramp, sigma).astype(np.uint8)) for sigma in (4, 12))
    first.save(tmp_path / "frames.tif", save_all=True, append_images=[second])
    assert sweep("--no-report", **keys)[0].status == 0
    monkeypatch.chdir(tmp_path / "runs")
    [run] = json.loads(Path("record.json").read_bytes())["runs"]
    words = shlex.split(run["repeat"])
    assert mrf(*words[1:]).status == 0
    assert Path(words[-1]).read_bytes() == Path(run["output"]).read_bytes()


def test_a_record_of_a_later_format_is_left_alone_and_a_damaged_one_is_rebuilt(sweep, pages, tmp_path):
    pages("a")
    _, rows = sweep()
    (record := tmp_path / "runs/record.json").write_text(later := '{"format": 2}')
    done, _ = sweep()
    assert (done.status, "format 2" in done.stderr, record.read_text()) == (2, True, later)
    record.write_text("{")
    assert sweep()[1] == rows


@pytest.mark.parametrize(
    ("name", "text"), [("results.csv", "input,mass\n"), ("report.html", "<p>"), ("record.json", '{"a": 1}')]
)
def test_a_users_own_file_in_the_output_folder_is_not_replaced(sweep, pages, tmp_path, name, text):
    pages("a")
    (tmp_path / name).write_text(text)
    done, _ = sweep(output=".")
    assert (done.status, name in done.stderr, (tmp_path / name).read_text()) == (2, True, text)


def test_no_report_leaves_none_that_contradicts_the_table(sweep, pages, tmp_path):
    pages("a")
    sweep(sweep="{alpha: [1, 2]}")
    for alphas, stays in (("[1, 2]", True), ("[1]", False)):
        sweep("--no-report", sweep=f"{{alpha: {alphas}}}")
        assert (tmp_path / "runs/report.html").exists() == stays


def test_classes_found_unaided_are_scored_however_the_truth_numbers_them(sweep, tmp_path):
    truth = (np.indices((30, 60))[1] // 20).astype(np.uint8)
    image = np.array([200, 50, 120])[truth] + np.random.default_rng(0).normal(0, 5, truth.shape)
    for name, array in (("image", image), ("truth", truth)):
        Image.fromarray(array.astype(np.uint8)).save(tmp_path / f"{name}.png")
    keys = {"command": "segment", "inputs": "image.png", "truth": "truth.png", "labels": 3}
    assert float(sweep(**keys)[1][0]["error_rate"]) == 0
    assert float(sweep(**keys, score="{match: false}")[1][0]["error_rate"]) == 1


def test_scores_keep_to_the_runs_mask_and_include_the_one_that_ranks(sweep, pages, tmp_path):
    clean = pages("a")
    inside = np.indices(clean.shape)[0] < 12
    Image.fromarray(inside).save(tmp_path / "mask.png")
    [row] = sweep(mask="mask.png")[1]
    wrong = (pixels(tmp_path / "runs" / row["output"]) != clean)[inside].mean()
    assert float(row["error_rate"]) == pytest.approx(wrong)
    [best] = sweep(score="{by: psnr}", sweep="{alpha: [0, 1.5]}")[0].summaries[-1]["best"]
    assert best["settings"] == {"alpha": 1.5} and float(best["psnr"] or "inf") > 15


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"alpha": 1, "set": "{pairwise.alpha: 2}"}, "'pairwise.alpha' is given twice"),
        ({"config": "binary", "sweep": "{config: [textbook]}"}, "both given and swept"),
        ({"truth": None, "score": "{by: dice}"}, "no 'truth'"),
    ],
)
def test_keys_that_would_be_silently_ignored_are_refused(sweep, pages, keys, cause):
    pages("a")
    done, rows = sweep(**keys)
    assert (done.status, rows) == (2, None) and cause in done.stderr


def test_outputs_and_truths_are_not_inputs_and_equal_names_stay_apart(sweep, pages, tmp_path):
    pages("a")
    shutil.copytree(tmp_path / "noisy", tmp_path / "more")
    for _ in range(2):
        _, rows = sweep(inputs='"**/*.png"')
        assert [row["output"] for row in rows] == [
            "default/more/a.denoised.png",
            "default/noisy/a.denoised.png",
        ]


def test_a_perfect_psnr_survives_a_rerun(sweep, tmp_path):
    Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)).save(tmp_path / "ramp.png")
    for _ in range(2):
        _, [row] = sweep(inputs="ramp.png", truth="ramp.png", alpha=0)
        assert (row["psnr"], float(row["ssim"])) == ("inf", pytest.approx(1))


def test_names_stay_as_typed_and_stay_text(sweep, pages, tmp_path):
    pages("a")
    shutil.copy(tmp_path / "noisy/a.png", tmp_path / "=1+1.png")
    assert sweep(inputs="=1+1.png", truth=None)[1][0]["input"] == "'=1+1.png"
    sweep(output="1.10")
    assert (tmp_path / "1.10/results.csv").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"comand": "denoise", "command": None}, "'comand'; did you mean 'command'"),
        ({"command": "denose"}, "did you mean 'denoise'"),
        ({"inputs": None}, "'inputs' is missing"),
        ({"inputs": "nowhere/*.png"}, "inputs: nowhere/*.png: no image matches"),
        ({"truth": "truth/{stem}.tif"}, "truth: there is no file truth/a.tif"),
        ({"truth": "truth/{steam}.png"}, "truth: truth/{steam}.png: a pattern has no field"),
        ({"output": "sweep.yaml"}, "output: sweep.yaml is a file"),
        ({"format": "docx"}, "format:"),
        ({"config": "binery"}, "config: 'binery' is neither"),
        ({"guide": "a.png"}, "unknown key 'guide'"),
        ({"set": "{pairwise.neighbors: many}"}, "pairwise.neighbors must be"),
        ({"sweep": "[1, 2]"}, "sweep must hold"),
        ({"sweep": "{pairwise.alhpa: [1]}"}, "'pairwise.alhpa'; did you mean 'alpha'"),
        ({"sweep": "{alpha: [1, .nan]}"}, "pairwise.alpha must be finite"),
        ({"sweep": "{alpha: []}"}, "alpha has no values"),
        ({"sweep": "{alpha: [1], pairwise.alpha: [2]}"}, "the same key"),
        ({"sweep": "{method: [lbp, magic]}"}, "inference.method cannot be 'magic'"),
        ({"sweep": "{unary.kind: [flip, match], unary.rate: [0.1]}"}, "unary.rate belongs to"),
        ({"sweep": "{alpha: {from: 0, to: 1, step: 0}}"}, "the range of alpha"),
        ({"sweep": "{alpha: {from: 0, to: 1, step: 1e-9}}"}, "100,000"),
        ({"sweep": "{alpha: {from: 0, to: 1, count: 999}, seed: {from: 0, to: 999, step: 1}}"}, "with seed"),
        ({"sweep": "{noise.flip: [0.1, 10]}"}, "flip noise must be"),
        ({"noise": "{gausian: 3}"}, "'noise.gausian'; did you mean 'gaussian'"),
        ({"score": "{by: luck}"}, "score.by must be"),
    ],
)
def test_a_mistake_is_refused_by_its_key_before_any_run(sweep, pages, tmp_path, keys, message):
    pages("a")
    done, _ = sweep(**keys)
    assert (done.status, done.stderr.count("\n")) == (2, 1)
    assert "sweep.yaml" in done.stderr
    assert message in done.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ({"from": 0, "to": 0.3, "step": 0.1}, [0, 0.1, 0.2, 0.3]),
        ({"from": 2, "to": 1, "count": 3}, [2, 1.5, 1]),
        ({"from": 0.1, "to": 10, "count": 3, "scale": "log"}, [0.1, 1, 10]),
        ([1, 1.0, "1", "Auto"], [1, "auto"]),
        (0.5, [0.5]),
    ],
)
def test_swept_values(given, values):
    assert read_sweep({"alpha": given})[0].values == values


@pytest.fixture
def shipped(mrf, tmp_path):
    for folder in ("configs", "sample_images"):
        shutil.copytree(ROOT / folder, tmp_path / folder)

    def run(name):
        done = mrf("run", f"configs/experiments/{name}.yaml", "--no-report")
        assert done.status == 0
        return json.loads((tmp_path / "runs" / name / "record.json").read_bytes())["runs"], done.summaries[-1]

    return run


def test_the_alpha_experiment_finds_its_best_inside_the_range(shipped):
    assert [0 < best["settings"]["pairwise.alpha"] < 3 for best in shipped("alpha")[1]["best"]] == [True] * 3


def test_no_method_in_the_comparison_beats_the_bound(shipped):
    summaries = [run["summary"] for run in shipped("methods")[0] if run["input"].endswith("labels.png")]
    bound = max(summary["lower_bound"] or 0 for summary in summaries)
    assert bound <= min(summary["energy"] for summary in summaries) < 1.001 * bound


def test_the_ising_experiment_crosses_the_transition(shipped):
    runs = [run for run in shipped("ising")[0] if run["settings"]["size"] == "96x96"]
    order = {run["settings"]["pairwise.alpha"]: run["scores"]["mean_abs_magnetisation"] for run in runs}
    assert order[0.6] < 0.1
    # Yang's value for the infinite grid; free edges lower it a little.
    assert order[1.4] == pytest.approx((1 - np.sinh(1.4) ** -4) ** (1 / 8), abs=0.01)


@pytest.mark.parametrize("strip_metadata", [False, True])
def test_strip_metadata_applies_to_outputs_and_to_noisy_copies(sweep, pages, tmp_path, strip_metadata):
    text = PngInfo()
    text.add_text("Patient", "Jane Doe")
    Image.fromarray(pages("a")).save(tmp_path / "truth/a.png", pnginfo=text)
    keys = {"inputs": "truth/a.png", "noise": "{flip: 0.1}", "alpha": 1, "strip_metadata": strip_metadata}
    assert sweep("--no-report", **keys)[0].status == 0
    has_text = [b"Jane Doe" in path.read_bytes() for path in (tmp_path / "runs").rglob("*.png")]
    assert has_text == [not strip_metadata] * 2
