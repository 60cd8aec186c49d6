"""Walking and pruning the nodes of an ONNX graph, with those in the bodies of its loops."""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield each node, followed by those of its body if it is a loop."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def names_read(nodes: Iterable[NodeProto]) -> set[str]:
    """Return the names of the values that `nodes`, or the bodies of their loops, read."""
    return {name for node in all_nodes(nodes) for name in node.input}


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
