"""A captured graph's edges: each network is two kernels, and the second may start early."""

import ctypes

from tests.standins.status import CudaError

ORDINARY, PROGRAMMATIC = 0, 0x10001  # as CUgraphEdgeData


class Edge:
    def __init__(self, kind):
        self.kind = kind  # None once it is removed

    @property
    def nodes(self):
        return id(self), id(self) + 1


def _words(address, count):
    return (ctypes.c_uint64 * count).from_address(address)


def get_edges(edges, sources, targets, kinds, count):
    edges = [edge for edge in edges if edge.kind is not None]
    count = ctypes.c_size_t.from_address(count)
    if sources and (count.value < len(edges) or not kinds):
        raise CudaError(1)
    count.value = len(edges)
    if sources:
        for address, column in zip((sources, targets, kinds), zip(*map(_row, edges))):
            _words(address, len(edges))[:] = column


def get_nodes(edges, out, count):
    nodes = [node for edge in edges for node in edge.nodes]
    ctypes.c_size_t.from_address(count).value = len(nodes)
    if out:
        _words(out, len(nodes))[:] = nodes


def _row(edge):
    return (*edge.nodes, edge.kind)


def change_edges(is_adding, edges, sources, targets, kinds, count):
    by_nodes = {edge.nodes: edge for edge in edges}
    kinds = _words(kinds, count) if kinds else [ORDINARY] * count
    for source, target, kind in zip(_words(sources, count), _words(targets, count), kinds):
        edge = by_nodes.get((source, target))
        if edge is None or edge.kind != (None if is_adding else kind):
            raise CudaError(1)
        edge.kind = kind if is_adding else None
