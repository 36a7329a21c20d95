"""`report.html` in a real browser, and `mrf plot`."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
import sys
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from mrfcli.report.exhibits import View, curve, picture

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
# Opens the report in a frame, as the report's own policy lets no other script in.
DRIVER = """<!doctype html><meta charset="utf-8"><pre id="seen"></pre><script>
function drive(frame) {
  const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const heading = (name) => all("th button").find((button) => button.textContent === name);
  const column = (name) =>
    all("tbody tr").map((row) => row.cells[heading(name).parentNode.cellIndex].textContent);
  const seen = {title: page.title, best: page.getElementById("best").textContent, firstPage: column("input")};
  seen.pictures = all("#pictures img").map((image) => [image.alt, image.src]);
  seen.points = all("#sweeps figure").map((figure) => figure.querySelectorAll(".point").length);
  seen.curves = all("#convergence figure:first-child .legend span").map((key) => key.textContent);
  heading("error_rate").click();
  seen.ascending = column("error_rate");
  heading("error_rate").click();
  seen.descending = column("error_rate");
  all("tbody tr")[0].click();
  seen.worst = page.getElementById("facts").textContent;
  page.getElementById("next").click();
  seen.secondPage = page.getElementById("page").textContent;
  Object.assign(page.getElementById("filter"), {value: "empty"}).dispatchEvent(new Event("input"));
  seen.failures = column("error");
  seen.markup = all("img[onerror], b").length;
  seen.fetched = frame.contentWindow.performance.getEntriesByType("resource").length;
  document.getElementById("seen").textContent = JSON.stringify(seen);
}
</script><iframe src="alone/report.html" onload="drive(this)"></iframe>"""


def decoded(url):
    return np.array(Image.open(BytesIO(base64.b64decode(url.partition(",")[2]))).convert("L"))


@pytest.mark.skipif(not (BROWSER or os.environ.get("CI")), reason="needs chromium")
def test_the_report_works_alone_in_a_browser(sweep, pages, tmp_path):
    name, title = "<img src=x onerror=a()><!--<script>", "</title></script><b>$x"
    clean = pages(name, "broken")
    (tmp_path / "noisy/broken.png").write_bytes(b"")
    done, rows = sweep(title=f"'{title}'", sweep="{alpha: {from: 0, to: 3, count: 16}, method: [icm, trws]}")
    (tmp_path / "alone").mkdir()
    shutil.copy(tmp_path / "runs/report.html", tmp_path / "alone")
    (driver := tmp_path / "driver.html").write_text(DRIVER, "utf-8")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", *offline]
    command = [BROWSER, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", driver.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r'<pre id="seen">(.*?)</pre>', dom)[1]))

    assert (seen["title"], seen["markup"], seen["fetched"]) == (title, 0, 0)
    assert seen["firstPage"] == [f"{name}.png", "broken.png"] * 25
    best = done.summaries[-1]["best"][0]["settings"]
    assert f"alpha {best['alpha']}, method {best['method']}" in seen["best"]
    assert [role for role, _ in seen["pictures"]] == ["input", "output", "truth"]
    np.testing.assert_array_equal(decoded(seen["pictures"][2][1]), 255 * clean)
    assert (seen["points"], seen["curves"]) == ([32, 2], ["icm", "trws", "trws bound"])
    errors = sorted(float(row["error_rate"]) for row in rows if row["error_rate"])
    assert list(map(float, seen["ascending"][:32])) == pytest.approx(errors, rel=1e-3)
    assert seen["descending"] == seen["ascending"][31::-1] + [""] * 18
    assert seen["worst"].startswith(f"error_rate {seen['descending'][0]} ")
    assert seen["secondPage"] == "51 to 64 of 64"
    assert seen["failures"] == ["noisy/broken.png: the file is empty"] * 32


def test_a_volume_is_pictured_by_its_middle_slice_in_the_range_of_its_input(tmp_path):
    volume = np.zeros((5, 40, 40), np.float32)
    volume[2, :, 20:] = 1000
    np.save(source := tmp_path / "in.npy", volume)
    np.save(output := tmp_path / "out.npy", volume / 5)
    shown = picture(View(output, 10, False, source))
    assert shown["note"] == "5 x 40 x 40, middle slice"
    assert decoded(shown["whole"]).tolist() == decoded(shown["centre"]).tolist() == [[0] * 5 + [51] * 5] * 10


@pytest.fixture
def log(tmp_path):
    rows = "".join(f"{step},{step / 10},{100 + 1 / step},{100 - 1 / step},\r\n" for step in range(1, 1001))
    (path := tmp_path / "_cost$5$.png.log.csv").write_text(
        f"iteration,seconds,energy,lower_bound,residual\r\n{rows}", "utf-8-sig"
    )
    return path


def test_a_long_log_is_thinned_but_keeps_its_ends(log):
    points = curve(log)
    assert len(points) <= 60
    assert (points[0], points[-1]) == ([1, 0.1, 101, 99], [1000, 100, 100.001, 99.999])


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF"), ("svg", b"<?xml")])
def test_plot_writes_each_format(mrf, log, tmp_path, suffix, start):
    assert mrf("plot", log, "-o", f"figure.{suffix}").status == 0
    assert (tmp_path / f"figure.{suffix}").read_bytes().startswith(start)


def test_plot_draws_each_log_with_its_bound_and_gap(mrf, log, tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    (tmp_path / "b.png.log.csv").write_text("iteration,seconds,energy\n1,0.5,107\n2,0.7,\n3,0.9,103\n")
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    assert mrf("plot", log, "b.png", "--x", "seconds", "--y", "energy", "--y", "gap").status == 0
    [figure] = figures
    energy, bound, other = (line.get_xydata() for line in figure.axes[0].lines[:3])
    assert (energy[0].tolist(), bound[0].tolist(), other.tolist()) == (
        [0.1, 101],
        [0.1, 99],
        [[0.5, 107], [0.9, 103]],
    )
    np.testing.assert_allclose(figure.axes[1].lines[1].get_ydata(), [7.001, 3.001])
    assert [text.get_text() for text in figure.legends[0].texts] == ["_cost$5$.png", "b.png", "lower bound"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "figure.docx"], ".png, .svg or .pdf"),
        (["-o", "_cost$5$.png"], "is read by this run"),
        (["--y", "enrgy"], "did you mean 'energy'"),
        (["--y", "residual"], "no values"),
        (["--label", "a", "--label", "b"], "2 times for 1 log"),
        (["missing.csv"], "missing.csv"),
    ],
)
def test_plot_names_a_mistake(mrf, log, words, message):
    done = mrf("plot", log, *words)
    assert done.status
    assert message in done.stderr


def test_without_matplotlib_plot_says_how_to_get_it_and_run_still_reports(
    mrf, sweep, pages, log, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install 'mrfcli[plot]'" in mrf("plot", log).stderr
    pages("a")
    assert len(sweep()[1]) == 1
    assert (tmp_path / "runs/report.html").exists()


def test_fitted_segment_log_is_plotted_and_has_a_curve_in_the_report(mrf, sweep, pages, tmp_path):
    pixels = np.random.default_rng(0).normal(60 + 120 * pages("a"), 15).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "noisy/a.png")
    _, [row] = sweep(command="segment", labels=2)
    log_path = tmp_path / "runs" / f"{row['output']}.log.csv"
    assert "stage" in log_path.read_text().splitlines()[0]
    assert mrf("plot", log_path).status == 0
    assert "no log has a numeric column 'stage'" in mrf("plot", log_path, "--y", "stage").stderr
    [exhibit] = load_exhibits(tmp_path)
    assert (exhibit["curve"][-1][0], exhibit["errors"]) == (int(row["iterations"]), [])


def load_exhibits(directory):
    page = (directory / "runs/report.html").read_text("utf-8")
    return list(json.loads(re.search(r'id="data".*?>(.*?)</script>', page)[1])["exhibits"].values())


def test_report_shows_why_a_log_has_no_curve(sweep, pages, tmp_path, monkeypatch):
    pages("a")
    monkeypatch.setattr("mrfcli.batch.execute.write_log", lambda path, _: path.write_text("iteration\nx\n"))
    sweep()
    [error] = load_exhibits(tmp_path)[0]["errors"]
    assert "line 2: iteration is 'x', not a number" in error
