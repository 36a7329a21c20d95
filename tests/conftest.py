"""Fixtures that the tests share."""

import json
from typing import NamedTuple

import pytest

from mrfcli.cli.root import run


class Finished(NamedTuple):
    """What a command left behind."""

    status: int
    stdout: str
    stderr: str

    @property
    def summaries(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def mrf(capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, with `tmp_path` as the working folder."""
    monkeypatch.chdir(tmp_path)

    def call(*words):
        capsys.readouterr()
        status = run([str(word) for word in words])
        finished = Finished(status, *capsys.readouterr())
        assert "a fault in mrf itself" not in finished.stderr
        return finished

    return call
