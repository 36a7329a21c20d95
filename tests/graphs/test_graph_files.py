"""Model and evidence files, and the `mrf graph` command."""

import csv
import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from enumeration import random_model, true_marginals
from hypothesis import given, settings
from hypothesis import strategies as st

from mrfcli import graphs
from mrfcli.errors import InputError
from mrfcli.graphs.formats import bif, typed, uai

# One network three times. P(rain | wet) = 0.2 * 0.9 / (0.2 * 0.9 + 0.8 * 0.3) = 3 / 7.
BIF = """network lawn {
}
variable rain {
  type discrete [ 2 ] { no, yes };
}
variable grass {
  type discrete [ 3 ] { dry, <5, wet };
}
probability ( rain ) {
  table 0.8, 0.2;
}
probability ( grass | rain ) {
  (yes) 0.0, 0.1, 0.9;
  (no) 0.5, 0.2, 0.3;
}
"""
YAML = """variables:
  rain: [no, yes]
  grass: [dry, <5, wet]
probabilities:
  rain: [0.8, 0.2]
  grass | rain:
    yes: [0.0, 0.1, 0.9]
    no: [0.5, 0.2, 0.3]
"""
UAI = "BAYES\n2\n2 3\n2\n1 0\n2 0 1\n\n2\n0.8 0.2\n\n6\n0.5 0.2 0.3\n0.0 0.1 0.9\n"
TEXTS = {"bif": BIF, "yaml": YAML, "uai": UAI}
ROWS = "(yes) 0.0, 0.1, 0.9;\n  (no) 0.5, 0.2, 0.3;"


def edited(tmp_path, suffix, old, new):
    assert old in TEXTS[suffix]
    path = tmp_path / f"lawn.{suffix}"
    path.write_bytes(TEXTS[suffix].replace(old, new).encode())
    return path


@pytest.mark.parametrize(
    ("suffix", "old", "new"),
    [
        *[(suffix, "\n", ending) for suffix in TEXTS for ending in ("\n", "\r\n", " \n\n")],
        *[(suffix, text[:7], "\ufeff" + text[:7]) for suffix, text in TEXTS.items()],
        ("bif", "\n", " "),
        ("bif", ";\n", "; // a note { ;\n"),
        ("bif", "{\n", '{ /* over\n lines */ property "at = (1; 2) //" ;\n'),
        ("bif", "};", "};\n property position = (10, 20) ;"),
        ("bif", "0.8, 0.2", "0.8,// no\n0.2// yes\n"),
        ("bif", "rain {", "rain// it's \"wet\n{"),
        ("bif", "[ 2 ] {", "[ 2 ]/* states */{/**/"),
        ("bif", "network", "#made by hand\n#\nnetwork"),
        ("bif", "};", "};\n property position =\n  (10, 20)\n ;"),
        ("bif", "};", "};\n property files = data/*.csv;"),
        ("bif", "};", "};\n property source = see // http://example.org;"),
        ("bif", "};", '};\n property size = 5";'),
        ("bif", "};", '};\n PROPERTY"first line;\n second } line";'),
        ("bif", "};", "}; property a = {1, 2}; /* b */ property c;"),
        ("bif", ") {\n", ") {\n property no semicolon\n"),
        ("bif", "};", "};\n property no semicolon"),
        ("bif", "{ dry,", "{ property damage,"),
        ("bif", ",", ""),
        ("bif", "rain", '"heavy rain"'),
        ("bif", "grass | rain", "grass rain"),
        ("bif", ROWS, "table 0.5 0.0 0.2 0.1 0.3 0.9;"),
        ("bif", "(no)", "default"),
        ("bif", "0.8, 0.2", "8e-1, .2"),
        ("yaml", "[0.8, 0.2]", "[4/5, 20%]"),
        ("yaml", "[0.8, 0.2]", "0.8, 0.2"),
        ("yaml", "[0.8, 0.2]", "{yes: 2e-1, no: 0.8}"),
        ("yaml", "[0.8, 0.2]", "[0.796, 0.199]"),
        ("yaml", "[no, yes]", "no, yes"),
        ("yaml", "    no:", "    default:"),
        ("yaml", "yes", "01"),
        ("yaml", "grass | rain:", "P(grass | rain):"),
        ("yaml", "    no:", "    rain = no:"),
        ("yaml", "no", "null"),
        ("yaml", "probabilities", "Probabilities"),
        ("yaml", "yes: [0.0, 0.1, 0.9]\n    no: [0.5, 0.2, 0.3]", "[[0.5, 0.2, 0.3], [0, 0.1, 0.9]]"),
        ("uai", "\n", "\t"),
        ("uai", "\n", " # a note\n"),
        ("uai", "BAYES", "Markov"),
    ],
)
def test_files_as_people_write_them_give_the_same_posterior(tmp_path, suffix, old, new):
    model = graphs.read_model(edited(tmp_path, suffix, old, new))
    answer = graphs.marginals(model, {model.names[1]: model.states[1][2]})
    np.testing.assert_allclose(answer.probabilities, [4 / 7, 3 / 7, 0, 0, 1])
    assert answer.log_z == pytest.approx(np.log(0.42))


@pytest.mark.parametrize(
    ("suffix", "old", "new", "cause"),
    [
        ("bif", "[ 3 ]", "[ 4 ]", "line 6: variable grass: it declares 4 states but lists 3"),
        ("bif", "0.1, 0.9", "1.0", r"in the row \(yes\), expected 3 numbers, not 2"),
        ("bif", "0.1, 0.9", "0.1, 0.7", r"the row \(yes\) adds up to 0.8"),
        ("bif", "0.0, 0.1", "-0.1, 0.2", "not negative"),
        ("bif", "(yes)", "(yse)", "'yse' is not a state of rain; did you mean 'yes'"),
        ("bif", "(yes)", "(no)", "given twice"),
        ("bif", "  (no) 0.5, 0.2, 0.3;\n", "", r"\(no\) is missing"),
        ("bif", "| rain", "| ran", "'ran' is not a variable"),
        (
            "bif",
            "( rain ) {\n  table",
            "( rain | grass ) {\n default",
            "cycle, but has rain -> grass -> rain",
        ),
        ("bif", "probability ( rain ) {\n  table 0.8, 0.2;\n}", "", "rain has no probability table"),
        ("bif", "0.3;\n}", "0.3;", "line 12: .* matching braces"),
        ("yaml", "[0.8, 0.2]", "[0,8, 0,2]", "expected 2 numbers, not 4"),
        ("yaml", "[0.8, 0.2]", "[0.8, O.2]", "'O.2' is not a number"),
        ("yaml", "[0.8, 0.2]", "[0.8, nan]", "finite"),
        ("yaml", "[no, yes]", "[no, no]", "'no' is given twice as a state of rain"),
        ("yaml", "[no, yes]", "999999999", "1 to 65,536 states"),
        ("yaml", "grass | rain", "grass | grass", "cycle"),
        ("yaml", "probabilities", "probabilites", "did you mean 'probabilities'"),
        ("yaml", "    no:", "    yes:", "line 8: 'yes' is given twice"),
        ("yaml", YAML, "", "no variables"),
        ("uai", "2 0 1", "2 0 2", "factor 1 names variable 2, but they run from 0 to 1"),
        ("uai", "2 0 1", "2 1 1", "twice"),
        ("uai", "2 0 1", "2 -1 1", "whole number"),
        ("uai", "\n6\n", "\n5\n", "factor 1 must have 6 entries"),
        ("uai", " 0.9\n", "", "ends in the table of factor 1"),
        ("uai", " 0.9\n", " 0.9 1", "left over"),
        ("uai", "0.8", "0,8", "'0,8' is not a number"),
        ("uai", "BAYES\n2", "BAYES\n2e12", "more than the file holds"),
        ("uai", "1 0\n2 0 1\n\n2\n", "2 1 0\n2 0 1\n\n6\n.5 .5 .5 .5 ", "cycle"),
        ("uai", UAI, "", "begins with MARKOV or BAYES"),
    ],
)
def test_a_wrong_file_gets_one_line_with_the_cause(tmp_path, suffix, old, new, cause):
    with pytest.raises(InputError, match=rf"^[^\n]*lawn.{suffix}[^\n]*{cause}[^\n]*$"):
        graphs.read_model(edited(tmp_path, suffix, old, new))


def as_bif(model):
    text = "".join(
        f"variable {name} {{ type discrete [{len(states)}] {{{', '.join(states)}}}; }}\n"
        for name, states in zip(model.names, model.states)
    )
    for factor, (*parents, child) in enumerate(model.factors.scope_lists()):
        table = np.exp(model.factors.table(factor))
        rows = [
            f"({str(row)[1:-1]}) {str(table[row].tolist())[1:-1]};" for row in np.ndindex(table.shape[:-1])
        ]
        body = " ".join(reversed(rows)).replace(",)", ")").replace("()", "table")
        text += f"probability ({child} {'|' * bool(parents)} {str(parents)[1:-1]}) {{ {body} }}\n"
    return text


def as_yaml(model):
    costs = {}
    for factor, scope in enumerate(model.factors.scope_lists()):
        key = ", ".join(map(str, scope))
        costs[key] = (costs.get(key, 0) - model.factors.table(factor)).tolist()
    return yaml.safe_dump({"variables": dict(enumerate(model.factors.sizes.tolist())), "costs": costs})


@pytest.mark.parametrize(
    ("reader", "write", "directed"),
    [(uai, graphs.to_uai, False), (uai, graphs.to_uai, True), (bif, as_bif, True), (typed, as_yaml, False)],
)
def test_random_models_survive_their_files(reader, write, directed):
    for seed in range(40):
        model, joint = random_model(seed, directed=directed, zeros=0.05)
        if joint.any():
            again = reader.parse(write(model))
            assert again.directed == directed
            np.testing.assert_allclose(graphs.marginals(again).probabilities, true_marginals(joint))


EDITS = st.tuples(st.integers(0, 300), st.integers(0, 9), st.text('{}[]()|,;:"-./*#e0129 \nyn', max_size=3))


@pytest.mark.parametrize("suffix", TEXTS)
def test_a_damaged_file_is_refused_in_a_line_or_is_a_distribution(tmp_path, suffix):
    path, accepted, refused = tmp_path / f"damaged.{suffix}", set(), set()

    @settings(max_examples=150, deadline=None, derandomize=True, database=None)
    @given(st.lists(EDITS, min_size=1, max_size=3))
    def check_edits(edits):
        text = TEXTS[suffix]
        for offset, length, insertion in edits:
            text = text[: offset % len(text)] + insertion + text[offset % len(text) + length :]
        path.write_text(text)
        try:
            answer = graphs.marginals(graphs.read_model(path))
        except InputError as error:
            assert "\n" not in str(error)
            refused.add(text)
        else:
            assert answer.probabilities.sum() == pytest.approx(len(answer.model.names))
            accepted.add(text)

    check_edits()
    assert accepted and refused


def test_a_bayes_file_with_evidence_multiplied_in_is_a_plain_product():
    model = uai.parse(UAI.replace("0.5 0.2 0.3\n0.0 0.1", "0 0 0.3\n0 0"))
    assert not model.directed
    assert graphs.marginals(model).log_z == pytest.approx(np.log(0.42))


def test_a_default_row_reaches_into_nested_rows():
    rows = {"0": {"1": [0.1, 0.9]}, "default": [0.5, 0.5]}
    model = graphs.belief_network(dict.fromkeys("abc", 2), {"a": "1 0", "b": "0.5 0.5", "c | a, b": rows})
    assert graphs.marginals(model).marginals["c"] == pytest.approx([0.3, 0.7])


def test_costs_that_would_overflow_are_refused():
    with pytest.raises(InputError, match="inf forbids"):
        graphs.markov_network({"a": 2}, costs=[("a", [0, -1e308])] * 2)


def test_spins_stay_numbers_in_csv(mrf, tmp_path):
    (tmp_path / "spin.yaml").write_text("variables: {s: [-1, +1, -1+1]}")
    assert set(mrf("graph", "sample", "spin.yaml", "-o", "-").stdout.split()) == {"s", "-1", "+1", "'-1+1"}


def test_a_compressed_model_is_read(tmp_path):
    (tmp_path / "LAWN.BIF.GZ").write_bytes(gzip.compress(BIF.encode()))
    assert graphs.read_model(tmp_path / "LAWN.BIF.GZ").names == ("rain", "grass")


@pytest.fixture
def lawn(tmp_path):
    return edited(tmp_path, "bif", "", "")


@pytest.mark.parametrize(
    "text", ["1 1 2", "1\n1 1 2\n", "1\r\n 1 2 # wet", "grass = wet\n\n", "\ufeffGrass=WET"]
)
def test_evidence_files(mrf, lawn, text):
    Path("seen.evid").write_bytes(text.encode())
    (summary,) = mrf("graph", "marginals", lawn, "--evidence-file", "seen.evid", "--json").summaries
    assert summary["marginals"] == {"rain": pytest.approx([4 / 7, 3 / 7]), "grass": [0, 0, 1]}
    assert summary["exact"] and summary["evidence"] == {"grass": "wet"}


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("marginals lawn.bif -e rain=yes -e grass=dry", 1, "the evidence rain=yes, grass=dry is impossible"),
        ("marginals lawn.bif -e rian=yes", 2, "did you mean 'rain'"),
        ("marginals lawn.bif -e rain=1", 2, "choose from no, yes"),
        ("marginals lawn.bif -e rain", 2, "NAME=STATE"),
        ("marginals lawn.bif -e rain=yes -e rain=no", 2, "both yes and no"),
        ("marginals lawn.bif --evidence-file index.evid", 1, "index.evid: there is no variable 2"),
        ("marginals lawn.bif --evidence-file cases.evid", 1, "expected one case"),
        ("marginals lawn.bif --evidence-file empty.evid", 1, "it is empty"),
        ("marginals lawn.bif --damping 1", 2, "damping"),
        ("marginals lawn.bif --log lawn.bif", 2, "is read by this run"),
        ("marginals absent.bif", 1, "absent.bif: No such file"),
        ("map lawn.bif --method rejection", 2, "choose from"),
        ("independent lawn.bif rain rain", 2, "more than one"),
        ("export lawn.bif -o lawn.png", 2, ".uai or .dot"),
    ],
)
def test_mistakes_get_one_line(mrf, lawn, words, status, cause):
    Path("empty.evid").touch()
    Path("index.evid").write_text("1 2 0")
    Path("cases.evid").write_text("2\n1 0 0\n1 0 1")
    finished = mrf("graph", *words.split())
    assert (finished.status, finished.stdout, finished.stderr.count("\n")) == (status, "", 1)
    assert cause in finished.stderr
    assert lawn.read_text() == BIF


def test_the_output_says_whether_it_is_exact(mrf, lawn):
    exact = mrf("graph", "marginals", lawn, "-e", "grass=<5", "--only", "rain")
    assert exact.stdout.splitlines()[:-1] == ["rain  no 0.888889  yes 0.111111"]
    assert ", exact," in exact.stderr
    assert (
        "approximate" in mrf("graph", "marginals", lawn, "--method", "Mean_Field", "--log", "log.csv").stderr
    )
    assert Path("log.csv").read_text().startswith("iteration,seconds,energy,lower_bound,residual,changed")
    (best,) = mrf("graph", "map", lawn, "--json").summaries
    assert (best["map"], best["energy"]) == ({"rain": "no", "grass": "dry"}, pytest.approx(-np.log(0.4)))


def test_samples_are_csv_in_which_names_stay_text(mrf, tmp_path):
    model = edited(tmp_path, "yaml", "wet", "=wet")
    mrf(
        "graph",
        "sample",
        model,
        "-n",
        50,
        "-e",
        "grass==wet",
        "--method",
        "likelihood-weighting",
        "-o",
        "s.csv",
    )
    rows = list(csv.DictReader(Path("s.csv").read_text().splitlines()))
    assert len(rows) == 50 and {row["grass"] for row in rows} == {"'=wet"}
    weights = {row["rain"]: float(row["_weight"]) for row in rows}
    assert weights["yes"] / weights["no"] == pytest.approx(3)


def test_independence_and_blankets(mrf, lawn):
    (summary,) = mrf("graph", "independent", lawn, "rain", "grass", "--json").summaries
    assert (summary["independent"], summary["path"]) == (False, ["rain", "grass"])
    sentence, last = mrf("graph", "independent", lawn, "rain").stdout.splitlines()
    assert sentence == "the Markov blanket of rain is grass" and json.loads(last)["blanket"] == ["grass"]


def test_export_keeps_the_evidence_and_quotes_names(mrf, lawn):
    mrf("graph", "export", lawn, "-e", "grass=wet", "-o", "lawn.uai")
    assert "lawn.uai.evid was not used" in mrf("graph", "marginals", "lawn.uai").stderr
    assert graphs.marginals(graphs.read_model("lawn.uai", "lawn.uai.evid")).log_z == pytest.approx(
        np.log(0.42)
    )
    mrf("graph", "export", lawn, "-o", "lawn.dot")
    assert "v0 -> v1;" in Path("lawn.dot").read_text()
    dot = graphs.to_dot(
        graphs.markov_network({'a"]\\': 2, "b": 2, "c": 2}, {('a"]\\', "b", "c"): np.ones(8)})
    )
    assert r'v0 [label="a\"]\\"];' in dot and dot.count("f0 -- ") == 3


def test_an_exported_image_has_the_energy_that_denoise_reaches(mrf):
    np.save("page.npy", (np.random.default_rng(0).random((7, 9)) < 0.4).astype(np.uint8))
    spec = ("--config", "textbook", "--alpha", "0.4", "--set", "pairwise.neighbors=8")
    assert mrf("graph", "export", "page.npy", *spec, "-o", "page.uai").status == 0
    (cut,) = mrf("denoise", "page.npy", *spec, "--method", "graphcut", "--json").summaries
    (best,) = mrf("graph", "map", "page.uai", "--json").summaries
    assert best["energy"] == pytest.approx(cut["energy"], rel=1e-6)


def test_image_commands_do_not_load_the_subpackage():
    script = "import sys, mrfcli.cli.denoise, mrfcli.tasks.denoise; sys.exit('mrfcli.graphs' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a=C#", {"a": "C#"}),
        ("# a=C\na = C# # sharp", {"a": "C#"}),
        ("A=C # natural", {"a": "C"}),
        ("a = #1", {"a": "#1"}),
        ("a=take #2", {"a": "take #2"}),
        ("key #1=1 # on", {"key #1": "1"}),
    ],
)
def test_number_signs_in_evidence_are_part_of_names(tmp_path, line, expected):
    (tmp_path / "notes.yaml").write_text("variables: {a: [C, 'C#', '#1', take, 'take #2'], 'key #1': 2}")
    (tmp_path / "notes.evid").write_text(line)
    assert graphs.read_model(tmp_path / "notes.yaml", tmp_path / "notes.evid").evidence == expected
