"""Sorting a graph's nodes topologically, and dropping those that no output needs.

Hand edits append nodes at the end, and leave behind the nodes that they cut off.
"""

from collections import defaultdict
from typing import Dict, Iterator, List, Optional, Set, Tuple

from trtrun.errors import ModelError
from trtrun.onnx.graph import Graph, Node


def needed_nodes(graph: Graph, label: str) -> List[Node]:
    """Return the nodes that the outputs need, in the file's order as far as dependencies allow."""
    producers = _Producers(graph, label)
    needed: Set[Node] = set()
    pending = [producers.find(value.name, None) for value in graph.outputs]
    while pending:
        node = pending.pop()
        if node and node not in needed:
            needed.add(node)
            pending += producers.of_inputs(node)

    placed: Dict[Node, None] = {}
    entered: Set[Node] = set()
    stack: List[Tuple[Optional[Node], Iterator[Node]]] = [
        (None, (node for node in graph.nodes if node in needed))
    ]
    while stack:
        node = next((node for node in stack[-1][1] if node not in placed), None)
        if node is None:
            finished, _ = stack.pop()
            if finished:
                placed[finished] = None
        elif node in entered:
            raise ModelError(
                f"node '{node.name}' of {label} depends on its own result. If it was put into "
                "the graph by hand, give its result a new name."
            )
        else:
            entered.add(node)
            stack.append((node, producers.of_inputs(node)))
    return list(placed)


class _Producers:
    """Finds the node that produces a tensor, and refuses a tensor with no producer or several."""

    def __init__(self, graph: Graph, label: str) -> None:
        self._label = label
        self._given = _given_names(graph)
        self._nodes: Dict[str, List[Node]] = defaultdict(list)
        for node in graph.nodes:
            for name in filter(None, node.outputs):
                self._nodes[name].append(node)

    def of_inputs(self, node: Node) -> Iterator[Node]:
        return filter(None, (self.find(name, node) for name in _reads(node)))

    def find(self, name: str, reader: Optional[Node]) -> Optional[Node]:
        """Return the node that produces the tensor, or None for an input or a weight."""
        nodes = self._nodes.get(name, [])
        if len(nodes) + (name in self._given) == 1:
            return nodes[0] if nodes else None
        if nodes:
            other = f"node '{nodes[1].name}'" if nodes[1:] else "an input or a weight"
            raise ModelError(
                f"'{name}' of {self._label} comes both from node '{nodes[0].name}' and from "
                f"{other}, but a tensor has one source. Rename one of the two, or remove it."
            )
        if reader is None:
            raise ModelError(
                f"{self._label} declares output '{name}', but no node gives it. "
                "If the output was renamed, rename it in the node too."
            )
        raise ModelError(
            f"node '{reader.name}' of {self._label} reads '{name}', which is no input, weight or "
            "result. If an input was renamed, rename it in the node too."
        )


def _given_names(graph: Graph) -> Set[str]:
    return {value.name for value in graph.inputs} | {tensor.name for tensor in graph.initializers}


def _reads(node: Node) -> Iterator[str]:
    """Yield the node's inputs, and the outer tensors that its loop or branch bodies read."""
    yield from filter(None, node.inputs)
    for body in node.graphs:
        own = _given_names(body).union(*(inner.outputs for inner in body.nodes))
        used = [name for inner in body.nodes for name in _reads(inner)]
        yield from (name for name in used + [v.name for v in body.outputs] if name not in own)
