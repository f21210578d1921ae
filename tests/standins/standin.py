"""Installing a stand-in, and what a test can ask of it."""

import atexit
import collections
import contextlib
import ctypes
import importlib.machinery
import json
import os
import shutil
import sys
import tempfile
import threading
import types

from tests.standins import device_arrays, fake_cuda_python, fake_pycuda, kernels
from tests.standins.gpu import Gpu
from tests.standins.libcuda import Library, make_libcuda
from tests.standins.releases import RELEASES
from tests.standins.status import Violation
from tests.standins.trt.module import make_tensorrt

HERE = os.path.dirname(os.path.abspath(__file__))
CONFIG_VARIABLE = "TRTRUN_TEST_STANDIN_CONFIG"
FAULTS = {
    "wrong_output_dims": False,  # the parser makes each output's last axis one too long
    "corrupt_replay": False,  # a graph's replay of a network writes wrong bytes
    "early_starts_fail": False,  # TensorRT-RTX's kernels start early from SM 9, and go wrong
    "nested_graphs": False,  # a captured graph's nodes say that they are child graphs
    "uncapturable": False,  # enqueue fails during capture
    "build_killed": False,  # True, or "libraries": only while cuDNN or cuBLAS tactics are on
    "build_seconds": 0,
    "layer_warning": "",  # the builder logs it for each layer
    "needs_cudnn": False,  # a build fails without cuDNN's tactics
    "io_format": "LINEAR",  # the TensorFormat of a loaded plan's tensors
    "implicit_batch": False,  # loaded plans say that they are implicit-batch (8.x)
    "scratch_setter_raises": False,  # `device_memory =` raises TypeError
    "context_overhead": 0,  # device bytes that each execution context takes
    "binding_api_only": False,  # 8.5 without the calls that run a plan by name
    "plugin_libraries": {},  # file name: the operators it registers, which compute Identity
}
FAIL_POINTS = frozenset(
    [
        "allocate",
        "allocate_host",
        "create_context",
        "attach_scratch",
        "set_shape",
        "enqueue",
        "begin_capture",
        "end_capture",
        "instantiate",
        "graph_launch",
        "synchronize",
        "upload",
        "download",
    ]
)
DRIVER_MODULES = {
    "pycuda": ["pycuda", "pycuda.driver", "pycuda.autoinit", "pycuda.autoprimaryctx"],
    "cuda-python": ["cuda", "cuda.bindings", "cuda.bindings.driver", "cuda.cuda"],
}
_ABSENT = object()
_installed = []
_adopting = threading.RLock()


def install(
    version,
    driver="pycuda",
    integrated=False,
    sm=None,
    total_memory=8 << 30,
    dla_cores=0,
    old_cuda_python=False,
    **faults,
):
    """Put one TensorRT release and one CUDA binding in place, here and in child processes.

    `driver` is "pycuda", "cuda-python" (as `cuda.cuda` if `old_cuda_python`) or None.
    `faults` are those of `FAULTS`.
    """
    if version not in RELEASES or driver not in (None, *DRIVER_MODULES):
        raise ValueError(f"no stand-in for TensorRT {version!r} with driver {driver!r}")
    board = (7, 2) if RELEASES[version].cuda < 13000 else (8, 7)  # CUDA 13 has no Xavier
    sm = sm or ((9, 0) if RELEASES[version].is_rtx else board)
    options = dict(FAULTS, version=version, driver=driver, integrated=integrated, sm=list(sm))
    options.update(total_memory=total_memory, dla_cores=dla_cores)
    options.update(old_cuda_python=old_cuda_python, **_known_faults(faults))
    return StandIn(options, tempfile.mkdtemp(prefix="trtrun-standin-"), is_child=False)


def current():
    """The installed stand-in, or None. A child process has its own once it has used TensorRT."""
    return _installed[-1] if _installed else None


def adopt(config):
    with _adopting:
        return current() or StandIn(config["options"], config["folder"], is_child=True)


def _known_faults(faults):
    if set(faults) - set(FAULTS):
        raise TypeError(f"unknown faults {sorted(set(faults) - set(FAULTS))}; use {list(FAULTS)}")
    return faults


class Failure:
    def __init__(self, point, nth, error):
        self.point, self.remaining, self.error = point, nth, error
        self.fired = False

    def cancel(self):
        """Disarm it, if it was not reached."""
        self.remaining = 0


class _Loader:
    """Lets the import system load a module that is already made."""

    def __init__(self, module):
        self._module = module

    def create_module(self, spec):
        return self._module

    def exec_module(self, module):
        pass


class StandIn:
    DEVICE_ATTRIBUTES = types.MappingProxyType(
        {
            "INTEGRATED": 18,
            "CAN_MAP_HOST_MEMORY": 19,
            "COMPUTE_CAPABILITY_MAJOR": 75,
            "COMPUTE_CAPABILITY_MINOR": 76,
        }
    )

    def __init__(self, options, folder, is_child):
        self.options, self.version = options, options["version"]
        self.release = RELEASES[self.version]
        self.calls = collections.Counter()
        self._plugins = set()
        self.libraries, self.modules = {}, {}
        self.installed = True
        self._folder, self._is_child, self._pid = folder, is_child, os.getpid()
        self._lock = threading.RLock()
        self._failures, self._violations, self._violations_read = [], [], 0
        self._objects = collections.Counter(contexts=0, engines=0)
        self._builders = {}  # the plugins of each thread that acts as another process
        self._saved_modules, self._saved_environment = {}, {}
        self.gpu = Gpu(self)
        self.libcuda = self.libraries["libcuda.so"] = make_libcuda(self)
        self._add_driver()
        kernels.register(self)
        name = "tensorrt_rtx" if self.release.is_rtx else "tensorrt"
        self.trt = self._add_module(name, make_tensorrt(self))
        self._patch()

    def configure(self, **faults):
        """Change faults, here and for child processes started from now on."""
        self.options.update(_known_faults(faults))
        self._export()

    def fail(self, point, nth=1, error=None):
        """Make the nth call from now at `point` fail as the real one does, or raise `error`."""
        if point not in FAIL_POINTS:
            raise ValueError(f"unknown point {point!r}; use one of {sorted(FAIL_POINTS)}")
        self._failures.append(Failure(point, nth, error))
        return self._failures[-1]

    def live(self):
        return dict(self.gpu.live(), **self._objects)

    @property
    def device_bytes(self):
        return self.gpu.heap.device_bytes

    @property
    def violations(self):
        """What would have crashed or corrupted, here or in a child. A test may clear the list."""
        with self._lock:
            from_children = self._read_log("violations")[self._violations_read :]
            self._violations_read += len(from_children)
            self._violations.extend(from_children)
        return self._violations

    @property
    def builds(self):
        """A dict of settings for each build that began, here or in a child."""
        return self._read_log("builds")

    @property
    def compilations(self):
        """[plan, profile, shapes] for each kernel that an EAGER TensorRT-RTX context compiled."""
        return self._read_log("compilations")

    @contextlib.contextmanager
    def as_another_process(self):
        """Keep a build from counting as this process's calls, or registering plugins for it."""
        self._builders[threading.get_ident()] = set()
        try:
            yield
        finally:
            del self._builders[threading.get_ident()]

    def device_array(self, array, stream=True):
        """A device copy of `array`, written only once the producer's stream is waited for.

        `stream` is True for a stream of its own, a stream handle, or None for data that is ready.
        """
        return device_arrays.DeviceArray(self.gpu, array, stream)

    def to_host(self, device_array):
        return device_arrays.to_host(self.gpu, device_array)

    def uninstall(self):
        if not self.installed:
            return
        self.gpu.stack.check_empty()
        self._violations = self.violations
        self.installed = False
        _installed.remove(self)
        ctypes.CDLL = self._real_cdll
        for table, saved in (
            (sys.modules, self._saved_modules),
            (os.environ, self._saved_environment),
        ):
            for name, value in saved.items():
                table.pop(name, None)
                if value is not _ABSENT:
                    table[name] = value
        if not self._is_child:
            shutil.rmtree(self._folder, ignore_errors=True)

    # The rest is for the fake libraries.

    @property
    def plugins(self):
        """The operators registered so far."""
        return self._builders.get(threading.get_ident(), self._plugins)

    @property
    def device_name(self):
        names = {
            (5, 3): "NVIDIA Tegra X1",
            (6, 2): "NVIDIA Tegra X2",
            (7, 2): "Xavier",
            (8, 7): "Orin",
        }
        return names.get(tuple(self.options["sm"]), "Stand-in GPU")

    @property
    def dla_cores(self):
        return 0 if self.release.is_rtx else self.options["dla_cores"]

    def device_attribute(self, code):
        major, minor = self.options["sm"]
        return {18: int(self.options["integrated"]), 19: 1, 75: major, 76: minor}[code]

    def count(self, name):
        with self._lock:
            if threading.get_ident() not in self._builders:
                self.calls[name] += 1

    def track(self, kind, change):
        with self._lock:
            self._objects[kind] += change

    def trip(self, point):
        """Whether this call is to fail."""
        with self._lock:
            armed = [f for f in self._failures if f.point == point and f.remaining > 0]
            for failure in armed:
                failure.remaining -= 1
            due = [failure for failure in armed if failure.remaining == 0]
        for failure in due:
            failure.fired = True
            if failure.error is not None:
                # Not kept: its traceback would keep the caller's TensorRT objects alive.
                raise vars(failure).pop("error")
        return bool(due)

    def record(self, violation):
        self._violations.append(violation)
        if self._is_child or os.getpid() != self._pid:
            self.log("violations", f"in a child process: {violation}")

    def violate(self, violation):
        self.record(violation)
        raise Violation(violation)

    def log(self, name, entry):
        if os.path.isdir(self._folder):
            with open(os.path.join(self._folder, name), "ab", buffering=0) as file:
                file.write(json.dumps(entry).encode() + b"\n")

    def _read_log(self, name):
        try:
            with open(os.path.join(self._folder, name)) as file:
                return [json.loads(line) for line in file if line.endswith("\n")]
        except FileNotFoundError:
            return []

    def open_library(self, path):
        """The fake for a library, or None to load the real file."""
        name = os.path.basename(str(path))
        if name in self.options["plugin_libraries"]:
            self.plugins.update(self.options["plugin_libraries"][name])
            return Library(self)
        return next(
            (fake for start, fake in self.libraries.items() if name.startswith(start)), None
        )

    def _add_module(self, name, names=()):
        module = self.modules[name] = types.ModuleType(name)
        vars(module).update(names)
        module.__path__ = []
        module.__spec__ = importlib.machinery.ModuleSpec(name, _Loader(module))
        module.__spec__.submodule_search_locations = []
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(self.modules[parent], child, module)
        return module

    def _add_driver(self):
        if self.options["driver"] == "pycuda":
            text = "2022.1" if self.release.cuda < 11000 else "2026.1"
            self._add_module("pycuda", {"VERSION_TEXT": text, "VERSION": (int(text[:4]), 1)})
            self._add_module("pycuda.driver", fake_pycuda.make_driver(self))
        elif self.options["driver"] and self.options["old_cuda_python"]:
            self._add_module("cuda", {"__version__": "11.8.2"})
            self._add_module("cuda.cuda", fake_cuda_python.make_driver(self))
        elif self.options["driver"]:
            self._add_module("cuda")
            self._add_module("cuda.bindings", {"__version__": "12.9.0"})
            self._add_module("cuda.bindings.driver", fake_cuda_python.make_driver(self))

    def _hidden(self):
        names = {"tensorrt", "tensorrt_rtx", "pynvml"}.union(*DRIVER_MODULES.values())
        return sorted(names - set(self.modules))

    def _patch(self):
        for name, module in dict(dict.fromkeys(self._hidden()), **self.modules).items():
            self._saved_modules[name] = sys.modules.get(name, _ABSENT)
            sys.modules[name] = module
        open_library = self.open_library
        self._real_cdll = ctypes.CDLL

        class CDLL(ctypes.CDLL):
            def __new__(cls, name, *args, **kwargs):
                return open_library(name) or object.__new__(cls)

        ctypes.CDLL = CDLL
        _installed.append(self)
        if self._is_child:
            atexit.register(self._exit)
            return
        for name in CONFIG_VARIABLE, "PYTHONPATH":
            self._saved_environment[name] = os.environ.get(name, _ABSENT)
        paths = [os.path.join(HERE, "site"), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        self._export()

    def _export(self):
        config = {"options": self.options, "folder": self._folder, "hidden": self._hidden()}
        config.update(offered=list(self.modules), root=os.path.dirname(os.path.dirname(HERE)))
        os.environ[CONFIG_VARIABLE] = json.dumps(config)

    def _exit(self):
        self.gpu.stack.check_empty()
        self.installed = False  # what the interpreter collects from here on is the driver's affair
