"""Outputs, logs and side files are no more readable than their inputs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pages import CLEAN, files_in, save

from mrfcli import io
from mrfcli.io.permissions import inherit_permissions

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX modes")


@pytest.fixture(autouse=True)
def _default_umask(mrf):
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def get_mode(name):
    return Path(name).stat().st_mode & 0o777


@pytest.mark.parametrize(
    "command",
    [
        "denoise private.png --changed c.png --save-spec s.yaml --resume --alpha 1",
        "denoise public.png --mask private.png",
        "segment private.png -k 2 --table t.csv --overlay o.png --probabilities p.npy",
        "noise private.png --gaussian 3",
        "learn private.png --truth public.png",
        "score private.png private.png --csv scores.csv",
        "sample --field-map private.png --alpha 0.5 --animation a.gif",
        "plot private.csv",
        "graph marginals private.yaml -o answer.csv --log log.csv",
        "graph export private.yaml -e coin=1 -o model.uai",
        "run sweep.yaml --jobs 2",
    ],
)
def test_all_outputs_of_a_private_input_are_private(mrf, command):
    save("private.png", np.random.default_rng(0).normal(60 + 120 * CLEAN, 10).astype(np.uint8))
    save("public.png", CLEAN)
    Path("private.csv").write_text("iteration,seconds,energy\n1,0.1,5\n")
    Path("private.yaml").write_text("variables: {coin: 2}\nfactors: {coin: [1, 3]}")
    Path("sweep.yaml").write_text(
        "{command: denoise, inputs: private.png, noise: {gaussian: 3}, sweep: {alpha: [1, 2]}}"
    )
    for path in Path().glob("private.*"):
        path.chmod(0o600)
    before = files_in()
    assert mrf(*command.split()).status == 0
    assert {get_mode(name) for name in files_in().keys() - before.keys()} == {0o600}


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_output_of_a_batch_follows_its_own_input(mrf, jobs):
    expected_modes = {0o600: 0o600, 0o400: 0o600, 0o640: 0o640, 0o604: 0o600, 0o444: 0o644, 0o777: 0o644}
    for input_mode in expected_modes:
        save(f"in/{input_mode}.png")
    mrf("denoise", "in", "-o", "out/", "--jobs", jobs)  # readable outputs, which the second run replaces
    for input_mode in expected_modes:
        Path(f"in/{input_mode}.png").chmod(input_mode)
    mrf("denoise", "in", "-o", "out/", "--jobs", jobs)
    assert {mode: get_mode(f"out/{mode}.denoised.png") for mode in expected_modes} == expected_modes


def test_redirected_standard_input_limits_the_output():
    (path := save("in.png")).chmod(0o600)
    with path.open("rb") as stdin:
        subprocess.run(
            [sys.executable, "-m", "mrfcli", "denoise", "-", "-o", "out.png"], stdin=stdin, check=True
        )
    assert get_mode("out.png") == get_mode("out.png.log.csv") == 0o600


def test_temporary_file_is_private_while_it_is_written():
    (path := save("in.png")).chmod(0o600)
    with inherit_permissions([path]), io.atomic_write(Path("out.txt")):
        assert [get_mode(name) for name in Path().glob(".*.part")] == [0o600]


@pytest.mark.parametrize(("can_change_group", "expected_mode"), [(True, 0o640), (False, 0o600)])
def test_group_bits_refer_to_the_group_of_the_input(monkeypatch, can_change_group, expected_mode):
    (path := save("in.png")).chmod(0o640)
    other_groups = {12345} if os.geteuid() == 0 else set(os.getgroups()) - {path.stat().st_gid}
    if not other_groups:
        pytest.skip("the user has only one group")
    os.chown(path, -1, group_id := other_groups.pop())
    if not can_change_group:
        monkeypatch.setattr(os, "chown", lambda *_: None)
    with inherit_permissions([path]):
        io.write_text(Path("out.txt"), "text")
    assert (get_mode("out.txt"), Path("out.txt").stat().st_gid == group_id) == (
        expected_mode,
        can_change_group,
    )
