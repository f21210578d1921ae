"""The nodes that a graph's outputs need, in an order in which they can run.

Hand edits append nodes at the end, and leave behind those that they cut off.
"""

from collections import defaultdict
from typing import Dict, Iterator, List, Optional, Set, Tuple

from trtrun.errors import ModelError
from trtrun.onnx.graph import Graph, Node


def needed_nodes(graph: Graph, label: str) -> List[Node]:
    """In the file's order, except that a node comes after those whose results it reads."""
    sources = _Sources(graph, label)
    needed: Set[Node] = set()
    pending = [sources.find(value.name, None) for value in graph.outputs]
    while pending:
        node = pending.pop()
        if node and node not in needed:
            needed.add(node)
            pending += sources.before(node)

    placed: Dict[Node, None] = {}
    entered: Set[Node] = set()
    trail: List[Tuple[Optional[Node], Iterator[Node]]] = [
        (None, (node for node in graph.nodes if node in needed))
    ]
    while trail:
        node = next((node for node in trail[-1][1] if node not in placed), None)
        if node is None:
            finished, _ = trail.pop()
            if finished:
                placed[finished] = None
        elif node in entered:
            raise ModelError(
                f"node '{node.name}' of {label} depends on its own result. If it was put into "
                "the graph by hand, give its result a new name."
            )
        else:
            entered.add(node)
            trail.append((node, sources.before(node)))
    return list(placed)


class _Sources:
    def __init__(self, graph: Graph, label: str) -> None:
        self._label = label
        self._given = _given_names(graph)
        self._makers: Dict[str, List[Node]] = defaultdict(list)
        for node in graph.nodes:
            for name in filter(None, node.outputs):
                self._makers[name].append(node)

    def before(self, node: Node) -> Iterator[Node]:
        return filter(None, (self.find(name, node) for name in _reads(node)))

    def find(self, name: str, reader: Optional[Node]) -> Optional[Node]:
        """The node that gives a tensor. None for an input or a weight."""
        makers = self._makers.get(name, [])
        if len(makers) + (name in self._given) == 1:
            return makers[0] if makers else None
        if makers:
            other = f"node '{makers[1].name}'" if makers[1:] else "an input or a weight"
            raise ModelError(
                f"'{name}' of {self._label} comes both from node '{makers[0].name}' and from "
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
    """Its operands, and what the bodies of a loop or a branch take from outside."""
    yield from filter(None, node.inputs)
    for body in node.graphs:
        own = _given_names(body).union(*(inner.outputs for inner in body.nodes))
        used = [name for inner in body.nodes for name in _reads(inner)]
        yield from (name for name in used + [v.name for v in body.outputs] if name not in own)
