"""Turns an ONNX model into a network, within the limits of one release's parser."""

import os

import onnx
from onnx import TensorProto, external_data_helper, helper

from tests.standins.releases import NAME_API, TEN_ON
from tests.standins.trt import graph as graphs
from tests.standins.trt.values import ILogger

OPERATORS_SINCE = {
    "8.2- rtx": "Einsum GatherND Round Sign IsNaN",
    NAME_API: "NonZero GridSample NonMaxSuppression Mod OneHot RoiAlign",
    "8.6- rtx": "LayerNormalization GroupNormalization",
    TEN_ON: "Gelu Mish",
    "": "Compress Det Unique Multinomial MaxUnpool StringNormalizer TfIdfVectorizer QLinearConv "
    "ConvInteger MatMulInteger QLinearMatMul SequenceAt SequenceConstruct SplitToSequence",
}
_SPANS = {name: span for span, names in OPERATORS_SINCE.items() for name in names.split()}
NEWEST_IR_VERSION = 8  # that every ONNX Runtime here reads


class ParseFailure(Exception):
    def __init__(self, code, text, function, node=-1, name="", operator=""):
        super().__init__(code, text, function, node, name, operator)


def has_operator(release, name):
    return onnx.defs.has(name) and (name not in _SPANS or release.has(_SPANS[name]))


def fill_network(network, data, path, logger):
    standin = network._standin
    if not network._explicit_batch:
        text = "This version of the ONNX parser only supports networks with an explicit batch."
        raise ParseFailure("INVALID_VALUE", text, "importModel")
    model = _read(data, path, standin.release)
    graph = model.graph
    _check_inputs(graph, standin.release)
    network._plugins = _resolve_operators(model, standin)
    missing = graphs.sort_nodes(graph)
    if missing is not None:
        text = f"Assertion failed: ctx->tensors().count(inputName): nothing produces {missing}"
        raise ParseFailure("INVALID_GRAPH", text, "parseGraph")
    _check_channels(graph, standin.release)
    types = graphs.infer(graphs.skeleton(model), {})
    for output in graph.output:
        kind, shape = types.get(output.name, (0, None))
        declared = graphs.dims(output)
        types[output.name] = kind or output.type.tensor_type.elem_type, _merged(shape, declared)
    narrowed = any(kind == TensorProto.INT64 for kind, _ in types.values())
    if narrowed and not standin.release.has(TEN_ON):
        logger.log(
            ILogger.WARNING,
            "onnx2trt_utils.cpp:366: Your ONNX model has been generated with INT64 weights, while "
            "TensorRT does not natively support INT64. Attempting to cast down to INT32.",
        )
    network._model, network._types = model, types
    _add_layers(network)


def _merged(inferred, declared):
    """TensorRT ignores declared shapes: they only supply a rank that inference did not find."""
    if inferred is None and declared is not None:
        return (-1,) * len(declared)
    return inferred


def _read(data, path, release):
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except Exception:
        model.Clear()
    if not model.graph.output:
        text = "Failed to parse the ONNX model."
        raise ParseFailure("MODEL_DESERIALIZE_FAILED", text, "deserialize_onnx_model")
    for opset in model.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version > release.max_opset:
            text = f"Opset {opset.version} is not supported: the highest is {release.max_opset}."
            raise ParseFailure("UNSUPPORTED_GRAPH", text, "importModel")
    try:
        _load_external_weights(model, os.path.dirname(path or ""))
    except Exception as error:
        text = f"Failed to import initializer. Failed to open file: {error}"
        raise ParseFailure("UNSUPPORTED_NODE", text, "parseGraph") from None
    weights = {tensor.name for tensor in model.graph.initializer}
    graphs.replace(model.graph.input, [v for v in model.graph.input if v.name not in weights])
    model.graph.ClearField("value_info")
    model.ir_version = min(max(model.ir_version, 4), NEWEST_IR_VERSION)
    return model


def _load_external_weights(model, folder):
    """TensorRT follows a link to the weights, which onnx's loader refuses."""
    for tensor in filter(external_data_helper.uses_external_data, model.graph.initializer):
        where = external_data_helper.ExternalDataInfo(tensor)
        with open(os.path.join(folder, where.location), "rb") as file:
            file.seek(where.offset or 0)
            tensor.raw_data = file.read(where.length or -1)
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
    external_data_helper.load_external_data_for_model(model, folder)  # those inside nodes


def _check_inputs(graph, release):
    for value in graph.input:
        kind = value.type.tensor_type.elem_type
        name = graphs.DATA_TYPES.get(kind)
        if name is None or not release.has(
            {"UINT8": NAME_API, "BF16": TEN_ON}.get(name, "7.1- rtx")
        ):
            text = (
                "Assertion failed: convertDtype(onnxDtype.elem_type(), &trtDtype) && "
                '"Failed to convert ONNX date type to TensorRT data type."'
            )
            raise ParseFailure("UNSUPPORTED_NODE", text, "importInput")
        if len(graphs.dims(value) or ()) > 8:
            text = "Failed to convert ONNX dimensions to TensorRT dimensions."
            raise ParseFailure("UNSUPPORTED_GRAPH", text, "importInput")


def _resolve_operators(model, standin):
    """Swap each plugin for the ONNX operator that computes it. Returns the plugins used."""
    plugins = set()
    for index, outer in enumerate(model.graph.node):
        inner = [node for graph in graphs.subgraphs(outer) for node in graphs.all_nodes(graph)]
        for node in [outer, *inner]:
            if has_operator(standin.release, node.op_type):
                continue
            if node.op_type not in standin.plugins:
                text = (
                    'Assertion failed: creator && "Plugin not found, are the plugin name, version, '
                    'and namespace correct?"'
                )
                where = index, node.name, node.op_type
                raise ParseFailure("UNSUPPORTED_NODE", text, "importFallbackPluginImporter", *where)
            plugins.add(node.op_type)
            slope = next((a.f for a in node.attribute if a.name == "negSlope"), None)
            operator = "LeakyRelu" if node.op_type == "LReLU_TRT" else "Identity"
            node.CopyFrom(
                helper.make_node(operator, node.input[:1], node.output, node.name, alpha=slope)
            )
    standard = [opset for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    graphs.replace(model.opset_import, standard)
    return sorted(plugins)


def _check_channels(graph, release):
    shapes = {value.name: graphs.dims(value) or () for value in graph.input}
    for index, node in enumerate(graph.node):
        dynamic = node.op_type == "Conv" and shapes.get(node.input[0], ())[1:2] == (-1,)
        if dynamic and not release.has(TEN_ON):
            text = (
                f"{node.name}: number of channels in the input tensor must be a build-time constant"
            )
            raise ParseFailure("INVALID_NODE", text, "importConv", index, node.name, node.op_type)


def _add_layers(network):
    standin, graph, tensors = network._standin, network._model.graph, {}
    shape_tensors = graphs.shape_tensors(graph)
    executed = graphs.execution_tensors(graph, [output.name for output in graph.output])

    def tensor(name):
        if name not in tensors:
            kind, shape = network._types.get(name, (0, None))
            dtype = graphs.DATA_TYPES.get(kind, "FLOAT")
            if dtype == "INT64" and not standin.release.has(TEN_ON):
                dtype = "INT32"
            made = tensors[name] = standin.trt.ITensor(name, dtype, shape)
            small = dtype in ("INT32", "INT64") and len(shape or ()) <= 1
            made._is_shape = small and name in shape_tensors
            made._is_execution = name in executed or not made._is_shape
        return tensors[name]

    for value in graph.input:
        made = tensor(value.name)
        made._is_input, made._shape = True, made._shape or ()
        made._dim_names = [dim.dim_param for dim in value.type.tensor_type.shape.dim]
        network._inputs.append(made)
    for index, node in enumerate(graph.node):
        name = node.name or f"(Unnamed Layer* {index}) [{node.op_type}]"
        ends = [[tensor(end) for end in side if end] for side in (node.input, node.output)]
        network._layers.append(standin.trt.ILayer(name, node.op_type, *ends, index))
    for value in graph.output:
        made = tensor(value.name)
        if standin.options["wrong_output_dims"] and made._shape and made._shape[-1] >= 0:
            made._shape = (*made._shape[:-1], made._shape[-1] + 1)
        network.mark_output(made)
