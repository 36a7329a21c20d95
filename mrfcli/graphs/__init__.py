"""Graphical models of any shape: exact and approximate inference, sampling, chains and points."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {
    "Answer": "inference",
    "HiddenMarkov": "chains",
    "LinearGaussian": "chains",
    "Model": "model",
    "belief_network": "networks",
    "field_network": "networks",
    "independent": "independence",
    "inverse_transform": "continuous",
    "learn_classes": "points",
    "marginals": "inference",
    "markov_blanket": "independence",
    "markov_network": "networks",
    "metropolis_hastings": "continuous",
    "most_probable": "inference",
    "nearest_neighbors": "points",
    "pairwise_network": "networks",
    "read_model": "formats",
    "rejection": "continuous",
    "sample": "inference",
    "segment_points": "points",
    "to_dot": "formats.dot",
    "to_uai": "formats.uai",
}
__all__ = [
    "Answer", "HiddenMarkov", "LinearGaussian", "Model", "belief_network", "field_network", "independent",
    "inverse_transform", "learn_classes", "marginals", "markov_blanket", "markov_network",
    "metropolis_hastings", "most_probable", "nearest_neighbors", "pairwise_network", "read_model",
    "rejection", "sample", "segment_points", "to_dot", "to_uai",
]  # fmt: skip

if TYPE_CHECKING:
    from mrfcli.graphs.chains import HiddenMarkov, LinearGaussian
    from mrfcli.graphs.continuous import inverse_transform, metropolis_hastings, rejection
    from mrfcli.graphs.formats import read_model
    from mrfcli.graphs.formats.dot import to_dot
    from mrfcli.graphs.formats.uai import to_uai
    from mrfcli.graphs.independence import independent, markov_blanket
    from mrfcli.graphs.inference import Answer, marginals, most_probable, sample
    from mrfcli.graphs.model import Model
    from mrfcli.graphs.networks import belief_network, field_network, markov_network, pairwise_network
    from mrfcli.graphs.points import learn_classes, nearest_neighbors, segment_points
else:

    def __getattr__(name: str) -> Any:
        """Import a part on first use, so that each command pays only for its own."""
        if name not in _HOMES:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
