"""No command replaces a user's file, and every command replaces its own unmodified outputs."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pages import CLEAN, files_in, load, save

# A command line, and a file that it writes under a name that the user did not type.
DERIVED_OUTPUTS = [
    ("denoise a.png", "a.denoised.png"),
    ("denoise a.png --no-log", "a.denoised.png"),
    ("denoise a.png", "a.denoised.png.log.csv"),
    ("denoise a.png b.png -o clean/{stem}.png", "clean/b.png"),
    ("denoise a.png --changed maps/", "maps/a.changed.png"),
    ("denoise a.png --save-spec specs/", "specs/a.spec.yaml"),
    ("segment gray.png -k 2 --table tables/", "tables/gray.table.csv"),
    ("noise a.png --flip 0.1", "a.noisy.png"),
    ("learn --truth a.png", "learned.yaml"),
    ("sample --size 8 --alpha 0.5", "sample.png"),
    ("plot run.csv", "convergence.png"),
    ("graph export coin.yaml -e coin=1 -o coin.uai", "coin.uai.evid"),
    ("run sweep.yaml", "runs/results.csv"),
    ("run sweep.yaml", "runs/alpha=1/a.denoised.png"),
    ("run sweep.yaml", "runs/noisy/flip=0.1,seed=0/a.noisy.png"),
]
EXPLICIT_OUTPUTS = [
    ("denoise a.png -o out.png", "out.png"),
    ("denoise a.png --changed out.png", "out.png"),
    ("noise a.png --flip 0.1 -o out.png", "out.png"),
    ("sample --size 8 --alpha 0.5 -o out.png", "out.png"),
    ("plot run.csv -o out.png", "out.png"),
    ("score a.png b.png --csv out.csv", "out.csv"),
    ("graph marginals coin.yaml -o out.csv", "out.csv"),
]


@pytest.fixture(autouse=True)
def _inputs(mrf):
    save("a.png"), save("b.png")
    save("gray.png", np.random.default_rng(0).normal(60 + 120 * CLEAN, 10).astype(np.uint8))
    Path("run.csv").write_text("iteration,seconds,energy\n1,0.1,5\n2,0.2,4\n")
    Path("coin.yaml").write_text("variables: {coin: 2}\nfactors: {coin: [1, 3]}")
    Path("sweep.yaml").write_text(
        "{command: denoise, inputs: a.png, output: runs, noise: {flip: 0.1}, sweep: {alpha: [1]}}"
    )


@pytest.fixture
def without_xattrs(monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOTSUP, "not supported")

    for name in ("setxattr", "getxattr"):
        monkeypatch.setattr(os, name, raise_unsupported, raising=False)


def create_user_file(name):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    save(path) if path.suffix == ".png" else path.write_text("# written by the user\n")
    return path


def assert_refused(mrf, command, path):
    contents = path.read_bytes()
    process = mrf(*command.split())
    assert (process.status != 0, path.name in process.stderr, path.read_bytes()) == (True, True, contents)
    return process


@pytest.mark.parametrize(("command", "name"), DERIVED_OUTPUTS)
def test_user_file_under_a_derived_name_needs_overwrite(mrf, command, name):
    contents = (path := create_user_file(name)).read_bytes()
    assert "--overwrite" in assert_refused(mrf, command, path).stderr
    assert mrf(*command.split(), "--overwrite").status == 0
    assert path.read_bytes() != contents


@pytest.mark.parametrize("has_xattrs", [True, False])
@pytest.mark.parametrize(("command", "name"), DERIVED_OUTPUTS + EXPLICIT_OUTPUTS)
def test_output_is_replaced_until_it_is_modified(mrf, request, command, name, has_xattrs):
    if not has_xattrs:
        request.getfixturevalue("without_xattrs")
    assert mrf(*command.split()).status == 0
    os.utime(name, (0, 0))
    assert mrf(*command.split()).status == 0
    with Path(name).open("ab") as file:
        file.write(b"\n")
    assert "was modified" in assert_refused(mrf, command, Path(name)).stderr


@pytest.mark.parametrize(("command", "name"), EXPLICIT_OUTPUTS)
def test_explicit_name_is_replaced_unless_write_protected(mrf, command, name):
    contents = (path := create_user_file(name)).read_bytes()
    path.chmod(0o444)
    assert "write-protected" in assert_refused(mrf, f"{command} --overwrite", path).stderr
    path.chmod(0o644)
    assert mrf(*command.split()).status == 0
    assert path.read_bytes() != contents


@pytest.mark.parametrize(
    "command",
    [
        "denoise --log a.png b.png",
        "denoise --save-spec a.png b.png",
        "segment --table a.png b.png",
        "sample --size 8 --log a.png",
        "score b.png b.png --csv a.png",
        "graph marginals coin.yaml --log a.png",
        "learn --truth b.png -o a.png",
    ],
)
def test_text_output_never_replaces_an_image(mrf, command):
    assert assert_refused(mrf, f"{command} --overwrite", Path("a.png")).status == 2


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("denoise a.png --log", "measurements.csv"),
        ("denoise a.png --save-spec", "tuned.yaml"),
        ("segment gray.png --table", "script.py"),
    ],
)
def test_text_output_does_not_replace_other_text(mrf, command, name):
    assert_refused(mrf, f"{command} {name}", create_user_file(name))


@pytest.mark.parametrize("option", ["-o", "--changed"])
def test_option_followed_by_a_glob_keeps_the_first_match(mrf, option):
    assert_refused(mrf, f"denoise {option} {save('scans/1.png')} {save('scans/2.png')}", Path("scans/1.png"))


@pytest.mark.parametrize("inputs", ["a.png", "a.png b.png"])
def test_output_saved_by_renaming_is_kept(mrf, inputs):
    mrf("denoise", *inputs.split())
    path = save("edited.png", ~load("a.denoised.png")).replace("a.denoised.png")
    assert "was modified" in assert_refused(mrf, f"denoise {inputs}", path).stderr


@pytest.mark.parametrize("inputs", ["a.png", "a.png b.png --no-log"])
def test_outputs_copied_without_attributes_are_replaced(mrf, inputs):
    mrf("denoise", *inputs.split(), "-o", "first/")
    shutil.copytree("first", "copy", copy_function=shutil.copyfile)
    assert mrf("denoise", *inputs.split(), "-o", "copy/", "--alpha", 0).status == 0


def test_resume_keeps_a_retouched_output_and_finishes_the_rest(mrf):
    command = "denoise a.png b.png gray.png -o out/ --resume --alpha 1"
    mrf(*command.split())
    Path("out/gray.denoised.png").chmod(0o444)
    Path("out/b.denoised.png").unlink()
    process = assert_refused(mrf, command, save("out/a.denoised.png"))
    assert process.status == 1
    assert process.stderr.splitlines()[-1].startswith("3 inputs: 1 written, 1 already done")


@pytest.mark.parametrize(
    ("arguments", "stdin_name"),
    [
        ("- -o a.png", "a.png"),
        ("--files-from - --log list.csv", "list.csv"),
        ("--files-from list.csv --log list.csv", "a.png"),
    ],
)
def test_list_and_standard_input_are_never_outputs(arguments, stdin_name):
    Path("list.csv").write_text("b.png\n")
    before = files_in()
    with Path(stdin_name).open("rb") as stdin:
        command = [sys.executable, "-m", "mrfcli", "denoise", *arguments.split(), "--overwrite"]
        process = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
    assert (process.returncode, "is read by this run" in process.stderr, files_in()) == (2, True, before)
