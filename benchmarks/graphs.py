"""General graphical models beside pgmpy, pyAgrum, PGMax and hmmlearn."""

import logging
import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import MRF, Row, Setting, main, time_call, time_command

from mrfcli import graphs
from mrfcli.graphs.factors import Factors
from mrfcli.graphs.model import Model


def networks(setting: Setting) -> Iterator[Row]:
    """All marginals of a loaded belief network with its last variable observed; pgmpy by its faster way."""
    import pyagrum
    from pgmpy.inference import BeliefPropagation, VariableElimination
    from pgmpy.readwrite import BIFReader

    logging.disable(logging.WARNING)

    def by_pgmpy(kind, network, evidence):
        engine = kind(network)
        free = [name for name in network if name not in evidence]
        if kind is BeliefPropagation:
            return engine.query(free, evidence, joint=False, show_progress=False)
        return {name: engine.query([name], evidence, show_progress=False) for name in free}

    def by_pyagrum(network, evidence):
        engine = pyagrum.LazyPropagation(network)
        engine.setEvidence(evidence)
        engine.makeInference()
        return [engine.posterior(node) for node in network.nodes()]

    for path in sorted(setting.data.glob("bif/*.bif")):
        model, network = graphs.read_model(path), BIFReader(str(path)).get_model()
        evidence = {model.names[-1]: model.states[-1][0]}
        seconds, ours = time_call(lambda: graphs.marginals(model, evidence).marginals, 51)  # noqa: B023
        # pgmpy's junction tree builds the joint table of all that is asked, and fails on a network in parts.
        kinds = [VariableElimination, BeliefPropagation][: 1 + (len(model.names) < 10)]
        runs = [time_call(partial(by_pgmpy, kind, network, evidence), 7) for kind in kinds]
        peer_seconds, theirs = min(runs, key=lambda run: run[0])
        gap = max(abs(ours[name] - factor.values).max() for name, factor in theirs.items())
        yield Row(path.stem, seconds, "pgmpy", peer_seconds, note=f"differ by {gap:.0e}")
        if path.stem != "child":  # pyAgrum cannot parse its state names
            yield Row(
                path.stem,
                seconds,
                "pyAgrum",
                time_call(partial(by_pyagrum, pyagrum.loadBN(str(path)), evidence), 21)[0],
            )


def commands(setting: Setting) -> Iterator[Row]:
    """The whole command `mrf graph marginals`."""
    for path in [setting.data / "bif/alarm.bif", *sorted(setting.data.glob("uai/*.uai"))]:
        seconds, mebibytes = time_command(MRF, "graph", "marginals", path, "--json")
        yield Row(path.name, seconds, mebibytes=mebibytes)


def loopy(setting: Setting) -> Iterator[Row]:
    """50 parallel iterations, damping 0.5, on 10,000 variables and random tables; PGMax already compiled."""
    import jax
    from pgmax import fgraph, fgroup, infer, vgroup

    if not hasattr(jax.lib, "xla_bridge"):  # PGMax 0.6 looks for it where older JAX had it
        import jax.extend

        jax.lib.xla_bridge = jax.extend.backend
    random, edges, count = np.random.default_rng(0), grid_edges(100), 10_000
    options = {"method": "lbp", "schedule": "parallel", "damping": 0.5, "iterations": 50, "tolerance": 1e-5}
    triples = np.column_stack([random.permutation(count) for _ in range(3)])
    triples = triples[np.diff(np.sort(triples)).all(axis=1)]
    for title, size, scopes, allowed in (
        ("grid of 2 states", 2, edges, True),
        ("grid of 8 states", 8, edges, True),
        ("grid with zeros", 4, edges, ~np.eye(4, dtype=bool)),
        ("triples of 2 states", 2, triples, True),
        ("triples of 4 states", 4, triples, True),
    ):
        shape = (size,) * scopes.shape[1]
        own, logs = random.normal(size=(count, size)), random.normal(0, 0.5, (len(scopes), *shape))
        logs = np.where(allowed, logs, -np.inf)
        model = Model(Factors.listed([size] * count, [*np.arange(count)[:, None], *scopes], [own, logs]))
        variables = vgroup.NDVarArray(num_states=size, shape=(count,))
        graph = fgraph.FactorGraph(variable_groups=variables)
        states = np.argwhere(logs[0] > -np.inf)
        members = [[variables[each] for each in scope] for scope in scopes.tolist()]
        graph.add_factors(fgroup.EnumFactorGroup(members, states, logs[:, *states.T]))
        peer = infer.build_inferer(graph.bp_state, backend="bp")
        start = peer.init(evidence_updates={variables: own})
        for name, ask, temperature in (("sum", graphs.marginals, 1.0), ("max", graphs.most_probable, 0.0)):
            run = jax.jit(partial(peer.run, num_iters=50, damping=0.5, temperature=temperature))
            beliefs = peer.get_beliefs(run(start))
            peer_seconds, _ = time_call(lambda: run(start).ftov_msgs.block_until_ready())  # noqa: B023
            seconds, answer = time_call(partial(ask, model, **options))
            # Single precision, as in PGMax, needs a tolerance of 1e-5 or more, which can end the run early.
            seconds *= 50 / len(answer.history.log)
            if temperature:
                theirs = infer.get_marginals(beliefs)[variables].ravel()
                note = f"differ by {abs(theirs - answer.probabilities).max():.0e}"
            else:
                theirs = np.array(infer.decode_map_states(beliefs)[variables], np.int32)
                note = f"energy {answer.energy:.1f} against {model.factors.energy(theirs):.1f}"
            yield Row(f"{name}-product, {title}", seconds, "PGMax", peer_seconds, note=note)


def hidden_markov(setting: Setting) -> Iterator[Row]:
    """A million steps; hmmlearn smooths by its faster, scaled, implementation."""
    from hmmlearn.hmm import CategoricalHMM

    random = np.random.default_rng(0)
    symbols = random.integers(6, size=(1_000_000, 1))
    for size in (2, 8, 32):
        peer = CategoricalHMM(size, n_features=6, implementation="scaling")
        peer.startprob_, peer.transmat_ = (
            random.dirichlet(np.ones(size)),
            random.dirichlet(np.ones(size), size),
        )
        peer.emissionprob_ = random.dirichlet(np.ones(6), size)
        chain = graphs.HiddenMarkov(peer.startprob_, peer.transmat_, peer.emissionprob_)
        for name, ours, theirs in (
            ("Viterbi", chain.viterbi, peer.decode),
            ("smoothing", chain.smooth, peer.score_samples),
        ):
            runs = 3 if size < 32 else 1
            (seconds, answer), (peer_seconds, check) = (
                time_call(partial(f, symbols), runs) for f in (ours, theirs)
            )
            note = f"log probabilities differ by {abs(answer[1] / check[0] - 1):.0e} of their size"
            yield Row(f"{name}, {size} states", seconds, "hmmlearn", peer_seconds, note=note)


def chains(setting: Setting) -> Iterator[Row]:
    """Exact marginals and best state of a chain of 4-state variables, as a general model."""
    for length in (10_000, 100_000, 1_000_000):
        edges = np.column_stack([np.arange(length - 1), np.arange(1, length)])
        model = graphs.pairwise_network(np.random.default_rng(0).random((length, 4)), edges, 1 - np.eye(4))
        for ask in (graphs.marginals, graphs.most_probable):
            seconds, _ = time_call(partial(ask, model), 1)
            tracemalloc.start()
            ask(model)
            peak = tracemalloc.get_traced_memory()[1] / 2**20
            tracemalloc.stop()
            yield Row(f"{ask.__name__}, {length:,}", seconds, mebibytes=peak)


def grid_edges(side: int) -> np.ndarray:
    cells = np.arange(side * side).reshape(side, side)
    return np.vstack(
        [np.column_stack([lines[:, :-1].ravel(), lines[:, 1:].ravel()]) for lines in (cells, cells.T)]
    )


if __name__ == "__main__":
    main(networks, commands, loopy, hidden_markov, chains)
