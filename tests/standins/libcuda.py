"""libcuda.so.1 for ctypes. Calls pass through real C callbacks, so ctypes' own rules apply."""

import ctypes
import functools
import threading

from tests.standins.edges import change_edges, get_edges, get_nodes
from tests.standins.status import CUDA_STATUS, CudaError

C_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int, "z": ctypes.c_size_t}
_TEXTS = {
    code: [ctypes.create_string_buffer(text.encode()) for text in texts]
    for code, texts in CUDA_STATUS.items()
}
_raised = threading.local()  # an exception cannot cross C, so it waits here


def store(pointer, value, ctype=ctypes.c_void_p):
    """Write an out-parameter."""
    if not pointer:
        raise CudaError(1)
    ctype.from_address(pointer).value = value


class _Symbol(ctypes._CFuncPtr):
    _flags_ = ctypes._FUNCFLAG_CDECL
    _restype_ = ctypes.c_int

    def __call__(self, *args):
        if len(args) != self.arity:
            self.standin.violate(f"{self.__name__} takes {self.arity} arguments, not {len(args)}")
        try:
            return super().__call__(*args)
        finally:
            if vars(_raised):
                raise vars(_raised).pop("error")


class Library:
    def __init__(self, standin):
        self._standin, self._callbacks = standin, {}

    def add(self, name, signature, function):
        """Export `function`, which takes ints: p is a pointer or handle, i an int, z a size_t."""

        def callback(*args):
            self._standin.count(name)
            try:
                return function(*[arg or 0 for arg in args]) or 0
            except CudaError as error:
                return error.code
            except BaseException as error:
                _raised.error = error
                return 999

        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[C_TYPES[letter] for letter in signature])
        self._callbacks[name] = prototype(callback), len(signature)

    def __getitem__(self, name):
        if name not in self._callbacks:
            raise AttributeError(f"undefined symbol: {name}")
        callback, arity = self._callbacks[name]
        symbol = _Symbol(ctypes.cast(callback, ctypes.c_void_p).value)
        symbol.__name__, symbol.arity, symbol.standin = name, arity, self._standin
        symbol.callback = callback
        return symbol

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, self[name])
        return vars(self)[name]


def make_libcuda(standin):
    gpu, streams, cuda = standin.gpu, standin.gpu.streams, standin.release.cuda

    def error_text(which):
        def describe(code, out):
            store(out, ctypes.addressof(_TEXTS[code][which]) if code in _TEXTS else None)
            return 0 if code in _TEXTS else 1

        return describe

    def end_capture(stream, out):
        store(out, None)
        store(out, streams.end_capture(stream))

    def instantiate(out, graph, *_):
        store(out, streams.instantiate(graph))

    def is_capturing(stream, out):
        capture = streams.lookup(stream, "cuStreamIsCapturing").capture
        store(out, 0 if capture is None else 1 + capture.invalid, ctypes.c_int)

    def elapsed(out, start, end):
        store(out, streams.milliseconds(start, end), ctypes.c_float)

    def on_edges(function):
        return lambda graph, *rest: function(streams.edges(graph), *rest)

    def node_kind(_, out):
        store(out, 4 if standin.options["nested_graphs"] else 0, ctypes.c_int)

    def device_count(out):
        gpu.require_initialised()
        store(out, 1, ctypes.c_int)

    library = Library(standin)
    add = library.add
    add("cuInit", "i", lambda flags: gpu.initialise())
    add("cuDriverGetVersion", "p", lambda out: store(out, cuda, ctypes.c_int))
    add("cuDeviceGetCount", "p", device_count)
    add("cuCtxGetCurrent", "p", lambda out: store(out, gpu.current))
    add("cuCtxSynchronize", "", streams.synchronize_all)
    add("cuGetErrorName", "ip", error_text(0))
    add("cuGetErrorString", "ip", error_text(1))
    add("cuMemcpyDtoH_v2", "ppz", lambda host, device, size: gpu.download(host, device, size, 0))
    add("cuMemcpyHtoDAsync_v2", "ppzp", gpu.upload)
    add("cuStreamCreate", "pi", lambda out, flags: store(out, streams.create(flags)))
    add("cuStreamDestroy_v2", "p", streams.destroy)
    add("cuStreamSynchronize", "p", streams.synchronize)
    add("cuStreamWaitEvent", "ppi", lambda stream, event, _: streams.wait_event(stream, event))
    add("cuStreamIsCapturing", "pp", is_capturing)
    add("cuStreamBeginCapture", "p", lambda stream: streams.begin_capture(stream, 0))
    add("cuStreamBeginCapture_v2", "pi", streams.begin_capture)
    add("cuStreamEndCapture", "pp", end_capture)
    add("cuGraphInstantiate", "ppppz", instantiate)
    if cuda >= 11000:
        add("cuGraphInstantiate_v2", "ppppz", instantiate)
    if cuda >= 11040:
        add("cuGraphInstantiateWithFlags", "ppz", instantiate)
    add("cuGraphGetNodes", "ppp", on_edges(get_nodes))
    add("cuGraphNodeGetType", "pp", node_kind)
    if cuda >= 12030:
        add("cuGraphGetEdges_v2", "ppppp", on_edges(get_edges))
        add("cuGraphAddDependencies_v2", "ppppz", on_edges(functools.partial(change_edges, True)))
        removing = functools.partial(change_edges, False)
        add("cuGraphRemoveDependencies_v2", "ppppz", on_edges(removing))
    add("cuGraphLaunch", "pp", streams.launch)
    add("cuGraphDestroy", "p", lambda graph: streams.remove("graph", graph))
    add("cuGraphExecDestroy", "p", lambda graph: streams.remove("executable graph", graph))
    add("cuEventCreate", "pi", lambda out, flags: store(out, streams.create_event(flags)))
    add("cuEventRecord", "pp", streams.record)
    add("cuEventSynchronize", "p", streams.synchronize_event)
    add("cuEventQuery", "p", streams.synchronize_event)  # else a polling loop would never end
    add("cuEventElapsedTime", "ppp", elapsed)
    add("cuEventDestroy_v2", "p", lambda event: streams.remove("event", event))
    return library
