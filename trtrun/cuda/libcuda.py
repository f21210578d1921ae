"""Driver calls through ctypes, for what pycuda lacks: graphs, and other libraries' streams."""

import ctypes
import functools
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import Any, Callable, Iterator, Optional

from trtrun.errors import DeviceError, OutOfMemoryError

LEGACY_STREAM = 1

_OUT_OF_MEMORY = 2
_CAPTURE_THREAD_LOCAL = 1
_EVENT_DISABLE_TIMING = 2
_NODES_WITH_GRAPHS = (4, 13)  # a child graph, a conditional


@functools.lru_cache(maxsize=None)
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DeviceError(f"the NVIDIA driver cannot be loaded: {error}") from None


@functools.lru_cache(maxsize=None)
def function(symbol: str, *argtypes: Any) -> Callable[..., None]:
    """Return the driver's function `symbol`, wrapped to raise `DeviceError` for an error code."""
    call = getattr(_library(), symbol, None)
    if call is None:
        raise DeviceError(f"this NVIDIA driver has no {symbol}.")
    call.argtypes = argtypes
    call.restype = c_int

    def checked(*arguments: Any) -> None:
        code = call(*arguments)
        if code:
            raise failure(symbol, code)

    return checked


@functools.lru_cache(maxsize=None)
def address(symbol: str) -> Optional[int]:
    """Return the address of the driver's function `symbol`, for C code to call."""
    return ctypes.cast(getattr(_library(), symbol), c_void_p).value


def failure(symbol: str, code: int) -> DeviceError:
    name = c_char_p()
    _library().cuGetErrorName(c_int(code), byref(name))
    kind = OutOfMemoryError if code == _OUT_OF_MEMORY else DeviceError
    return kind(f"{symbol} failed: {(name.value or b'unknown error').decode()} ({code}).")


class Event:
    """A CUDA event, which marks a point in a stream's work."""

    def __init__(self, timing: bool = True) -> None:
        self._handle = c_void_p()
        flags = 0 if timing else _EVENT_DISABLE_TIMING
        function("cuEventCreate", POINTER(c_void_p), c_uint)(byref(self._handle), flags)

    def record(self, stream: int) -> None:
        function("cuEventRecord", c_void_p, c_void_p)(self._handle, stream)

    def hold_back(self, stream: int) -> None:
        """Make later work on `stream` wait until this point is reached."""
        function("cuStreamWaitEvent", c_void_p, c_void_p, c_uint)(stream, self._handle, 0)

    def milliseconds_since(self, earlier: "Event") -> float:
        elapsed = c_float()
        function("cuEventSynchronize", c_void_p)(self._handle)
        function("cuEventElapsedTime", POINTER(c_float), c_void_p, c_void_p)(
            byref(elapsed), earlier._handle, self._handle
        )
        return elapsed.value

    def close(self) -> None:
        function("cuEventDestroy_v2", c_void_p)(self._handle)


class Graph:
    """A CUDA graph of what `enqueue` puts on `stream`. `launch()` replays it on that stream."""

    def __init__(self, stream: int, enqueue: Callable[[], None], in_order: bool = False) -> None:
        self._handle = c_void_p()
        graph = c_void_p()
        begin = function("cuStreamBeginCapture_v2", c_void_p, c_int)
        end = function("cuStreamEndCapture", c_void_p, POINTER(c_void_p))
        try:
            begin(stream, _CAPTURE_THREAD_LOCAL)
            try:
                enqueue()
            finally:
                end(stream, byref(graph))
            if in_order:
                _forbid_early_starts(graph)
            self._instantiate(graph)
        except KeyboardInterrupt:
            # It may have come before `end`, and a stream left capturing can run nothing.
            _library().cuStreamEndCapture(c_void_p(stream), byref(c_void_p()))
            raise
        finally:
            if graph:
                function("cuGraphDestroy", c_void_p)(graph)
        launch = function("cuGraphLaunch", c_void_p, c_void_p)
        self.launch = functools.partial(launch, self._handle, c_void_p(stream))

    def _instantiate(self, graph: c_void_p) -> None:
        result = POINTER(c_void_p)
        if hasattr(_library(), "cuGraphInstantiateWithFlags"):
            call = function("cuGraphInstantiateWithFlags", result, c_void_p, c_ulonglong)
            call(byref(self._handle), graph, 0)
        else:  # the only form in CUDA 10.2
            call = function("cuGraphInstantiate", result, c_void_p, c_void_p, c_char_p, c_size_t)
            call(byref(self._handle), graph, None, None, 0)

    def close(self) -> None:
        function("cuGraphExecDestroy", c_void_p)(self._handle)


def _forbid_early_starts(graph: c_void_p) -> None:
    """Make every edge an ordinary one: a kernel starts only when those before it have ended."""
    if any(kind in _NODES_WITH_GRAPHS for kind in _node_kinds(graph)):
        raise DeviceError("the graph holds another, whose kernels cannot be kept in order.")
    lists = [c_void_p] * 4  # the graph, then arrays of the edges' sources, targets and kinds
    get_edges = function("cuGraphGetEdges_v2", *lists, POINTER(c_size_t))
    count = c_size_t()
    get_edges(graph, None, None, None, byref(count))
    if not count.value:
        return
    sources, targets = (c_void_p * count.value)(), (c_void_p * count.value)()
    kinds = (c_ulonglong * count.value)()  # a CUgraphEdgeData is 8 bytes, all 0 if it is ordinary
    get_edges(graph, sources, targets, kinds, byref(count))
    if any(kinds):
        remove = function("cuGraphRemoveDependencies_v2", *lists, c_size_t)
        add = function("cuGraphAddDependencies_v2", *lists, c_size_t)
        remove(graph, sources, targets, kinds, count)
        add(graph, sources, targets, None, count)


def _node_kinds(graph: c_void_p) -> Iterator[int]:
    get_nodes = function("cuGraphGetNodes", c_void_p, c_void_p, POINTER(c_size_t))
    count, kind = c_size_t(), c_int()
    get_nodes(graph, None, byref(count))
    nodes = (c_void_p * count.value)()
    if nodes:
        get_nodes(graph, nodes, byref(count))
    for node in nodes:
        function("cuGraphNodeGetType", c_void_p, POINTER(c_int))(node, byref(kind))
        yield kind.value
