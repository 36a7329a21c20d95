"""Draws a model's graph in Graphviz's DOT language."""

from mrfcli.graphs.model import Evidence, Model


def to_dot(model: Model, evidence: Evidence | None = None, *, factor_graph: bool = False) -> str:
    """Arrows for a belief network and lines for a Markov network; observed variables are shaded.

    A factor of three or more variables is a square, and with `factor_graph` every factor is.
    """
    observed, arrows = model.observe(evidence), model.directed and not factor_graph
    lines = []
    for variable, name in enumerate(model.names):
        if variable in observed:
            label = _quoted(f"{name} = {model.states[variable][observed[variable]]}")
            lines.append(f"v{variable} [label={label}, style=filled]")
        else:
            lines.append(f"v{variable} [label={_quoted(name)}]")
    for factor, scope in enumerate(model.factors.scope_lists()):
        if arrows:
            lines += [f"v{parent} -> v{scope[-1]}" for parent in scope[:-1]]
        elif factor_graph or len(scope) > 2:
            lines.append(f'f{factor} [label="", shape=square, width=0.15, style=filled, fillcolor=black]')
            lines += [f"f{factor} -- v{variable}" for variable in scope]
        elif len(scope) == 2:
            lines.append(f"v{scope[0]} -- v{scope[1]}")
    return (
        f"{'digraph' if arrows else 'graph'} model {{\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
    )


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
