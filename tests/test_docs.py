"""The commands and code that the README and the manual show really run, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    for folder in ("sample_images", "configs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    blocks = BLOCK.findall(page.read_text("utf-8"))
    scripts = {
        language: "".join(code for kind, code in blocks if kind == language) for language in ("sh", "python")
    }
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command in (["bash", "-exc", scripts["sh"]], [sys.executable, "-c", scripts["python"]]):
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-2000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_a_data_term_takes_one_file_and_one_registration(tmp_path):
    shutil.copytree(ROOT / "mrfcli", tmp_path / "mrfcli", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    [source] = re.findall(
        r"^```py\n(.*?)^```", (ROOT / "docs/contributing.md").read_text("utf-8"), re.M | re.S
    )
    (tmp_path / "mrfcli/terms/cauchy.py").write_text(source)
    with (tmp_path / "mrfcli/terms/__init__.py").open("a") as register:
        register.write("from mrfcli.terms.cauchy import Cauchy\nAnyDataTerm |= Cauchy\n")
    rng = np.random.default_rng(0)
    clean = np.repeat([[80.0, 160.0]], 20, axis=1).repeat(40, axis=0)
    np.save(tmp_path / "in.npy", (clean + 4 * rng.standard_cauchy(clean.shape)).clip(0, 255).astype(np.uint8))
    command = [sys.executable, "-m", "mrfcli", "denoise", "in.npy", "--set", "unary.kind=cauchy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert np.abs(np.load(tmp_path / "in.denoised.npy") - clean).mean() < 3
