"""Many inputs in one call: finding them, naming their outputs, failures, and resuming."""

import os
from pathlib import Path

import numpy as np
import pytest
from pages import CLEAN, files_in, images_in, load, noisy, save


def written(done):
    return [each["input"] for each in done.summaries if "output" in each and not each.get("resumed")]


def skipped(done):
    return [each["input"] for each in done.summaries if "skipped" in each]


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_folder_with_a_broken_file_earlier_outputs_and_one_name_twice(mrf, jobs):
    for name in ("a.png", "a.denoised.png", "gone.denoised.png", "x/b.png", "y/b.png", ".hidden.png"):
        save(f"in/{name}")
    Path("in/broken.png").write_bytes(b"")
    Path("in/notes.txt").write_text("not an image")
    Path("in/x/loop").symlink_to("..")
    done = mrf("denoise", "in", "--recursive", "-o", "out/", "--jobs", jobs)
    assert list(images_in("out")) == ["a.denoised.png", "x/b.denoised.png", "y/b.denoised.png"]
    assert done.status == 1
    assert done.stderr.splitlines()[-1] == "6 inputs: 3 written, 2 skipped, 1 failed (in/broken.png)"


def test_the_same_bytes_alone_in_a_batch_and_on_any_number_of_workers(mrf):
    names = [save(f"in/{number}.png") for number in range(5)]
    mrf("denoise", names[2], "--method", "gibbs", "-o", "alone/")
    for jobs in (1, 2, 4):
        done = mrf("denoise", "in", "--method", "gibbs", "-o", f"{jobs}/", "--jobs", jobs, "--json")
        assert written(done) == list(map(str, names))
    assert images_in("1") == images_in("2") == images_in("4")
    assert images_in("alone")["2.denoised.png"] == images_in("4")["2.denoised.png"]


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--changed", "."],
        ["--changed", "{stem}-diff.png"],
        ["-o", "{stem}_clean.png"],
        ["-o", "{stem}_clean.png", "--no-log"],
        ["-o", "clean/{stem}.png"],
    ],
)
def test_a_shell_glob_can_be_run_twice(mrf, flags):
    mrf("denoise", save("a.png"), save("b.png"), *flags)
    before = images_in()
    done = mrf("denoise", *before, *flags, "--json")
    assert (done.status, written(done), len(skipped(done))) == (0, ["a.png", "b.png"], len(before) - 2)
    assert images_in() == before


def test_one_commands_outputs_are_the_next_ones_inputs(mrf):
    save("labels/a.segmented.png")
    assert written(mrf("denoise", "labels", "--json")) == ["labels/a.segmented.png"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["x/a.png", "y/a.png", "-o", "out/"], "would both be written"),
        (["x/a.png", "x/a.jpg"], "would both be written"),
        (["scan1.png", "x/a.png", "-o", "out.png"], "would both be written"),
        (["scan1.png", "x/a.png", "--log", "log.csv"], "would both be written"),
        (["scan1.png", "scan12.png", "-o", "{stem}2.png"], "scan12.png is read"),
        (["scan1.png", "scan12.png", "-o", "scan12.png"], "scan12.png is read"),
        (["x", "-o", "x/{stem}.png"], "x/a.png is read"),
        (["scan1.png", "x/a.png", "-o", "-"], "one image"),
    ],
)
def test_a_plan_that_would_lose_a_file_is_refused_before_any_work(mrf, words, cause):
    for name in ("x/a.png", "x/a.jpg", "y/a.png", "scan1.png", "scan12.png"):
        save(name)
    before = files_in()
    done = mrf("denoise", *words)
    assert (done.status, files_in()) == (2, before)
    assert cause in done.stderr


def test_an_earlier_output_named_as_the_one_file_of_several_inputs_is_refused(mrf):
    mrf("denoise", save("a.png"), "-o", "out.png")
    assert mrf("denoise", "a.png", save("b.png"), "out.png", "-o", "out.png").status == 2


def test_a_quoted_glob_mirrors_the_tree_below_its_fixed_part(mrf):
    for name in ("in/x/a.png", "in/y/a.png", "in/y/b.bmp"):
        save(name)
    assert mrf("denoise", "in/**/*.png", "-o", "out/").status == 0
    assert list(images_in("out")) == ["x/a.denoised.png", "y/a.denoised.png"]


@pytest.mark.parametrize(
    "text",
    [
        b' "a b.png" \r\nc.png\t \n',
        b"a b.png\nc.png",
        b"\xef\xbb\xbfa b.png\r\n\r\nc.png\r\n",
        b"a b.png\0c.png\0./c.png\0",
    ],
)
def test_a_list_of_inputs(mrf, text):
    save("a b.png"), save("c.png"), save("d.png")
    Path("list").write_bytes(text)
    assert written(mrf("denoise", "--files-from", "list", "--json")) == ["a b.png", "c.png"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["a.png\r\n", "./a.png"])
def test_list_in_a_wide_encoding_is_refused(mrf, encoding, text):
    save("a.png"), save("unlisted.png")
    Path("list").write_text(text, encoding)
    process = mrf("denoise", "--files-from", "list")
    assert (process.status, "UTF-16" in process.stderr, len(files_in())) == (2, True, 3)


@pytest.mark.parametrize("text", [b"", b"\r\n \n", b"\xef\xbb\xbf"])
def test_empty_list_is_an_error(mrf, text):
    Path("list").write_bytes(text)
    assert mrf("denoise", "--files-from", "list") == (2, "", "mrf: --files-from list contains no names\n")


@pytest.mark.parametrize(
    "command",
    [
        "denoise in --quiet",
        "denoise in/* -o out/",
        "noise in --flip 0.1",
        "learn --truth in",
        "score in --truth in",
    ],
)
def test_image_in_an_unsupported_format_is_reported(mrf, command):
    save("in/a.png")
    for name in ("b.HEIC", "c.dcm", "notes.txt"):
        Path("in", name).write_bytes(b"data")
    process = mrf(*command.split())
    assert [process.stderr.count(name) for name in ("b.HEIC", "c.dcm", "notes.txt")] == [1, 1, 0]
    assert process.status == 0


def test_resume_does_not_change_the_exit_status(mrf):
    save("in/a.png"), save("in/gray.png", np.random.default_rng(0).integers(0, 255, CLEAN.shape, np.uint8))
    arguments = ["denoise", "in", "-o", "out/", "--set", "unary.rate=0.1", "--resume"]
    first, second = mrf(*arguments), mrf(*arguments)
    assert (first.status, second.status, "1 already done, 1 failed" in second.stderr) == (1, 1, True)
    assert mrf("denoise", "in/gray.png", *arguments[2:]).status == 2


def test_a_name_that_the_system_refuses_stops_nothing(mrf):
    done = mrf("denoise", "long" * 100 + ".png", save("a.png"), "--json")
    assert (done.status, written(done)) == (1, ["a.png"])


def test_a_name_that_is_not_utf8(mrf):
    name = os.fsdecode(b"in/caf\xe9.png")
    try:
        save("in/a.png", noisy()).rename(name)
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    assert written(mrf("denoise", "in", "--json")) == [name]
    assert written(mrf("denoise", "in", "--json", "--resume")) == []


@pytest.mark.parametrize(
    ("keep", "name"), [("in/{stem}_keep.png", "in/{}_keep.png"), ("in/keep", "in/keep/{}.bmp")]
)
def test_each_input_gets_its_own_companion_which_is_not_an_input(mrf, keep, name):
    for stem, value in (("a", True), ("b", False)):
        save(f"in/{stem}.png", noisy())
        save(name.format(stem), np.full(CLEAN.shape, value))
    done = mrf("denoise", "in", "-r", "--keep", keep, "-o", "out/", "--json")
    assert (done.status, written(done)) == (0, ["in/a.png", "in/b.png"])
    assert np.array_equal(load("out/a.denoised.png"), noisy())
    assert (load("out/b.denoised.png") != CLEAN).mean() < 0.01


def test_shards_cover_every_input_once_though_outputs_appear_between_them(mrf):
    names = [str(save(f"in/{number}.png")) for number in range(5)]
    shares = [written(mrf("denoise", "in", "--shard", f"{n}/3", "--jobs", 1, "--json")) for n in (1, 2, 3)]
    assert shares == [names[0::3], names[1::3], names[2::3]]


def test_a_dry_run_lists_the_work_and_writes_nothing(mrf):
    save("in/a.png")
    assert mrf("denoise", "in", "-o", "out/", "--dry-run").stderr.startswith("in/a.png -> out/a.denoised.png")
    assert list(files_in()) == ["in/a.png"]


BOTH = ["in/a.png", "in/b.png"]


@pytest.mark.parametrize(
    ("change", "flags", "redone"),
    [
        (lambda: None, [], []),
        (lambda: None, ["--jobs", 2], []),
        (lambda: os.utime("in/a.png", (0, 0)), [], []),
        (lambda: Path("my.yaml").write_text("# the same\npairwise:\n  alpha: 1.0"), [], []),
        (lambda: save("in/a.png", noisy(7)), [], ["in/a.png"]),
        (lambda: save("out/b.denoised.png"), ["--overwrite"], ["in/b.png"]),
        (lambda: Path("out/b.denoised.png").unlink(), [], ["in/b.png"]),
        (lambda: Path("out/b.denoised.png.log.csv").unlink(), [], ["in/b.png"]),
        (lambda: Path("out/.mrf/a.denoised.png.json").write_text('{"fing'), [], ["in/a.png"]),
        (lambda: save("mask.png", ~CLEAN), [], BOTH),
        (lambda: Path("my.yaml").write_text("pairwise: {alpha: 2}"), [], BOTH),
        (lambda: None, ["--seed", 1], BOTH),
        (lambda: None, ["--spacing", "1,2"], BOTH),
        (lambda: None, ["--changed", "maps/"], BOTH),
    ],
)
def test_resume_skips_only_what_the_same_input_and_settings_produced(mrf, change, flags, redone):
    save("in/a.png"), save("in/b.png"), save("mask.png", CLEAN)
    Path("my.yaml").write_text("pairwise: {alpha: 1}")
    command = [
        "denoise",
        "in",
        "-o",
        "out/",
        "--config",
        "my.yaml",
        "--mask",
        "mask.png",
        "--jobs",
        1,
        "--json",
    ]
    assert written(mrf(*command)) == BOTH
    change()
    done = mrf(*command, "--resume", *flags)
    assert (done.status, written(done)) == (0, redone)
    assert all(each["energy"] > 0 for each in done.summaries)
    assert written(mrf(*command, "--resume", *flags)) == []


@pytest.mark.parametrize(
    ("command", "flags", "tag"),
    [("segment", ["-k", 2], "segmented"), ("binarize", [], "binarized"), ("refine", [], "refined")],
)
def test_every_image_command_runs_batches_alike(mrf, command, flags, tag):
    for seed, name in enumerate(("in/x/a.png", "in/y/a.png")):
        ink = np.indices(CLEAN.shape)[0] % 10 < 3
        save(name, np.random.default_rng(seed).normal(200 - 140 * ink, 10).clip(0, 255).astype(np.uint8))
    Path("in/broken.png").write_bytes(b"")
    for jobs in (1, 2):
        done = mrf(command, "in", "-r", *flags, "-o", f"{jobs}/", "--jobs", jobs, "--save-spec", f"{jobs}/")
        assert (done.status, done.stderr.count("mrf: ")) == (1, 1)
    assert list(images_in("1")) == [f"x/a.{tag}.png", f"y/a.{tag}.png"]
    assert images_in("1") == images_in("2")
    assert (
        written(mrf(command, "in", "-r", *flags, "-o", "2/", "--save-spec", "2/", "--resume", "--json")) == []
    )
    mrf(command, "in/x/a.png", "--config", "1/x/a.spec.yaml", "-o", "again.png")
    assert np.array_equal(load("again.png"), load(f"1/x/a.{tag}.png"))
