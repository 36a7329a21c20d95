"""One image through the command: outputs, logs, summaries, refusals and help."""

import csv
import json
import os
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import click
import numpy as np
import pytest
import tifffile
from pages import CLEAN, files_in, load, noisy, save

import mrfcli
from mrfcli.batch.tables import write_table
from mrfcli.cli import root
from mrfcli.cli.options import mebibytes, method_option
from mrfcli.cli.reporting import print_json
from mrfcli.solvers.settings import METHODS

MRF = [sys.executable, "-m", "mrfcli"]


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_output_and_its_log_appear_beside_the_input(mrf):
    save("in.png", noisy())
    done = mrf("denoise", "in.png", "--alpha", 1.5)
    assert list(files_in()) == ["in.denoised.png", "in.denoised.png.log.csv", "in.png"]
    assert np.array_equal(load("in.denoised.png"), mrfcli.denoise(noisy(), alpha=1.5).image)
    assert (load("in.denoised.png") != CLEAN).mean() < 0.01
    assert (done.status, done.stdout, done.stderr.count("\n")) == (0, "", 1)
    assert done.stderr.startswith("in.png -> in.denoised.png: binary, lbp, alpha 1.5, rate 0.")


def test_the_summary_and_the_log_tell_the_truth(mrf):
    save("in.png", noisy())
    done = mrf("denoise", "in.png", "--config", "textbook", "--alpha", 0.75, "--json")
    [summary] = done.summaries
    result = load(summary["output"])
    edges = (result[1:] != result[:-1]).sum() + (result[:, 1:] != result[:, :-1]).sum()
    assert summary["energy"] == pytest.approx((result != noisy()).sum() + 0.75 * edges)
    assert list(summary["seconds"]) == ["read", "fit", "solve", "write"]
    assert min(summary["seconds"].values()) > 0
    assert {"input", "method", "alpha", "lower_bound", "stop", "spec"} <= summary.keys()
    log = rows_of(summary["log"])
    assert list(log[0])[:6] == ["iteration", "seconds", "energy", "lower_bound", "residual", "changed"]
    assert [int(row["iteration"]) for row in log] == list(range(1, summary["iterations"] + 1))
    assert (log[0]["lower_bound"], done.stderr) == ("", "")


def test_quiet_prints_nothing_and_no_log_writes_none(mrf):
    assert mrf("denoise", save("in.png"), "--quiet", "--no-log") == (0, "", "")
    assert list(files_in()) == ["in.denoised.png", "in.png"]


@pytest.mark.parametrize(
    ("name", "flags", "output"),
    [
        ("in.jpg", [], "in.denoised.png"),
        ("scans/a b.é.PNG", [], "scans/a b.é.denoised.PNG"),
        ("[1]{x}.png", [], "[1]{x}.denoised.png"),
        ("scans/in.png", ["-o", "new/deep/"], "new/deep/in.denoised.png"),
        ("scans/in.png", ["-o", "."], "in.denoised.png"),
        ("scans/in.png", ["-o", "clean/{stem}.bmp"], "clean/in.bmp"),
        ("scans/in.png", ["-o", "{folder}/clean/{name}"], "scans/clean/in.png"),
        ("in.png", ["--format", "TIF"], "in.denoised.tif"),
    ],
)
def test_where_the_output_goes(mrf, name, flags, output):
    [summary] = mrf("denoise", save(name), *flags, "--json").summaries
    assert (summary["output"], summary["log"]) == (output, f"{output}.log.csv")
    assert set(files_in()) == {name, output, f"{output}.log.csv"}


def test_the_changed_map_marks_exactly_what_changed(mrf):
    colours = np.array([[200, 0, 0], [200, 0, 90]], np.uint8)[noisy().astype(int)]
    mrf("denoise", save("in.png", colours), "-o", "out.png", "--changed", "changed.png")
    changed = (load("out.png") != colours).any(axis=-1)
    assert changed.any()
    assert np.array_equal(load("changed.png"), changed)


def test_a_saved_spec_repeats_the_run(mrf):
    [first] = mrf("denoise", save("in.png"), "-o", "a.png", "--save-spec", "fit.yaml", "--json").summaries
    [again] = mrf("denoise", "in.png", "-o", "b.png", "--config", "fit.yaml", "--json").summaries
    assert "alpha: auto" not in Path("fit.yaml").read_text()
    assert (again["spec"], again["energy"]) == (first["spec"], first["energy"])
    assert Path("a.png").read_bytes() == Path("b.png").read_bytes()


def test_pages_are_solved_apart_and_every_output_has_them_all(mrf):
    pages = np.array([noisy(1), ~noisy(2), noisy(3)]).astype(np.uint8) * 255
    tifffile.imwrite("in.tif", pages, photometric="minisblack", metadata=None)
    flags = ["--alpha", 1.5, "-o", "out.tif", "--changed", "changed.npy", "--json"]
    [summary] = mrf("denoise", "in.tif", *flags).summaries
    alone = [mrfcli.denoise(page, alpha=1.5) for page in pages]
    assert np.array_equal(tifffile.imread("out.tif", key=range(3)), [each.image for each in alone])
    assert np.array_equal(np.load("changed.npy"), pages != [each.image for each in alone])
    assert summary["energy"] == pytest.approx(sum(each.energy for each in alone))
    assert {row["frame"] for row in rows_of(summary["log"])} == {"1", "2", "3"}
    assert "frames" not in mrf("denoise", "in.tif", "--volume", *flags).summaries[0]


def test_masks_and_probabilities_reach_the_task(mrf):
    left = np.indices(CLEAN.shape)[1] < 25
    save("left.png", left)
    flags = ["--method", "gibbs", "--probabilities", "p.npy", "--keep", "left.png"]
    mrf("denoise", save("in.png", noisy()), "-o", "out.png", *flags)
    expected = mrfcli.denoise(noisy(), keep=left, method="gibbs", probabilities=True)
    assert np.array_equal(load("out.png")[left], noisy()[left])
    assert np.array_equal(np.load("p.npy"), expected.probabilities)


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["absent.png"], 1, "absent.png: no such file"),
        (["cut.png"], 1, "cut.png"),
        (["*.tif"], 1, "no image matches"),
        (["line\nbreak.png"], 1, r"line\nbreak.png"),
        (["in.png", "--mask", "small.png"], 1, "small.png is 4 x 5"),
        (["in.png", "--mask", ""], 2, "--mask is empty"),
        (["in.png", "--alpha", "nan"], 2, "--alpha"),
        (["in.png", "--alpha", ""], 2, "--alpha"),
        (["in.png", "--alhpa", "1"], 2, "--alpha"),
        (["in.png", "--method", "gibs"], 2, "'gibbs'"),
        (["in.png", "--config", "binry"], 2, "'binary'"),
        (["in.png", "--set", "alpha"], 2, "key=value"),
        (["in.png", "--jobs", "0"], 2, "--jobs"),
        (["in.png", "--max-memory", "lots"], 2, "1.5G"),
        (["in.png", "--spacing", "1,0"], 2, "positive"),
        (["in.png", "--shard", "0/2"], 2, "1/N"),
        (["in.png", "--format", "doc"], 2, ".png"),
        (["in.png", "-o", "out"], 2, "/ for a folder"),
        (["in.png", "-o", "{steem}.png"], 2, "'stem'"),
        (["in.png", "-o", "small.png/out.png"], 1, "small.png is not a folder"),
        (["in.png", "-o", "-", "--json"], 2, "--json"),
        (["in.png", "--probabilities", "p.bmp"], 1, "p.bmp"),
        (["in.png", "-o", "in.png"], 2, "is read"),
        (["in.png", "-o", "new/../in.png"], 2, "is read"),
        (["in.png", "-o", "link.png"], 2, "is read"),
        (["in.png", "--log", "in.png"], 2, "is read"),
        (["in.png", "--mask", "small.png", "--changed", "small.png"], 2, "is read"),
        (["in.png", "--config", "my.yaml", "--save-spec", "my.yaml"], 2, "is read"),
        (["in.png", "-o", "a.png", "--changed", "a.png"], 2, "two outputs"),
        ([""], 2, "empty"),
        (["in.png", "--config", ""], 2, "neither a preset nor a file"),
        (["--files-from", "in.png"], 2, "list of names"),
        (["--quiet"], 2, "no input"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(mrf, words, status, cause):
    Path("cut.png").write_bytes(save("in.png").read_bytes()[:120])
    save("small.png", np.ones((4, 5), bool))
    Path("link.png").symlink_to("in.png")
    Path("my.yaml").write_text("labels: 2")
    before = files_in()
    done = mrf("denoise", *words)
    assert (done.status, done.stdout, done.stderr.count("\n")) == (status, "", 1), done.stderr
    assert cause in done.stderr
    assert files_in() == before


def test_a_fault_in_the_program_is_one_line_too(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("mrfcli.batch.recipes.denoise.Denoise.solve", lambda self, page: 1 / 0)
    assert root.run(["denoise", str(save(tmp_path / "in.png"))]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert all(word in line for word in ("in.png", "ZeroDivisionError", "MRF_DEBUG"))


def test_an_image_goes_through_a_pipe(tmp_path):
    data = save(tmp_path / "in.png", noisy()).read_bytes()
    done = subprocess.run([*MRF, "denoise", "-"], input=data, capture_output=True, check=True, cwd=tmp_path)
    assert np.array_equal(load(BytesIO(done.stdout)), mrfcli.denoise(noisy()).image)
    assert list(files_in(tmp_path)) == ["in.png"]


def test_closed_standard_streams_do_no_harm(tmp_path):
    subprocess.run(
        [*MRF, "denoise", save(tmp_path / "in.png")], preexec_fn=lambda: os.closerange(0, 3), check=True
    )
    assert load(tmp_path / "in.denoised.png").shape == CLEAN.shape


def imported_by(*words):
    command = [sys.executable, "-v", "-m", "mrfcli", *map(str, words)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.split("'")[1] for line in lines if line.startswith("import '")}


def test_one_png_pays_for_nothing_that_it_does_not_use(tmp_path):
    unused = {"tqdm", "multiprocessing", "tifffile", "nibabel", "distributed", "matplotlib", "difflib"}
    unused |= {f"mrfcli.io.{name}" for name in ("color", "companions", "orientation", "scores", "volume")}
    imported = imported_by("denoise", save(tmp_path / "in.png"))
    assert "numpy" in imported
    assert not imported & unused


def test_no_help_imports_numpy():
    script = (
        "import sys; from mrfcli.cli import root\n"
        "assert not any([root.run(['--help']), *(root.run([name, '--help']) for name in root.COMMANDS)])\n"
        "assert 'numpy' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], stdout=subprocess.DEVNULL).returncode == 0


@pytest.mark.parametrize("name", root.COMMANDS)
def test_every_command_explains_its_options_shows_an_example_and_takes_json(mrf, name):
    assert f"mrf {name}" in mrf(name, "--help").stdout.partition("Example")[2]
    command = root.mrf.get_command(click.Context(root.mrf), name)
    for each in getattr(command, "commands", {name: command}).values():
        options = [option for option in each.params if isinstance(option, click.Option)]
        assert [option.name for option in options if not option.help] == []
        assert any("--json" in option.opts for option in options)


def test_help_names_every_method():
    [option] = click.command()(method_option(lambda: None)).params
    assert all(method in option.help for method in METHODS)


def test_an_unknown_command_gets_the_nearest(mrf):
    assert mrf("denoize") == (2, "", "mrf: there is no command 'denoize'; did you mean 'denoise'?\n")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("mrf den", "denoise"),
        ("mrf denoise --alp", "--alpha"),
        ("mrf denoise in.png --method gi", "gibbs"),
        ("mrf denoise --config textb", "textbook"),
        ("mrf denoise --set pairwise.nei", "pairwise.neighbors"),
        ("mrf config che", "check"),
    ],
)
def test_completion(mrf, monkeypatch, typed, offered):
    assert "_MRF_COMPLETE=bash_complete" in mrf("completion", "bash").stdout
    monkeypatch.setenv("_MRF_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
    assert mrf().stdout.split() == [f"plain,{offered}"]


def test_a_terminal_gets_a_bar_and_then_the_summary(tmp_path):
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    script = "from mrfcli.cli import progress; progress._SECONDS_BEFORE_SHOWING = 0\n"
    script += "from mrfcli.__main__ import main; main()"
    words = ["denoise", save(tmp_path / "in.png"), "--method", "gibbs", "--iterations", "7"]
    subprocess.run([sys.executable, "-c", script, *words], stderr=terminal, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert shown.index("1/7") < shown.index("7 iterations")


@pytest.mark.parametrize(("text", "size"), [("512", 512), ("512M", 512), ("1.5G", 1536), ("2 GiB", 2048)])
def test_sizes(text, size):
    assert mebibytes(text) == size


def test_json_is_strict(capsys):
    print_json({"a": np.array([np.nan, -np.inf, 1]), "b": Path("NaN.png"), "c": np.int64(2)})
    assert capsys.readouterr().out == '{"a": [null, null, 1.0], "b": "NaN.png", "c": 2}\n'


def test_text_in_a_table_is_never_a_formula(tmp_path):
    write_table(tmp_path / "t.csv", [{"=name": "=1+1", "number": -2.5}, {"=name": "a,\r=b"}])
    assert rows_of(tmp_path / "t.csv") == [
        {"'=name": "'=1+1", "number": "-2.5"},
        {"'=name": "a,\r=b", "number": ""},
    ]


def test_the_summary_says_when_a_job_was_tiled(mrf):
    save("in.png", noisy(clean=np.indices((1000, 1000))[0] > 500))
    assert "tiles" not in mrf("denoise", "in.png", "--alpha", 1.5).stderr
    assert " tiles, " in mrf("denoise", "in.png", "--alpha", 1.5, "--max-memory", "12M").stderr


def test_commands_with_one_result_end_with_a_json_line_unasked(mrf, tmp_path):
    (tmp_path / "coin.yaml").write_text("variables: {coin: 2}\nfactors: {coin: [1, 3]}")
    for command, key in [
        ("sample --size 16 --alpha 0.5 -o draw.png", "magnetisation"),
        ("learn --truth draw.png", "alpha"),
        ("graph marginals coin.yaml", "log_z"),
        ("graph sample coin.yaml", "draws"),
    ]:
        assert key in json.loads(mrf(*command.split()).stdout.splitlines()[-1])
