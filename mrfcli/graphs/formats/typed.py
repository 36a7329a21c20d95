"""The YAML form, for a person to type. Every word is kept as text, so `no` and `off` can be states."""

from typing import Any

from mrfcli.errors import InputError
from mrfcli.graphs.model import Model, Names
from mrfcli.graphs.networks import belief_network, markov_network
from mrfcli.graphs.tables import split_names
from mrfcli.spec.yaml_text import parse_yaml

_SECTIONS = Names(("variables", "probabilities", "factors", "costs", "evidence"), "a section of a model")


def parse(text: str) -> Model:
    document = _mapping(parse_yaml(text, "", verbatim=True), "a model")
    titles = Names((_SECTIONS.names[_SECTIONS.find(title)] for title in document), "a section").names
    sections = {title: _mapping(content, title) for title, content in zip(titles, document.values())}
    variables = {name: _states(name, states) for name, states in sections.get("variables", {}).items()}
    factors, costs = sections.get("factors", {}), sections.get("costs", {})
    if "probabilities" not in sections:
        model = markov_network(variables, factors, costs)
    elif factors or costs:
        raise InputError("a model has either probabilities, or factors and costs")
    else:
        model = belief_network(variables, sections["probabilities"])
    model.evidence = model.named(model.observe(sections.get("evidence")))
    return model


def _mapping(content: Any, what: str) -> dict[Any, Any]:
    if content and not isinstance(content, dict):
        raise InputError(f"{what} must hold 'key: value' pairs")
    return content or {}


def _states(name: str, states: Any) -> int | list[str]:
    if isinstance(states, str) and states.isdecimal() and len(states) < 10:
        return int(states)
    if isinstance(states, str) and "," in states:
        return split_names(states)
    if not isinstance(states, list) or not all(isinstance(state, str) for state in states):
        raise InputError(f"the variable {name} needs a list of states such as [no, yes], or their number")
    return states
