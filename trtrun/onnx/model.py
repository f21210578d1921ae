"""An ONNX model's inputs, outputs and nodes, read with NumPy alone."""

import copy
import hashlib
import os
from pathlib import Path
from typing import Any, Dict, FrozenSet, Iterable, List, Optional, Tuple

import numpy as np

from trtrun.errors import ModelError
from trtrun.onnx import schema
from trtrun.onnx.element_types import DTYPES, find_element_types
from trtrun.onnx.flow import find_late_tensors, find_shape_sources
from trtrun.onnx.graph import Graph, Tensor, Value, read_pair
from trtrun.onnx.order import needed_nodes
from trtrun.onnx.sniff import HEAD_BYTES, identify, is_onnx
from trtrun.onnx.wire import WireError, read_fields
from trtrun.profiles import TensorInfo

_OTHER_TYPES = {8: "string", 14: "complex64", 15: "complex128", 16: "bfloat16"}
_MAX_FILE_BYTES = 2**31  # Protocol Buffers' own limit; larger models keep their weights outside
_MAX_SHAPE_TENSOR_SIZE = 64  # TensorRT's limit


class Model:
    """What trtrun knows of one ONNX model. `read_model` makes it.

    Attributes:
        inputs, outputs: The declared tensors in the file's order, without initializers or
            repeats. Their types are inferred. Output shapes are only hints, as many are wrong.
        dim_names: For each input and output, a name per axis; "" where it is fixed or unnamed.
        unranked: The inputs and outputs that declare no shape. Their shape reads (-1,).
        shape_inputs: The shape tensors: inputs whose values decide the shape of some tensor.
        float_shape_inputs: The short lists of floats that do so, such as a Resize's scale.
        late_outputs: The outputs whose shape may depend on the data, as that of NonZero does.
        nodes: The main graph's nodes that the outputs need, in topological order and uniquely
            named. `prepare_for_parser` writes just these.
        element_types: ONNX's type number for each tensor of the main graph; 0 if unknown.
        external_files: The files that hold the model's external weights.
    """

    def __init__(self, data: bytes, path: Optional[Path], label: str) -> None:
        self.data, self.path, self.label = data, path, label
        self.ir_version = 0
        self.producer = ""
        self.metadata: Dict[str, str] = {}
        self.opsets: Dict[str, int] = {}
        self.has_functions = False
        self.graph = self._read_header()
        self.opset = self.opsets.get("", 0)
        self.initializers = frozenset(tensor.name for tensor in self.graph.initializers)
        self._name_nodes()

        inputs = _distinct(v for v in self.graph.inputs if v.name not in self.initializers)
        outputs = _distinct(self.graph.outputs)
        for role, values in (("inputs", inputs), ("outputs", outputs)):
            if not values:
                raise ModelError(f"{label} has no {role}. Export it again with at least one.")
        self.graph.nodes = needed_nodes(self.graph, label)
        self.nodes = tuple(self.graph.nodes)
        self.element_types = find_element_types(self.graph)
        self.inputs = tuple(self._describe("input", value) for value in inputs)
        self.outputs = tuple(self._describe("output", value) for value in outputs)
        declared = _distinct(inputs + outputs)
        self.unranked = frozenset(value.name for value in declared if value.dims is None)
        self.dim_names = {value.name: _dim_names(value) for value in declared}

        sources = find_shape_sources(self.graph)
        self.shape_inputs = frozenset(
            info.name for info in self.inputs if info.name in sources and _can_be_shape(info)
        )
        self.float_shape_inputs = frozenset(
            name
            for name, dtype, shape in self.inputs
            if name in sources and dtype.kind == "f" and len(shape) <= 1 and -1 not in shape
        )
        data_inputs = {info.name for info in self.inputs} - self.shape_inputs
        late = find_late_tensors(self.graph, data_inputs)
        self.late_outputs = frozenset(info.name for info in self.outputs if info.name in late)
        self.external_files = self._find_external_files()

    @property
    def operators(self) -> FrozenSet[str]:
        """The operator types in use, in branches and loops too."""
        return frozenset(node.op_type for graph in self.graph.walk() for node in graph.nodes)

    @property
    def is_quantized(self) -> bool:
        return any(node.op_type == "DequantizeLinear" for node in self.nodes)

    def constants(self) -> Dict[str, Tensor]:
        """Return the main graph's initializers and the tensors of its Constant nodes, by name."""
        tensors = {tensor.name: tensor for tensor in self.graph.initializers}
        for node in self.nodes:
            if node.op_type == "Constant":
                tensors.update(zip(node.outputs, node.tensors))
        return tensors

    def digest(self) -> str:
        """Hash the model's bytes, and its external weights as they are on disk now."""
        hasher = hashlib.sha256(self.data)
        for path in self.external_files:
            try:
                with path.open("rb") as file:
                    for chunk in iter(lambda: file.read(1 << 20), b""):
                        hasher.update(chunk)
                    hasher.update(b"%d" % file.tell())
            except OSError as error:
                raise ModelError(f"cannot read the weights in {path}: {error.strerror}.") from None
        return hasher.hexdigest()

    def without_data(self) -> "Model":
        """Return a copy without the file's bytes, which are worth freeing on a small board."""
        light = copy.copy(self)
        del light.data
        return light

    def _read_header(self) -> Graph:
        graphs = []
        for field in read_fields(self.data):
            if field.number == schema.MODEL_IR_VERSION:
                self.ir_version = field.integer
            elif field.number == schema.MODEL_PRODUCER:
                self.producer = field.text
            elif field.number == schema.MODEL_GRAPH:
                graphs.append(field.block)
            elif field.number == schema.MODEL_FUNCTION:
                self.has_functions = True
            elif field.number == schema.MODEL_METADATA:
                self.metadata.update([read_pair(field.block)])
            elif field.number == schema.MODEL_OPSET:
                parts = list(read_fields(field.block))
                domain = "".join(p.text for p in parts if p.number == schema.OPSET_DOMAIN)
                version = sum(p.integer for p in parts if p.number == schema.OPSET_VERSION)
                self.opsets["" if domain == "ai.onnx" else domain] = version
        if len(graphs) != 1:
            raise WireError(f"it holds {len(graphs)} main graphs")
        if not self.opsets and self.ir_version >= 3:
            raise WireError("it names no opset")
        return Graph(graphs[0])

    def _name_nodes(self) -> None:
        """Give each node a unique name, for ONNX Runtime, error messages and keep_fp32."""
        in_file, given = {node.name for node in self.graph.nodes}, {""}
        for node in self.graph.nodes:
            if node.name in given:
                node.name = f"{node.name or node.op_type}_{node.position}"
                while node.name in in_file or node.name in given:
                    node.name += "_"
            given.add(node.name)

    def _describe(self, role: str, value: Value) -> TensorInfo:
        what = f"{role} '{value.name}' of {self.label}"
        if not value.name or "\0" in value.name or "\ufffd" in value.name:
            raise ModelError(
                f"{self.label} has an {role} named {value.name!r}, but TensorRT needs a name in "
                "UTF-8 text. Export the model again with plain names."
            )
        if value.kind != "tensor":
            raise ModelError(
                f"{what} is a {value.kind}, but TensorRT takes tensors only. Export the model "
                "with plain tensors there (for scikit-learn, with zipmap off)."
            )
        number = self.element_types[value.name] or value.element_type
        if not number:
            raise ModelError(f"{what} declares no type. Export the model again, or give it one.")
        if number not in DTYPES:
            raise ModelError(
                f"{what} has type {_OTHER_TYPES.get(number, f'number {number}')}, but inputs and "
                "outputs must be float16, float32, float64, integers or bool. Export the model "
                "with one of those there."
            )
        dims = ("",) if value.dims is None else value.dims
        shape = tuple(-1 if isinstance(dim, str) else dim for dim in dims)
        return TensorInfo(value.name, DTYPES[number], shape)

    def _find_external_files(self) -> Tuple[Path, ...]:
        needed: Dict[str, int] = {}
        for graph in self.graph.walk():
            for tensor in graph.initializers + [t for node in graph.nodes for t in node.tensors]:
                if tensor.external:
                    location, offset, length = tensor.external
                    needed[location] = max(needed.get(location, 0), offset + (length or 0))
        return tuple(self._check_external_file(name, needed[name]) for name in sorted(needed))

    def _check_external_file(self, location: str, needed_bytes: int) -> Path:
        what = f"{self.label} keeps its weights in {location!r}"
        if self.path is None:
            raise ModelError(f"{what}, which bytes cannot locate. Pass the model's path instead.")
        if os.path.isabs(location) or ".." in location.replace("\\", "/").split("/"):
            raise ModelError(
                f"{what}, outside its own folder, which ONNX forbids. Save the model again with "
                "the weights beside it."
            )
        path = self.path.parent / location
        try:
            size = path.stat().st_size if path.is_file() else None
        except (OSError, ValueError):
            size = None
        if size is None:
            raise ModelError(f"{what}, which is missing. Copy that file into {self.path.parent}.")
        if size < needed_bytes:
            raise ModelError(
                f"{what}, which has {size} bytes of the {needed_bytes} it needs. "
                "Copy or download that file again."
            )
        return path


def read_model(source: Any) -> Model:
    """Read an ONNX model from a path or from bytes."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        data, path, label = bytes(source), None, "the model"
    elif isinstance(source, (str, os.PathLike)):
        label = os.fsdecode(source)
        # Links stay as they are: the weights lie beside the link, as in Hugging Face's cache.
        path = Path(os.path.expanduser(label)).absolute()
        data = read_file(label, HEAD_BYTES)
        if is_onnx(data):
            if path.stat().st_size > _MAX_FILE_BYTES:
                raise ModelError(
                    f"{label} is larger than an ONNX file can be (2 GiB). Export the model with "
                    "its weights as external data."
                )
            data = read_file(label)
    else:
        raise ModelError(f"a model is a path or bytes, not {type(source).__name__}.")
    if not is_onnx(data):
        kind = identify(data)
        raise ModelError(f"{label} is not an ONNX model" + (f": it is {kind}." if kind else "."))
    try:
        return Model(data, path, label)
    except WireError as error:
        raise damaged_model(label, error) from None


def damaged_model(label: str, error: WireError) -> ModelError:
    return ModelError(
        f"{label} is a damaged ONNX model: {error}. Copy, download or export it again."
    )


def read_if_onnx(path: str) -> Optional[Model]:
    """Read the file if it is an ONNX model. Returns None for any other, such as a plan."""
    return read_model(path) if is_onnx(read_file(path, HEAD_BYTES)) else None


def read_file(label: str, limit: int = -1) -> bytes:
    """Read a model's or a plan's file: all of it, or its first `limit` bytes."""
    path = Path(os.path.expanduser(label))
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "not a file"
            raise ModelError(f"{label} is {kind}. Pass the .onnx or .engine file itself.")
        with path.open("rb") as file:
            return file.read(limit)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {label}: {getattr(error, 'strerror', error)}.") from None


def _distinct(values: Iterable[Value]) -> List[Value]:
    first: Dict[str, Value] = {}
    for value in values:
        first.setdefault(value.name, value)
    return list(first.values())


def _dim_names(value: Value) -> Tuple[str, ...]:
    dims = ("",) if value.dims is None else value.dims
    return tuple(dim if isinstance(dim, str) else "" for dim in dims)


def _can_be_shape(info: TensorInfo) -> bool:
    return (
        info.dtype in (np.int32, np.int64)
        and -1 not in info.shape
        and np.prod(info.shape, dtype=float) <= _MAX_SHAPE_TENSOR_SIZE
    )
