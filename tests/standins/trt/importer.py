"""Turns an ONNX model into a network as one release's parser does, with its misreadings."""

import os

import numpy as np
import onnx
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from tests.standins.releases import EVERY, NAME_API, TEN_ON, has_operator
from tests.standins.trt import graph as graphs
from tests.standins.trt.values import ILogger

# (operators, the attributes that their importers never read, the releases)
IGNORED = [
    ("Resize", "antialias axes keep_aspect_ratio_policy", "-8.6"),
    ("Shape", "start end", "-8.6"),
    ("ScatterND ScatterElements", "reduction", "-8.6"),
    ("AveragePool LpPool", "dilations", "-8.6"),
    ("LpPool", "ceil_mode", "-8.6"),
    ("Cast", "saturate round_mode", "-8.6"),
    ("QuantizeLinear DequantizeLinear", "saturate block_size output_dtype precision", "-8.6"),
    ("BatchNormalization", "training_mode", "-8.4"),
    ("TopK", "largest", "-8.4"),
    ("RNN GRU LSTM", "layout", EVERY),
    ("SpaceToDepth", "mode", EVERY),
    ("MeanVarianceNormalization", "epsilon", EVERY),
]
# (operator, the input that must be an initializer or a Constant, the releases)
WEIGHTS_ONLY = [
    ("Conv", 2, "-8.2"),
    ("InstanceNormalization", 1, "-8.5"),
    ("InstanceNormalization", 2, "-8.5"),
    ("TopK", 1, "-8.5"),
    ("Squeeze", 1, "-8.6"),
    ("Unsqueeze", 1, "-8.6"),
    ("CumSum", 1, "-8.6"),
    ("Slice", 3, "-8.6"),
]
TRANSFORMATIONS = {
    "half_pixel",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "asymmetric",
    "align_corners",
}
LAST_OPSET_OF_EIGHT = 17
NEWEST_IR_VERSION = 8  # that every ONNX Runtime here reads


class ParseFailure(Exception):
    def __init__(self, code, text, function, node=-1, name="", operator=""):
        super().__init__(code, text, function, node, name, operator)


def fill_network(network, data, path, logger):
    standin = network._standin
    if not network._explicit_batch:
        text = "This version of the ONNX parser only supports networks with an explicit batch."
        raise ParseFailure("INVALID_VALUE", text, "importModel")
    model = _read(data, path)
    if model.functions and standin.release.has(TEN_ON):
        from onnx import inliner

        model = inliner.inline_local_functions(model)
    graph = model.graph
    _check_inputs(graph, standin.release)
    network._plugins = _resolve_operators(model, standin)
    missing = graphs.sort_nodes(graph)
    if missing is not None:
        text = (
            "Assertion failed: (ctx->tensors().count(inputName)) && "
            '"Node input was not registered."'
        )
        raise ParseFailure("INVALID_GRAPH", text, "parseGraph")
    _check_channels(graph, standin.release)
    _import_nodes(model, standin.release)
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


def _read(data, path):
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except Exception:
        model.Clear()
    if not model.graph.output:
        text = "Failed to parse the ONNX model."
        raise ParseFailure("MODEL_DESERIALIZE_FAILED", text, "deserialize_onnx_model")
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
                raise _unknown_operator(standin.release, index, node)
            plugins.add(node.op_type)
            slope = next((a.f for a in node.attribute if a.name == "negSlope"), None)
            operator = "LeakyRelu" if node.op_type == "LReLU_TRT" else "Identity"
            node.CopyFrom(
                helper.make_node(operator, node.input[:1], node.output, node.name, alpha=slope)
            )
    standard = [opset for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    graphs.replace(model.opset_import, standard)
    return sorted(plugins)


def _unknown_operator(release, index, node):
    text = 'creator && "Plugin not found, are the plugin name, version, and namespace correct?"'
    if not release.has(TEN_ON):
        error = "UNSUPPORTED_NODE", f"Assertion failed: {text}", "importFallbackPluginImporter"
    elif onnx.defs.has(node.op_type):
        error = "UNSUPPORTED_NODE", "false", f"check{node.op_type}"
    else:
        error = "INVALID_NODE", text, "checkFallbackPluginImporter"
    return ParseFailure(*error, index, node.name, node.op_type)


def _import_nodes(model, release):
    """Refuse the nodes that the parser refuses, and make the rest mean what it takes them for."""
    opset = max((each.version for each in model.opset_import), default=1)
    for index, outer in enumerate(model.graph.node):
        inner = [node for graph in graphs.subgraphs(outer) for node in graphs.all_nodes(graph)]
        for node in [*inner, outer]:
            importer = _NodeImporter(model, release, opset, index, node)
            kind = "reduce" if node.op_type.startswith("Reduce") else node.op_type.lower()
            importer.check_weights()
            getattr(importer, f"import_{kind}", lambda: None)()
            for operators, names, span in IGNORED:
                if node.op_type in operators.split() and release.has(span):
                    for name in names.split():
                        graphs.set_attribute(node, name)
    # No opset is refused. ONNX Runtime, which computes here, is an opset behind onnx.
    newest = onnx.defs.onnx_opset_version() - 1
    for each in model.opset_import:
        each.version = min(opset, newest, opset if release.has(TEN_ON) else LAST_OPSET_OF_EIGHT)


class _NodeImporter:
    def __init__(self, model, release, opset, index, node):
        self.model, self.has, self.opset = model, release.has, opset
        self.index, self.node = index, node

    def get(self, attribute, default=None):
        return graphs.attributes(self.node).get(attribute, default)

    def operand(self, position):
        return "".join(self.node.input[position : position + 1])

    def weights(self, position):
        return graphs.constant(self.model.graph, self.operand(position))

    def shape(self, name):
        return graphs.infer(graphs.skeleton(self.model), {}, nested=True).get(name, (0, None))[1]

    def add_weights(self, position, values):
        name = f"{self.node.output[0]}/weights"
        tensor = helper.make_tensor(name, TensorProto.INT64, [len(values)], values)
        self.model.graph.initializer.append(tensor)
        del self.node.input[position:]
        self.node.input.append(name)

    def fail(self, text, code="UNSUPPORTED_NODE", function=None):
        node = self.node
        function = function or f"import{node.op_type}"
        raise ParseFailure(code, text, function, self.index, node.name, node.op_type)

    def refuse(self, condition, reason, **details):
        self.fail(f'Assertion failed: {condition} && "{reason}"', **details)

    def invalid(self, reason):
        name = self.node.name or f"node_of_{self.node.output[0]}"
        self.fail(f"Invalid Node - {name}\n{reason}", "INVALID_NODE", "parseGraph")

    def check_weights(self):
        for operator, position, span in WEIGHTS_ONLY:
            is_listed = operator == self.node.op_type and self.has(span) and self.operand(position)
            if is_listed and self.weights(position) is None:
                self.refuse(f"inputs.at({position}).is_weights()", "It must be an initializer!")

    def import_constant(self):
        """Integers are read from the attribute's floats, which are not set."""
        for name, dims in (("value_int", []), ("value_ints", [0])):
            if self.has("-8.6") and self.get(name) is not None:
                zeros = helper.make_tensor("", TensorProto.INT64, dims, [] if dims else [0])
                graphs.set_attribute(self.node, name)
                graphs.set_attribute(self.node, "value", zeros)

    def import_flatten(self):
        is_usual = self.get("axis", 1) == 1
        if self.has("-8.2") and not is_usual and len(self.shape(self.operand(0)) or "any") <= 2:
            self.node.op_type = "Identity"
            graphs.set_attribute(self.node, "axis")

    def import_trilu(self):
        if self.has("-8.6") and len(self.shape(self.operand(0)) or ()) > 3:
            reason = "Trilu input must have 2 or 3 input dimensions!"
            self.refuse("(nbDims == 2 || nbDims == 3)", reason, code="INVALID_NODE")
        graphs.set_attribute(self.node, "upper", self.get("upper", 0))

    def import_reduce(self):
        operator = self.node.op_type
        is_read = self.has("11-11 rtx" if operator == "ReduceLogSumExp" else TEN_ON)
        if not is_read and operator not in ("ReduceSum", "ReduceLogSum"):
            del self.node.input[1:]
        if self.operand(1) and self.weights(1) is None:
            reason = "Axis input must be an initializer!"
            self.refuse("inputAxes.is_weights()", reason, function="reduceTensor")
        if not self.has(TEN_ON):
            graphs.set_attribute(self.node, "noop_with_empty_axes")
            if operator == "ReduceLogSum" and self.operand(1):  # in opset 17's form
                graphs.set_attribute(self.node, "axes", self.weights(1) or None)
                del self.node.input[1:]

    def import_resize(self):
        if self.has(TEN_ON) and self.get("antialias"):
            self.refuse("(antialias == 0)", "Antialiasing is not supported currently.")
        if self.has(TEN_ON) and self.get("keep_aspect_ratio_policy", "stretch") != "stretch":
            reason = "Only `stretch` is supported currently as `keep_aspect_ratio_policy`."
            self.refuse('(keep_aspect_ratio_policy == "stretch")', reason)
        if self.has("-8.4") and self.get("mode") == "cubic":
            reason = "This version of TensorRT does not support cubic interpolation!"
            self.refuse('mode != "cubic"', reason)
        if self.get("coordinate_transformation_mode", "half_pixel") not in TRANSFORMATIONS:
            self.fail(
                'Assertion failed: !"TensorRT only supports half_pixel, pytorch_half_pixel, '
                'tf_half_pixel_for_nn, asymmetric and " "align_corners transformation modes!"'
            )
        if self.operand(3):
            return
        position = 2 if self.opset >= 11 else 1
        scales, graph = self.weights(position), self.model.graph
        if scales is None and self.has("-8.2"):
            self.refuse("scales.is_weights()", "Resize scales must be an initializer!")
        for value in graph.input if scales is None else ():
            is_float = value.type.tensor_type.elem_type == TensorProto.FLOAT
            if is_float and self.operand(position) in graphs.computed_from(graph, [value.name]):
                self.invalid(
                    f"{value.name}: network input that is shape tensor must have type Int32"
                )
        if scales and self.get("axes") and not self.has(TEN_ON):
            rank = len(self.shape(self.operand(0)) or scales)
            if len(scales) != rank:
                reason = "The shape of input scales must align with the input rank."
                self.refuse("(scaleSize == inputRank)", reason, code="INVALID_NODE")

    def import_pad(self):
        if self.has("8.5-8.6") and self.operand(3):
            self.refuse("false", "TensorRT does not support dynamic axes for pad!")
        if self.has("-8.4") and len(self.node.input) == 4 and self.weights(1):
            # Neither the value nor the axes are read, and short pads go to the last axes.
            pads, rank = self.weights(1), len(self.shape(self.operand(0)))
            zeros, half = [0] * (rank - len(pads) // 2), len(pads) // 2
            self.add_weights(1, zeros + pads[:half] + zeros + pads[half:])
        mode = self.get("mode", "constant")
        if self.has("-8.0") and (mode != "constant" or any(self.weights(2) or ())):
            reason = "This version of TensorRT only supports constant 0 padding!"
            self.refuse('mode == "constant" && value == 0.f', reason)
        if self.has("-8.6") and mode == "wrap":
            self.fail("Unsupported pad mode")

    def import_split(self):
        parts = self.get("num_outputs")
        if parts and not self.has(TEN_ON):
            shape = self.shape(self.operand(0))
            size = shape[self.get("axis", 0)] if shape else -1
            graphs.set_attribute(self.node, "num_outputs")
            if size > 0 and size % parts:  # the remainder goes to no output
                self.add_weights(1, [size // parts] * parts + [size % parts])
                self.node.output.append(f"{self.node.output[0]}/remainder")

    def import_reshape(self):
        if self.has("-8.4") and self.opset >= 14 and self.get("allowzero") is None:
            self.invalid("Attribute not found: allowzero")

    def import_maxpool(self):
        if set(self.get("dilations", [1])) != {1}:
            reason = "This version of TensorRT does not support dilations other than 1."
            self.refuse("(dilations[i] == 1)", reason, function="poolingHelper")

    import_averagepool = import_maxpool

    def import_batchnormalization(self):
        if self.has(NAME_API) and self.get("training_mode"):
            reason = (
                "This version of TensorRT does not support training_mode == 1 in "
                "BatchNormalization."
            )
            self.refuse("!isTraining", reason)

    def import_scatternd(self):
        reduction = self.get("reduction")
        if reduction and self.has("10.3-10.3" if reduction == "none" else TEN_ON):
            self.fail(
                'Assertion failed: !attrs.count("reduction"): Attribute reduction is not supported.'
            )

    def import_gridsample(self):
        if self.get("mode") in ("linear", "cubic"):  # only the names before opset 20 are known
            graphs.set_attribute(self.node, "mode", "nearest")
        elif self.get("mode") == "bicubic" and self.has("-8.6"):  # the real values are wrong too
            graphs.set_attribute(self.node, "mode", "bilinear")
        elif self.get("mode") in ("bilinear", "bicubic") and self.has(TEN_ON) and self.opset >= 20:
            graphs.set_attribute(self.node, "mode", self.get("mode")[2:])  # for ONNX Runtime

    def import_equal(self):
        """8.5 takes an infinite constant for some finite one. The size of that is made up."""
        tensor = next((x for x in self.model.graph.initializer if x.name == self.operand(1)), None)
        for node in self.model.graph.node:
            if node.op_type == "Constant" and node.output[0] == self.operand(1):
                tensor = node.attribute[0].t
        if self.has("8.5-8.6") and tensor and tensor.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(tensor)
            finite = np.where(np.isinf(values), np.sign(values) * 1e30, values).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(finite, tensor.name))

    import_greater = import_less = import_equal

    def import_roialign(self):
        graphs.set_attribute(self.node, "sampling_ratio", self.get("sampling_ratio", 1))

    def import_if(self):
        if not self.has("8.2-8.6") or self.weights(0) is not None:
            return
        for outputs in zip(*(branch.output for branch in graphs.subgraphs(self.node))):
            first, second = (self.shape(output.name) for output in outputs)
            if first is None or second is None:
                continue
            clashes = any(a != b and min(a, b) >= 0 for a, b in zip(first, second))
            if len(first) != len(second) or clashes:
                self.invalid(
                    f"{self.node.name}_OutputLayer: IIfConditionalOutputLayer inputs must have "
                    "the same shape."
                )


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
    results = {value.name for value in graph.output}
    for index, node in enumerate(graph.node):
        name = node.name or f"(Unnamed Layer* {index}) [{node.op_type}]"
        ends = [[tensor(end) for end in side if end] for side in (node.input, node.output)]
        network._layers.append(standin.trt.ILayer(name, node.op_type, *ends, index))
        for made in ends[1] if node.op_type != "Cast" and not network._strongly_typed else ():
            if made._dtype == "HALF" and made.name not in results:
                made._dtype = "FLOAT"  # the builder has yet to choose
    for value in graph.output:
        made = tensor(value.name)
        if standin.options["wrong_output_dims"] and made._shape and made._shape[-1] >= 0:
            made._shape = (*made._shape[:-1], made._shape[-1] + 1)
        network.mark_output(made)
