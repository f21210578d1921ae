"""Enums, Dims, host buffers and loggers, with pybind11's manners."""

import ctypes
import operator
import sys

import numpy as np

from tests.standins.releases import EVERY, NAME_API, TEN_ON

# enum: [(span, members)]. Values are the positions among the members that a release has.
ENUMS = {
    "BuilderFlag": [
        ("-10.13 rtx", "FP16 INT8"),
        (EVERY, "DEBUG GPU_FALLBACK"),
        ("-8.6", "STRICT_TYPES"),
        (EVERY, "REFIT DISABLE_TIMING_CACHE TF32 SPARSE_WEIGHTS SAFETY_SCOPE"),
        ("8.2-10.13 rtx", "OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS"),
        ("8.2- rtx", "DIRECT_IO"),
        ("rtx", "REQUIRE_USER_ALLOCATION"),
    ],
    "CalibrationAlgoType": [
        ("-10.13 rtx", "LEGACY_CALIBRATION ENTROPY_CALIBRATION"),
        ("-10.13 rtx", "ENTROPY_CALIBRATION_2 MINMAX_CALIBRATION"),
    ],
    "CudaGraphStrategy": [("rtx", "DISABLED WHOLE_GRAPH_CAPTURE")],
    "DataType": [
        (EVERY, "FLOAT HALF INT8 INT32 BOOL"),
        (NAME_API, "UINT8"),
        ("8.6- rtx", "FP8"),
        (TEN_ON, "BF16 INT64 INT4"),
    ],
    "DeviceType": [(EVERY, "GPU DLA")],
    "DynamicShapesKernelSpecializationStrategy": [("rtx", "LAZY EAGER NONE")],
    "ErrorCode": [
        (EVERY, "SUCCESS INTERNAL_ERROR MEM_ALLOC_FAILED MODEL_DESERIALIZE_FAILED INVALID_VALUE"),
        (EVERY, "INVALID_GRAPH INVALID_NODE UNSUPPORTED_GRAPH UNSUPPORTED_NODE"),
    ],
    "ExecutionContextAllocationStrategy": [(TEN_ON, "STATIC ON_PROFILE_CHANGE USER_MANAGED")],
    "LayerType": [(EVERY, "CONVOLUTION ELEMENTWISE CONSTANT SHAPE IDENTITY SHUFFLE")],
    "MemoryPoolType": [("8.4- rtx", "WORKSPACE DLA_MANAGED_SRAM DLA_LOCAL_DRAM DLA_GLOBAL_DRAM")],
    "NetworkDefinitionCreationFlag": [
        ("-10.13 rtx", "EXPLICIT_BATCH"),
        ("-8.6", "EXPLICIT_PRECISION"),
        (TEN_ON, "STRONGLY_TYPED"),
    ],
    "PreviewFeature": [
        ("8.5-8.6", "FASTER_DYNAMIC_SHAPES_0805 DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805"),
        ("8.6-10.13 rtx", "PROFILE_SHARING_0806"),
        (TEN_ON, "ALIASED_PLUGIN_IO_10_03"),
    ],
    "TacticSource": [
        ("-10.13 rtx", "CUBLAS CUBLAS_LT CUDNN"),
        ("8.4- rtx", "EDGE_MASK_CONVOLUTIONS"),
        (NAME_API, "JIT_CONVOLUTIONS"),
    ],
    "TensorFormat": [
        (EVERY, "LINEAR CHW2 HWC8 CHW4 CHW16 CHW32 DHWC8 CDHW32 HWC DLA_LINEAR DLA_HWC4 HWC16")
    ],
    "TensorIOMode": [(NAME_API, "NONE INPUT OUTPUT")],
    "TensorLocation": [(EVERY, "DEVICE HOST")],
}
# DataType member: its name in the module, and in NumPy if it has one there
DTYPE_NAMES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "INT8": "int8",
    "INT32": "int32",
    "BOOL": "bool",
    "UINT8": "uint8",
    "INT64": "int64",
    "FP8": "fp8",
    "BF16": "bfloat16",
    "INT4": "int4",
}
NO_NUMPY_TYPE = {"FP8": 1, "BF16": 2, "INT4": 0.5}  # with their item sizes


class Enum:
    """Converts with int(), but neither equals an int nor shifts like one."""

    def __init__(self, name, value):
        self.name, self.value = name, value

    def __int__(self):
        return self.value

    def __repr__(self):
        return f"<{self}: {self.value}>"

    def __str__(self):
        return f"{type(self).__name__}.{self.name}"


class _Ordered(Enum):
    def __lt__(self, other):
        return self.value < int(other)

    def __le__(self, other):
        return self.value <= int(other)


def make_enum(name, members, base=Enum):
    kind = type(name, (base,), {})
    kind.__members__ = {member: kind(member, value) for value, member in enumerate(members)}
    for member, value in kind.__members__.items():
        setattr(kind, member, value)
    return kind


def make_enums(release):
    enums = {}
    for name, groups in ENUMS.items():
        members = [word for span, words in groups if release.has(span) for word in words.split()]
        if members:
            enums[name] = make_enum(name, members)
    enums["DataType"].itemsize = property(
        lambda self: NO_NUMPY_TYPE.get(self.name) or np.dtype(DTYPE_NAMES[self.name]).itemsize
    )
    return enums


def member_name(value, enum):
    if type(value).__name__ != enum:
        raise TypeError(f"incompatible function arguments: expected a {enum}, got {value!r}")
    return value.name


def names_in_mask(enum, mask):
    return [name for name, member in enum.__members__.items() if mask >> member.value & 1]


def unsigned(value):
    """A size_t argument."""
    if not hasattr(value, "__int__") or isinstance(value, float) or int(value) < 0:
        raise TypeError(f"incompatible function arguments: expected a size_t, got {value!r}")
    return int(value)


def int32_list(values):
    values = [operator.index(value) for value in values]
    if any(not -(2**31) <= value < 2**31 for value in values):
        raise TypeError(f"incompatible function arguments: {values} does not fit int32")
    return values


def shape_argument(shape):
    if not isinstance(shape, (tuple, list, Dims)) or len(shape) > Dims.MAX_DIMS:
        raise TypeError(f"incompatible function arguments: expected Dims, got {shape!r}")
    return tuple(operator.index(size) for size in shape)


class Dims:
    """`Dims(None)` is TensorRT's invalid one, of rank -1."""

    MAX_DIMS = 8
    __hash__ = None

    def __init__(self, shape=()):
        self._sizes = None if shape is None else tuple(shape)

    def __len__(self):
        return -1 if self._sizes is None else len(self._sizes)  # Python makes -1 a ValueError

    def __getitem__(self, index):
        return (self._sizes or ())[index]

    def __eq__(self, other):
        return isinstance(other, (tuple, list, Dims)) and self._sizes == tuple(other[:])

    def __repr__(self):
        return "(81)" if self._sizes is None else repr(self._sizes)


def volume(shape):
    product = 1
    for size in shape:
        product *= size
    return product


def host_memory(data):
    """An IHostMemory: a buffer with `nbytes`, but no `len` and none of the methods of bytes."""

    def no_length(self):
        raise TypeError("object of type 'IHostMemory' has no len()")

    members = {"nbytes": len(data), "__len__": no_length, "__bool__": lambda self: True}
    return type("IHostMemory", (ctypes.c_ubyte * len(data),), members).from_buffer_copy(data)


class Interface:
    """A base class that users subclass, and whose `__init__` they must call."""

    def __init__(self):
        self._constructed = True

    @classmethod
    def _check(cls, value):
        if not isinstance(value, cls) or not getattr(value, "_constructed", False):
            raise TypeError(f"expected a {cls.__name__} whose __init__ was called, got {value!r}")
        return value


class BareLogger(Interface):
    """The ILogger of 8.0, where only Logger has the severities."""


class ILogger(BareLogger):
    Severity = make_enum(
        "Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO", "VERBOSE"], _Ordered
    )
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity.__members__.values()


class Logger(ILogger):
    def __init__(self, min_severity=ILogger.WARNING):
        super().__init__()
        self.min_severity = min_severity

    def log(self, severity, msg):
        if severity <= self.min_severity:
            print(f"[TRT] [{severity.name[0]}] {msg}", file=sys.stderr)


class IOutputAllocator(Interface):
    pass


class IProfiler(Interface):
    pass


class IProgressMonitor(Interface):
    pass


class Calibrator(Interface):
    pass
