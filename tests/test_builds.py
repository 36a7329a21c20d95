"""Every build of the kernels gives the same bytes, so that a mixed cluster agrees with itself."""

import os
import subprocess
import sys

import numpy as np
import pytest

from mrfcli.kernels import USABLE_BUILDS

EVERY_KERNEL = """
import hashlib, numpy as np, mrfcli
from mrfcli.solvers.settings import SOLVERS

rng = np.random.default_rng(0)
y, x = np.indices((70, 93))
classes = np.digitize(np.sin(x / 7) + np.cos(y / 9), [-0.6, 0.6])
tone = (60 * classes + rng.normal(60, 20, classes.shape)).astype(np.float32)
colour = tone[..., None] + rng.normal(0, 10, (*tone.shape, 3)).astype(np.float32)
results = [mrfcli.denoise(tone, config="grey"), mrfcli.denoise(colour, config="grey")]
results += [mrfcli.denoise(tone > 110), mrfcli.binarize(tone), mrfcli.segment(tone, 3, probabilities=True)]
results += [mrfcli.segment(colour, channel_axis=-1, box=(20, 20, 70, 60)), mrfcli.sample((40, 50), alpha=0.8)]
for count, kind in ((2, "potts"), (5, "linear"), (5, "quadratic")):
    costs = rng.random((*tone.shape, count)) * 3
    for method in sorted(SOLVERS.keys() - {"primal-dual", "swendsen-wang"}):
        options = {"method": method, "iterations": 8, "alpha": 0.4, "settings": {"pairwise.kind": kind}}
        options |= {"values": "costs", "class_axis": -1, "guide": tone, "probabilities": True}
        results.append(mrfcli.refine(costs, **options))
for result in results:
    arrays = [array.tobytes() for array in (result.image, result.probabilities) if array is not None]
    print(result.method, result.energy, result.lower_bound, hashlib.sha256(b"".join(arrays)).hexdigest())
"""


GRAPH_KERNELS = """
import hashlib, numpy as np
from mrfcli import graphs

def print_hash(*arrays):
    data = b"".join(np.asarray(array).tobytes() for array in arrays if array is not None)
    print(hashlib.sha256(data).hexdigest())

rng = np.random.default_rng(0)
edges = [(i, i + 1) for i in range(299) if i % 5 < 4] + [(i, i + 5) for i in range(295)]
model = graphs.pairwise_network(rng.random((300, 3)), edges, rng.random((len(edges), 3, 3)))
runs = [{"method": method} for method in ("junction-tree", "mean-field", "gibbs", "metropolis")]
runs += [{"method": "lbp", "schedule": schedule} for schedule in ("auto", "parallel", "sequential")]
for options in runs:
    for infer in (graphs.marginals, graphs.most_probable):
        answer = infer(model, {7: 1}, iterations=20, **options)
        print_hash(answer.probabilities, answer.labels, answer.log_z, answer.energy)
for method in ("junction-tree", "likelihood-weighting"):
    answer = graphs.sample(model, 20, method=method)
    print_hash(answer.draws, answer.weights)
chain = graphs.HiddenMarkov(rng.dirichlet([1] * 9), rng.dirichlet([1] * 9, 9), rng.dirichlet([1] * 4, 9))
symbols = rng.integers(4, size=200)
for infer in (chain.filter, chain.smooth, chain.viterbi):
    print_hash(*infer(symbols))
walk = graphs.LinearGaussian(
    transition=[[1, 0.1], [0, 0.9]], process_noise=1, observation=[[1, 0.5]], observation_noise=2,
    mean=[0, 0], covariance=1,
)
readings = rng.normal(size=(50, 1))
for infer in (walk.filter, walk.smooth):
    print_hash(*infer(readings))
print_hash(graphs.nearest_neighbors(rng.random((200, 2)), 4))
"""


@pytest.mark.skipif(len(USABLE_BUILDS) < 2, reason="this processor runs only the baseline build")
def test_graph_kernel_builds_agree():
    first, *others = (
        subprocess.check_output(
            [sys.executable, "-c", GRAPH_KERNELS], env=os.environ | {"MRF_KERNELS": build}
        )
        for build in USABLE_BUILDS
    )
    assert len(first.splitlines()) == 22
    assert others == [first] * len(others)


@pytest.mark.skipif(len(USABLE_BUILDS) < 2, reason="this processor runs only the baseline build")
def test_builds_agree():
    outputs = [
        subprocess.check_output([sys.executable, "-c", EVERY_KERNEL], env=os.environ | {"MRF_KERNELS": build})
        for build in USABLE_BUILDS
    ]
    assert len(outputs[0].splitlines()) == 34
    for other in outputs[1:]:
        assert other.splitlines() == outputs[0].splitlines()


PHOTO_PRIOR = """
import sys, numpy as np, mrfcli.tasks.noise
y, x = np.indices((70, 93, 3))[:2]
clean = 100 + 60 * (np.sin(x / 7) + np.cos(y / 9) > 0)
noisy = mrfcli.tasks.noise.add_noise(clean * 1.0, gaussian=15, correlation=0.5, channel_axis=-1)
sys.stdout.buffer.write(mrfcli.denoise(noisy).image.tobytes())
"""


@pytest.mark.skipif(len(USABLE_BUILDS) < 2, reason="this processor runs only the baseline build")
def test_photo_prior_builds_agree_to_rounding():
    command = [sys.executable, "-c", PHOTO_PRIOR]
    first, *others = (
        np.frombuffer(subprocess.check_output(command, env=os.environ | {"MRF_KERNELS": build}))
        for build in USABLE_BUILDS
    )
    assert first.size == 70 * 93 * 3
    assert max(np.abs(other - first).max() for other in others) < 0.01


def test_missing_kernels_are_reported_in_one_line(tmp_path):
    command = [sys.executable, "-m", "mrfcli", "sample", "--size", "8x8", "-o", tmp_path / "draw.png"]
    done = subprocess.run(command, env=os.environ | {"MRF_KERNELS": "absent"}, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "not compiled" in done.stderr
