"""Warnings accumulate in one list, reach Python callers, and are printed once by the command."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from pages import CLEAN, noisy, save

import mrfcli
from mrfcli import graphs
from mrfcli.errors import MrfWarning
from mrfcli.tasks.api import wrap_task
from mrfcli.tasks.learn import Example, learn

# 8-bit scores that are all far below 255 get a warning from `refine`.
LOW_SCORES = noisy().astype(np.uint8) * 3


def test_warnings_accumulate_without_duplicates():
    result = mrfcli.denoise(noisy())
    for message in ("first", "second", "first"):
        result.add_warning(message)
    assert result.warnings == result.summary()["warnings"] == ["first", "second"]


@pytest.mark.parametrize(
    "call_task",
    [
        lambda: mrfcli.refine(LOW_SCORES),
        lambda: learn([Example(CLEAN[..., None].astype(np.uint8))]),
        lambda: wrap_task(lambda: mrfcli.refine(LOW_SCORES))(),
    ],
)
def test_python_caller_receives_each_warning_once_at_its_own_line(call_task):
    with pytest.warns(mrfcli.MrfWarning) as records:
        result = call_task()
    assert [str(record.message) for record in records] == result.warnings
    assert {record.filename for record in records} == {__file__}


def test_result_without_warnings_issues_none():
    with warnings.catch_warnings(action="error", category=MrfWarning):
        assert mrfcli.denoise(noisy()).warnings == []


def test_public_tasks_can_be_pickled():
    assert pickle.loads(pickle.dumps(mrfcli.segment)) is mrfcli.segment


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_command_prints_each_warning_once_and_counts_files(tmp_path, jobs):
    save(tmp_path / "in/a.png", LOW_SCORES), save(tmp_path / "in/b.png", LOW_SCORES * 80)
    [message] = mrfcli.refine(LOW_SCORES).warnings
    command = [sys.executable, "-m", "mrfcli", "refine", "in", "-o", "out/", "--jobs", jobs, "--resume"]
    for expected_line in (
        "2 inputs: 2 written, 1 with warnings",
        "2 inputs: 2 already done, 1 with warnings",
    ):
        stderr = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        assert (stderr.count(message), stderr.splitlines()[2:]) == (1, [expected_line])


def test_experiment_counts_runs_with_warnings(mrf, tmp_path):
    save("a.png", LOW_SCORES)
    (tmp_path / "sweep.yaml").write_text("command: refine\ninputs: a.png\nsweep: {alpha: [1, 2]}\n")
    process = mrf("run", "sweep.yaml", "--no-report", "--jobs", 1)
    assert process.summaries[-1]["with_warnings"] == 2
    assert "2 with warnings" in process.stderr.splitlines()[-1]


def test_graph_inference_issues_its_warnings_at_the_calling_line():
    costs = np.random.default_rng(0).random((3, 2))
    model = graphs.pairwise_network(costs, [(0, 1), (1, 2), (0, 2)], 1 - np.eye(2))
    with pytest.warns(mrfcli.MrfWarning) as records:
        answer = graphs.marginals(model, method="sum-product", iterations=1)
    assert [(str(record.message), record.filename) for record in records] == [(answer.warnings[0], __file__)]
