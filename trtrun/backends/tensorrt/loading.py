"""From a plan's bytes to a `Plan`, or to an error that names the cause."""

import json
import struct
from typing import Any, Callable, Dict, Optional, Sequence, Tuple

from trtrun.backends.interface import Plan
from trtrun.backends.tensorrt import library as tensorrt_library
from trtrun.backends.tensorrt.binding_api import BindingPlan
from trtrun.backends.tensorrt.library import Library, ignore_deprecations
from trtrun.backends.tensorrt.name_api import NamePlan
from trtrun.backends.tensorrt.plan import device_error
from trtrun.backends.tensorrt.rtx import RtxPlan
from trtrun.cuda.device import Device
from trtrun.errors import Error, OutOfMemoryError, PlanError
from trtrun.profiles import Profile

_REBUILD = "Rebuild it on this board: trtrun build MODEL.onnx -o MODEL.engine"
_HEADER_BYTES = 32

# Words in TensorRT's log, and what they mean. The first that matches is the cause.
_CAUSES = (
    (
        ("version tag", "not compatible with this version"),
        "it was built by another TensorRT version",
    ),
    (("incompatible device", "compute capability"), "it was built for another GPU"),
    (("platform specific tag",), "it was built on another kind of computer"),
    (("magic",), "it is no plan, or was built by another TensorRT version"),
)


def split_prefix(data: bytes) -> Tuple[Dict[str, Any], bytes]:
    """Take off the JSON that Ultralytics writes before its plans."""
    if data[4:5] == b"{":
        end = 4 + struct.unpack_from("<i", data)[0]
        try:
            if 4 < end <= len(data):
                return json.loads(data[4:end].decode("utf-8")), data[end:]
        except (ValueError, RecursionError):
            pass
    return {}, data


def looks_like_plan(data: bytes) -> bool:
    """Guess from the header, which is undocumented but has begun with ptrt, ftrt or vtrt."""
    return data[1:4] == b"trt" or bool(split_prefix(data)[0])


def load_plan(
    data: bytes,
    device: Device,
    *,
    label: str,
    plugins: Sequence[Any] = (),
    dla_core: Optional[int] = None,
    kernel_cache: Optional[bytes] = None,
    save_kernels: Callable[[bytes], None] = lambda kernels: None,
    profiles: Sequence[Profile] = (),
) -> Plan:
    """Deserialize a plan on `device`. `label` names it in messages.

    TensorRT-RTX starts from the kernels in `kernel_cache`, and `Plan.flush` passes newer ones to
    `save_kernels`. Give `profiles`, those that the plan was built for, where they are known:
    TensorRT 8 cannot report them in full.
    """
    library = tensorrt_library.load()
    data = split_prefix(data)[1]
    if len(data) < _HEADER_BYTES:
        raise PlanError(f"{label} cannot be loaded: it is truncated. {_REBUILD}")
    ignore_deprecations()
    with device.active():
        library.load_plugins(plugins)
        runtime = _create_runtime(library, dla_core)
        engine = runtime.deserialize_cuda_engine(data)
        if engine is None:
            raise _explain(library, device, label)
        try:
            _refuse_implicit_batch(library, engine, label)
            if not library.is_rtx:
                kind = BindingPlan if library.has_binding_api else NamePlan
                loaded = kind(library, device, runtime, engine, profiles)
                loaded.nbytes = len(data)
                return loaded
            plan = RtxPlan(library, device, runtime, engine, profiles)
            plan.prepare_kernels(kernel_cache, save_kernels)
            return plan
        except Error as error:
            # Its traceback would keep the engine, and so its device memory, alive.
            failure = type(error)(str(error))
        del engine, runtime
        raise failure


def name_of(plan: Any) -> str:
    """Return the name of the network that a loaded plan was built from."""
    try:
        return plan.engine.name
    except UnicodeDecodeError:  # a C++ program may give it any bytes
        return ""


def _create_runtime(library: Library, dla_core: Optional[int]) -> Any:
    library.take_errors()
    try:
        runtime = library.trt.Runtime(library.logger)
    except TypeError:  # how pybind11 reports a null pointer from a constructor
        raise device_error("start", library.take_errors()) from None
    if dla_core is not None:
        cores = runtime.num_DLA_cores
        if not 0 <= dla_core < cores:
            raise PlanError(f"dla_core is {dla_core}, but this board has {cores} DLA cores.")
        runtime.DLA_core = dla_core
    return runtime


def _refuse_implicit_batch(library: Library, engine: Any, label: str) -> None:
    if library.has_binding_api and engine.has_implicit_batch_dimension:
        raise PlanError(
            f"{label} is an implicit-batch plan, as made from Caffe or UFF, but trtrun runs "
            f"explicit-batch plans. {_REBUILD}"
        )


def _explain(library: Library, device: Device, label: str) -> Error:
    log = library.take_errors()
    failure = device_error(f"load {label}", log)
    if isinstance(failure, OutOfMemoryError):
        return failure
    if "plugin" in log.lower():
        return PlanError(
            f"{label} needs a plugin that is not loaded. Pass its library: "
            f"plugins=['libmy_plugin.so']. TensorRT said: {log}"
        )
    causes = (cause for words, cause in _CAUSES if any(word in log.lower() for word in words))
    return PlanError(
        f"{label} cannot be loaded by {library.name} {library.version} on {device.info.name}: "
        f"{next(causes, 'it is truncated or damaged')}. {_REBUILD}\n"
        f"TensorRT said: {log or 'nothing'}"
    )
