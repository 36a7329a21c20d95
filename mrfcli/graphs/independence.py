"""The independences that follow from a model's graph, whatever its tables hold."""

from collections import deque
from collections.abc import Iterable

from mrfcli.errors import UsageError
from mrfcli.graphs.model import Model

Group = str | int | Iterable[str | int]


def independent(model: Model, first: Group, second: Group, given: Group = ()) -> bool:
    """Whether two groups are d-separated by a third or, in a Markov network, separated."""
    return connection(model, first, second, given) is None


def connection(model: Model, first: Group, second: Group, given: Group = ()) -> list[str] | None:
    """A shortest chain of unobserved variables between two groups, each sharing a factor with the next.

    In a belief network only the tables of the three groups and of their ancestors count, as the others
    sum to 1. Separation in what remains is d-separation. None means that the groups are independent.
    """
    sources, targets, observed = groups = [_indices(model, group) for group in (first, second, given)]
    if not sources or not targets:
        raise UsageError("name at least one variable on each side")
    for variable in sorted((sources & targets) | (observed & (sources | targets))):
        raise UsageError(f"{model.names[variable]} is in more than one of the groups")
    scopes = model.factors.scope_lists()
    if model.directed:
        scopes = _ancestral(scopes, set().union(*groups))
    touching: list[list[list[int]]] = [[] for _ in model.names]
    for scope in scopes:
        for variable in scope:
            touching[variable].append(scope)
    queue, came_from = deque(sorted(sources)), dict.fromkeys(sources | observed, -1)
    while queue:
        variable = queue.popleft()
        if variable in targets:
            path = [variable]
            while came_from[path[-1]] >= 0:
                path.append(came_from[path[-1]])
            return [model.names[step] for step in reversed(path)]
        for other in (other for scope in touching[variable] for other in scope if other not in came_from):
            came_from[other] = variable
            queue.append(other)
    return None


def markov_blanket(model: Model, variables: Group) -> list[str]:
    """The variables that shield some from all others: neighbours, or parents, children and co-parents."""
    inside = _indices(model, variables)
    around = {other for scope in model.factors.scope_lists() if inside.intersection(scope) for other in scope}
    return [model.names[variable] for variable in sorted(around - inside)]


def _indices(model: Model, group: Group) -> set[int]:
    is_several = isinstance(group, Iterable) and not isinstance(group, str)
    return set(map(model.variables.find, group if is_several else [group]))  # type: ignore[arg-type]


def _ancestral(scopes: list[list[int]], variables: set[int]) -> list[list[int]]:
    families = {scope[-1]: scope for scope in scopes}
    kept, waiting = [], sorted(variables)
    while waiting:
        if family := families.pop(waiting.pop(), None):
            kept.append(family)
            waiting += family[:-1]
    return kept
