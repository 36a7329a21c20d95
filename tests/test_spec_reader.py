"""Specs as people type them are read as meant; mistakes are refused with the file, the key and a way out."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mrfcli.errors import UsageError
from mrfcli.solvers.settings import METHODS
from mrfcli.spec import reference
from mrfcli.spec.presets import preset_names, read_preset
from mrfcli.spec.request import Request
from mrfcli.spec.yaml_text import MAX_BYTES, parse_yaml, write_yaml

DOCS = Path(__file__).parent.parent / "docs"
CLEAN = """\
pairwise:
  alpha: 1.5
  neighbors: 8
inference:
  method: lbp
  tolerance: 0.001
  iterations: 10
"""
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def shown(mrf, text, *flags):
    Path("my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return mrf("config", "show", "my.yaml", *flags, "--json")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "1E-3"),
        CLEAN.replace("0.001", ".001"),
        CLEAN.replace("10", "010"),
        CLEAN.replace("10", "1e1"),
        CLEAN.replace("1.5", "'1.5'"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("lbp", "LBP"),
        CLEAN.replace("lbp", "Max-Product"),
        CLEAN.replace("lbp", "max_product"),
        CLEAN.replace("neighbors", "Neighbours"),
        CLEAN.upper(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# café\n{CLEAN}unary:\n...\n",
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
        CLEAN.replace("pairwise:\n  alpha", "pairwise.alpha").replace("  neighbors", "pairwise.neighbors"),
    ],
)
def test_every_way_of_typing_a_spec_means_the_same(mrf, text):
    [spec] = shown(mrf, text).summaries
    assert (spec["pairwise"]["alpha"], spec["pairwise"]["neighbors"]) == (1.5, 8)
    assert [spec["inference"][key] for key in ("method", "tolerance", "iterations")] == ["lbp", 0.001, 10]


@pytest.mark.parametrize("text", ["", "\n", "# nothing yet\n", "{}", "\ufeff", "---\n"])
def test_an_empty_spec_is_the_preset(mrf, text):
    assert shown(mrf, text).summaries == mrf("config", "show", "binary", "--json").summaries


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("pairwise: {alhpa: 1}", ["pairwise.alhpa", "'alpha'"]),
        ("pairwize: {alpha: 1}", ["pairwize", "'pairwise'"]),
        ("alpha: 1", ["'pairwise.alpha'"]),
        ("iteratons: 1", ["'inference.iterations'"]),
        ("pairwise:\n  alpha: 1\n  alpha: 2", ["line 3", "alpha", "twice"]),
        ("pairwise:\n  alpha: 1\n  Alpha: 2", ["pairwise.alpha", "twice"]),
        ("pairwise: {alpha: 1}\npairwise.alpha: 2", ["pairwise.alpha", "twice"]),
        ("pairwise: {alpha: [1, 2]}", ["pairwise.alpha", "a number"]),
        ("pairwise: {alpha: yes}", ["pairwise.alpha", "a number"]),
        ("pairwise: {alpha: .nan}", ["pairwise.alpha", "finite"]),
        ("pairwise: {alpha: NaN}", ["pairwise.alpha", "a number"]),
        ("pairwise: {alpha: 1e999}", ["pairwise.alpha", "finite"]),
        ("pairwise: {alpha: 1,5}", ["decimal point"]),
        ("pairwise:\n  alpha: 1,5", ["pairwise.alpha", "decimal point"]),
        ("pairwise: {alpha:1.5}", ["space after the colon"]),
        ("pairwise:\n  alpha:1.5", ["space after the colon"]),
        ("pairwise:\n\talpha: 1", ["line 2", "tab"]),
        ("pairwise:\n  alpha:\xa01\n  kind: potts", ["line 3", "no-break space"]),
        ("```yaml\nlabels: 2\n```", ["line 1", "```yaml"]),
        ("pairwise: {kind: }", ["pairwise.kind", "empty"]),
        ("pairwise:\n  alpha:\n", ["pairwise.alpha", "empty"]),
        ("pairwise: {neighbors: 5}", ["pairwise.neighbors", "4, 6, 8, 18 or 26"]),
        ("pairwise: {kind: pots}", ["pairwise.kind", "'potts'"]),
        ("pairwise: {kind: table, table: [[0, 1], [2, 0]]}", ["symmetric"]),
        ("unary: {kind: match, rate: 0.1}", ["unary.rate", "flip"]),
        ("inference: {method: gibs}", ["inference.method", "'gibbs'"]),
        ("inference: {iterations: 2.5}", ["inference.iterations", "whole number"]),
        ("inference: {iterations: 1:30}", ["inference.iterations", "whole number"]),
        ("preset: binry", ["'binary'"]),
        ("- 1\n- 2", ["key: value"]),
        ("labels: 2\n---\nlabels: 3", ["single document"]),
        ("# caf\xe9\nlabels: 2".encode("cp1252"), ["UTF-8"]),
        ("labels: !!python/object/apply:os.getcwd []", ["python/object"]),
        ("labels: &loop [*loop]", ["aliases"]),
        pytest.param(ALIASES, ["aliases"], id="aliases"),
        pytest.param("labels: " + "[" * 100_000, ["nest"], id="nesting"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(mrf, text, words):
    done = shown(mrf, text)
    assert (done.status, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert all(word in done.stderr for word in ["my.yaml", *words]), done.stderr


def test_a_file_too_large_to_be_a_spec_is_refused(mrf):
    assert "limit" in shown(mrf, b"#" * (MAX_BYTES + 1)).stderr


def test_flags_beat_settings_which_beat_the_file_which_beats_the_preset(mrf):
    text = "pairwise: {alpha: 1}\ninference: {seed: 1, chains: 2}"
    [spec] = shown(
        mrf, text, "--alpha", 3, "--set", "pairwise.alpha=2", "--set", "inference.seed=2"
    ).summaries
    assert (spec["pairwise"]["alpha"], spec["inference"]["seed"], spec["inference"]["chains"]) == (3, 2, 2)
    assert spec["inference"]["method"] == read_preset("binary")["inference"]["method"]


def test_a_new_kind_drops_only_the_old_kinds_keys(mrf):
    [spec] = shown(
        mrf, "pairwise: {kind: linear, truncate: 2, alpha: 3}", "--set", "pairwise=potts"
    ).summaries
    assert spec["pairwise"]["alpha"] == 3
    assert "truncate" not in spec["pairwise"]


def test_a_key_may_be_set_before_its_kind(mrf):
    [spec] = shown(mrf, "", "--set", "pairwise.truncate=2", "--set", "pairwise.kind=linear").summaries
    assert spec["pairwise"]["truncate"] == 2


def test_check_goes_through_every_file(mrf):
    Path("bad.yaml").write_text("pairwise: {alhpa: 1}")
    Path("good.yaml").write_text(CLEAN)
    done = mrf("config", "check", "bad.yaml", "absent.yaml", "good.yaml", "--json")
    assert (done.status, [each["valid"] for each in done.summaries]) == (2, [False, False, True])


def test_the_list_says_what_each_preset_is_for(mrf):
    lines = [line.split(maxsplit=1) for line in mrf("config").stdout.splitlines()]
    assert [name for name, _ in lines] == preset_names()
    assert all(purpose.endswith(".") for _, purpose in lines)


@pytest.mark.parametrize("preset", preset_names())
def test_a_printed_preset_reads_back_the_same_and_fits_the_schema(mrf, preset):
    [spec] = mrf("config", preset, "--json").summaries
    for flags in ([], ["--source"]):
        text = mrf("config", "show", preset, *flags).stdout
        assert shown(mrf, text, "--set", f"preset={preset}").summaries == [spec]
        jsonschema.Draft202012Validator(reference.json_schema()).validate(parse_yaml(text, preset))


@pytest.mark.parametrize("spec", [{"pairwise": {"alhpa": 1}}, {"unary": {"rate": 2}}, {"alpha": 1}])
def test_the_schema_refuses_mistakes(spec):
    assert not jsonschema.Draft202012Validator(reference.json_schema()).is_valid(spec)


@pytest.mark.parametrize(("name", "command"), [("spec.md", "keys"), ("spec.schema.json", "schema")])
def test_the_generated_docs_are_current(mrf, name, command):
    current = (DOCS / name).read_text(encoding="utf-8") == mrf("config", command).stdout
    assert current, f"run: mrf config {command} > docs/{name}"


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
scalars |= st.sampled_from(["auto", "1e3", "010", "1_0", "yes", "1:30", "2020-01-01", "table", "<<", "="])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(scalars, inner, max_size=3)
)


def test_any_value_is_refused_in_one_line_or_survives_printing():
    keys, accepted = st.sampled_from([*reference.key_paths(), "unary", "inference"]), []

    @quick
    @given(st.dictionaries(keys, values, min_size=1, max_size=2))
    @example({"pairwise.alpha": "1e3"})
    def check_settings(data):
        try:
            spec = Request.of(settings=data).resolve("binary")
        except UsageError as error:
            assert len(str(error).splitlines()) == 1
        else:
            assert (
                Request.of(config=parse_yaml(write_yaml(spec.as_dict()), "printed")).resolve("binary") == spec
            )
            accepted.append(data)

    check_settings()
    assert accepted


PIECES = [*"{}[]:,-&*!|>'\"#%?\n\t ", ": ", "labels", "pairwise", "alpha", "1", "<<", "!!int ", "!!bool "]


def test_any_text_is_read_or_refused_with_its_source():
    accepted = []

    @quick
    @given(st.binary(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
    @example("pairwise: {alpha: 1}")
    def check_text(text):
        try:
            Request().setting(parse_yaml(text, "my.yaml"), "my.yaml")
        except UsageError as error:
            assert str(error).startswith("my.yaml")
            assert len(str(error).splitlines()) == 1
        else:
            accepted.append(text)

    check_text()
    assert "pairwise: {alpha: 1}" in accepted


@quick
@given(
    st.floats(0, 1e12), st.integers(0, 2**63 - 1), st.sampled_from(METHODS), st.sampled_from(["r", ".17e"])
)
def test_numbers_keep_every_digit(alpha, seed, method, form):
    number = repr(alpha) if form == "r" else format(alpha, form)
    text = f"pairwise: {{alpha: {number}}}\ninference: {{seed: {seed}, method: {method.upper()}}}"
    spec = Request.of(config=parse_yaml(text, "typed")).resolve("binary")
    assert (spec.pairwise.alpha, spec.inference.seed, spec.inference.method) == (alpha, seed, method)


def test_verbatim_scalars_stay_as_typed():
    assert parse_yaml("yes: [off, 01, 1.50, null]", "", verbatim=True) == {
        "yes": ["off", "01", "1.50", "null"]
    }
