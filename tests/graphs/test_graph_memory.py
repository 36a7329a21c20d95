"""Graph commands stay within `--max-memory`, or refuse before allocating."""

import tracemalloc
from pathlib import Path

import pytest

from mrfcli import graphs
from mrfcli.errors import InputError
from mrfcli.graphs.memory import estimate_inference_bytes

SIZES = [60_000 - index for index in range(1000)]
LARGE_MODELS = {
    "large.yaml": "variables:\n" + "".join(f"  {index}: {size}\n" for index, size in enumerate(SIZES)),
    "large.uai": f"MARKOV 1000 {' '.join(map(str, SIZES))} 0",
}


@pytest.fixture
def get_peak_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("name", LARGE_MODELS)
@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("marginals", "--only"),
        ("sample", "--only"),
        ("marginals --only 0 --method gibbs --chains 8", "--max-memory"),
        ("map --max-memory 100", "--max-memory"),
    ],
)
def test_many_states_are_refused_before_allocating(mrf, get_peak_bytes, name, command, advice):
    Path(name).write_text(LARGE_MODELS[name])
    process = mrf("graph", *command.split(), name)
    assert (process.status, process.stderr.count("\n")) == (1, 1)
    assert advice in process.stderr
    assert get_peak_bytes() < 32 << 20


@pytest.mark.parametrize("name", LARGE_MODELS)
def test_state_names_of_a_large_model_take_no_memory(mrf, get_peak_bytes, name):
    Path(name).write_text(LARGE_MODELS[name])
    assert mrf("graph", "map", name, "-e", "7=59000", "-o", "map.csv").status == 0
    assert "7,59000" in Path("map.csv").read_text().splitlines()
    assert get_peak_bytes() < 32 << 20


@pytest.mark.parametrize("options", [[], ["--json"], ["-o", "answer.csv"]])
def test_the_largest_accepted_output_fits_the_budget(mrf, options):
    Path("model.yaml").write_text("variables: {a: 30000, b: 30000}")
    command = ["graph", "marginals", "model.yaml", *options, "--max-memory"]
    assert mrf(*command, 14).status == 1
    tracemalloc.start()
    status = mrf(*command, 15).status
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == 0 and peak_bytes < 16 << 20


@pytest.mark.parametrize("evidence", [{}, {"c": 0}])
@pytest.mark.parametrize("method", ["auto", "sum-product", "mean-field", "gibbs"])
@pytest.mark.parametrize(
    ("sizes", "tables"),
    [
        (dict.fromkeys(range(20), 10_000), {}),
        (dict.fromkeys(range(20), 10_000), {str(index): {"0": 2, "default": 1} for index in range(20)}),
        ({"a": 450, "b": 450}, {"a, b": {"0": {"0": 0, "default": 1}, "default": 1}}),
    ],
)
def test_the_estimate_bounds_the_measured_peak(get_peak_bytes, sizes, tables, method, evidence):
    model = graphs.markov_network(sizes | {"c": 2}, tables)
    schedule = {"sum-product": "parallel"}.get(method, "auto")
    answer = graphs.marginals(model, evidence, method=method, schedule=schedule, iterations=3)
    estimate = estimate_inference_bytes(model.factors, is_exact=answer.exact, has_evidence=bool(evidence))
    clique_bytes = 8 * answer.details.get("largest_clique", 0)
    assert get_peak_bytes() < 1.15 * (estimate + clique_bytes)
    with pytest.raises(InputError, match="MiB allowed"):
        graphs.marginals(model, evidence, method=method, max_memory=1)
