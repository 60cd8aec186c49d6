"""Walking and pruning the nodes of an ONNX graph, with those in the bodies of its loops."""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto


def with_loop_bodies(graph: GraphProto) -> Iterator[GraphProto]:
    """Yield the body of each loop in `graph`, innermost first, and then `graph` itself."""
    for node in graph.node:
        for body in _bodies(node):
            yield from with_loop_bodies(body)
    yield graph


def all_nodes(graph: GraphProto) -> list[NodeProto]:
    """Return the nodes of `graph` and of its loops."""
    return [node for part in with_loop_bodies(graph) for node in part.node]


def names_read(nodes: Iterable[NodeProto]) -> set[str]:
    """Return the names of the values that `nodes`, or the bodies of their loops, read."""
    names: set[str] = set()
    for node in nodes:
        names.update(node.input)
        for body in _bodies(node):
            names |= names_read(body.node)
    return names


def needed_nodes(
    nodes: Sequence[NodeProto], outputs: Iterable[str], given: Collection[str] = ()
) -> list[NodeProto]:
    """Return the nodes that compute the values `outputs`, if the values `given` are at hand."""
    needed = set(outputs)
    kept = []
    for node in reversed(nodes):
        if any(name in needed and name not in given for name in node.output):
            needed |= names_read([node])
            kept.append(node)
    return kept[::-1]


def replace_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    """Make `nodes` the nodes of `graph`. They may include some of its present ones."""
    copies = copy.deepcopy(nodes)
    del graph.node[:]
    graph.node.extend(copies)


def _bodies(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
