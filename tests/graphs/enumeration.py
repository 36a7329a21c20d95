"""Small random models, with their answers from the full joint table."""

import numpy as np

from mrfcli import graphs


def random_model(seed, *, directed=False, zeros=0.0, tree=False, spread=1.0, count=None):
    """A model of numbered variables, and its unnormalised joint table."""
    random = np.random.default_rng(seed)
    count = count or int(random.integers(1, 8))
    sizes = random.choice([1, 2, 2, 2, 3, 4], count).tolist()
    order = random.permutation(count).tolist()
    if directed:
        scopes = [
            [*random.permutation(order[:i])[: random.integers(4)].tolist(), v] for i, v in enumerate(order)
        ]
    elif tree:
        scopes, done = [[v] for v in order], 1
        while done < count:
            fresh = order[done : done + random.integers(1, 3)]
            scopes.append(random.permutation([order[random.integers(done)], *fresh]).tolist())
            done += len(fresh)
    else:
        scopes = [
            random.permutation(count)[: random.integers(5)].tolist() for _ in range(random.integers(10))
        ]
    joint, tables = np.ones(sizes), []
    for scope in scopes:
        shape = [sizes[v] for v in scope]
        table = np.exp(spread * random.normal(size=shape)) * (random.random(shape) >= zeros)
        if directed:
            table[..., 0] += table.sum(axis=-1) == 0
            table /= table.sum(axis=-1, keepdims=True)
        tables.append((tuple(scope[-1:] + scope[:-1] if directed else scope), table))
        joint = np.einsum(joint, range(count), table, scope, range(count))
    build = graphs.belief_network if directed else graphs.markov_network
    return build(dict(enumerate(sizes)), tables), joint


def observed_at_random(joint, seed):
    """Some evidence, and the joint table with zeros wherever it disagrees."""
    random = np.random.default_rng([seed, 1])
    evidence = {v: int(random.integers(size)) for v, size in enumerate(joint.shape) if random.random() < 0.25}
    for variable, state in evidence.items():
        joint = joint * (np.indices(joint.shape)[variable] == state)
    return evidence, joint


def true_marginals(joint):
    return np.concatenate([np.einsum(joint, range(joint.ndim), [v]) for v in range(joint.ndim)]) / joint.sum()


def grid_edges(height, width):
    cells = np.arange(height * width).reshape(height, width)
    return np.vstack(
        [np.c_[cells[:, :-1].ravel(), cells[:, 1:].ravel()], np.c_[cells[:-1].ravel(), cells[1:].ravel()]]
    )


def ising_grid(side, coupling, seed=0):
    costs = np.random.default_rng(seed).normal(size=(side * side, 2))
    return graphs.pairwise_network(costs, grid_edges(side, side), coupling * (1 - np.eye(2)))
