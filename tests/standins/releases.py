"""The TensorRT releases, and the tools that give each one only its own names."""

import functools
import sys
import traceback
import warnings
from collections import namedtuple


class Release(namedtuple("Release", "key version cuda")):
    @property
    def is_rtx(self):
        return self.key == "rtx"

    @property
    def numbers(self):
        return tuple(int(part) for part in self.version.split("."))

    def has(self, span):
        """Whether the release is in a span such as "8.5-", "-8.6", "8.2-10.13 rtx" or "rtx"."""
        parts = span.split()
        if self.is_rtx:
            return "rtx" in parts
        keys = list(RELEASES)
        for low, _, high in (part.partition("-") for part in parts if part != "rtx"):
            if keys.index(low or "7.1") <= keys.index(self.key) <= keys.index(high or "11"):
                return True
        return False


RELEASES = {
    release.key: release
    for release in [
        Release("7.1", "7.1.3.0", 10020),
        Release("8.0", "8.0.1.6", 10020),
        Release("8.2", "8.2.1.8", 10020),
        Release("8.4", "8.4.1.5", 11040),
        Release("8.5", "8.5.2.2", 11040),
        Release("8.6", "8.6.2.3", 12020),
        Release("10.3", "10.3.0", 12060),
        Release("10.13", "10.13.3.9", 13000),
        Release("11", "11.1.0.106", 13020),
        Release("rtx", "1.4.0.76", 13000),
    ]
}
EVERY = "7.1- rtx"
BINDING_API = "-8.6"
NAME_API = "8.5- rtx"
TEN_ON = "10.3- rtx"

# The ONNX operators that each release's parser has. Any other is looked for among the plugins.
OPERATORS = {
    EVERY: """
        Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
        Cast Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum
        DepthToSpace DequantizeLinear Div Dropout Elu Equal Erf Exp Expand EyeLike Flatten Floor
        GRU Gather GatherElements Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater
        GreaterOrEqual HardSigmoid Identity If ImageScaler InstanceNormalization LRN LSTM
        LeakyRelu Less LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool
        Mean Min Mul Neg NonMaxSuppression Not Or PRelu Pad ParametricSoftplus Pow QuantizeLinear
        RNN RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum
        ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu
        Reshape Resize ReverseSequence ScaledTanh Scan Selu Shape Sigmoid Sin Sinh Size Slice
        Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu
        Tile TopK Transpose Unsqueeze Upsample Where
    """,
    "8.2- rtx": "Einsum GatherND IsNaN Round Scatter ScatterElements ScatterND Sign",
    "8.4- rtx": "HardSwish Shrink Xor",
    "8.5- rtx": "GridSample MeanVarianceNormalization Mod NonZero OneHot RandomNormal "
    "RandomNormalLike Trilu",
    "8.5-": "RoiAlign",
    "8.6- rtx": "GroupNormalization IsInf LayerNormalization",
    TEN_ON: "CastLike Gelu Hardmax Mish",
    "10.3-": "DeformConv",
    "10.13- rtx": "BlackmanWindow HammingWindow HannWindow STFT",
}
_OPERATOR_SPANS = {name: span for span, names in OPERATORS.items() for name in names.split()}


def has_operator(release, name):
    return release.has(_OPERATOR_SPANS.get(name, ""))


class Member:
    """A class member that exists in one span of releases, and warns in another."""

    def __init__(self, value, span, deprecated=""):
        self.value, self.span, self.deprecated = value, span, deprecated


def only(span, deprecated=""):
    return lambda value: Member(value, span, deprecated)


def binding_call(function):
    return Member(function, BINDING_API, "8.5-8.6")


def setting(name, default=None, span=EVERY):
    """A plain read-write attribute, kept as `_name`."""
    return Member(
        property(
            lambda self: getattr(self, "_" + name, default),
            lambda self, value: setattr(self, "_" + name, value),
        ),
        span,
    )


def warn_deprecated(name):
    """The warning is laid at the caller's door, as that of a compiled binding is."""
    modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next(i for i, m in enumerate(modules, 1) if not m.startswith("tests.standins."))
    warnings.warn(f"{name} is deprecated.", DeprecationWarning, stacklevel=level)


def specialise(template, standin):
    """The class as one release has it. Its public methods count their calls."""
    members = {"_standin": standin, "_release": standin.release, "__setattr__": _set_known}
    for name, value in vars(template).items():
        member = value if isinstance(value, Member) else Member(value, EVERY)
        if name in ("__dict__", "__weakref__") or not standin.release.has(member.span):
            continue
        value = member.value
        if callable(value) and not name.startswith("_"):
            value = _counted(value, standin, standin.release.has(member.deprecated))
        members[name] = value
    return type(template.__name__, (), members)


def _counted(method, standin, deprecated):
    @functools.wraps(method)
    def call(*args, **kwargs):
        standin.count(method.__name__)
        if deprecated:
            warn_deprecated(method.__name__)
        return method(*args, **kwargs)

    return call


def _set_known(self, name, value):
    # As in pybind11, where setting another release's option does not pass unnoticed.
    if not name.startswith("_") and not hasattr(type(self), name):
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
    object.__setattr__(self, name, value)
