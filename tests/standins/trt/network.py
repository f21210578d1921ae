"""A parsed network: one layer for each ONNX node, and tensors under their ONNX names."""

from tests.standins.releases import TEN_ON, only, setting
from tests.standins.trt.values import Dims, member_name, shape_argument


class ITensor:
    def __init__(self, name, dtype, shape):
        self._name, self._dtype, self._shape = name, dtype, shape
        self._is_input = self._is_output = self._is_shape = False
        self._is_execution = True
        self._dim_names = ()

    name = property(lambda self: self._name)
    is_network_input = property(lambda self: self._is_input)
    is_network_output = property(lambda self: self._is_output)
    is_shape_tensor = property(lambda self: self._is_shape)
    is_execution_tensor = property(lambda self: self._is_execution)
    allowed_formats = setting("allowed_formats", 1)

    @property
    def dtype(self):
        return getattr(self._standin.trt.DataType, self._dtype)

    @dtype.setter
    def dtype(self, dtype):
        self._dtype = member_name(dtype, "DataType")

    @property
    def shape(self):
        return Dims(self._shape)

    @shape.setter
    def shape(self, shape):
        if self._is_input:
            self._shape = shape_argument(shape)


class ILayer:
    def __init__(self, name, operator, inputs, outputs, node_index=None):
        self._name, self._operator, self._node_index = name, operator, node_index
        self._inputs, self._outputs = inputs, outputs
        self._precision, self._output_types = None, {}

    name = setting("name")
    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))
    precision_is_set = property(lambda self: self._precision is not None)

    @property
    def type(self):
        kinds = {"Conv": "CONVOLUTION", "Constant": "CONSTANT", "Shape": "SHAPE"}
        kinds.update(Identity="IDENTITY", Cast="IDENTITY", Reshape="SHUFFLE", Transpose="SHUFFLE")
        return getattr(self._standin.trt.LayerType, kinds.get(self._operator, "ELEMENTWISE"))

    @property
    def precision(self):
        return getattr(self._standin.trt.DataType, self._precision or "FLOAT")

    @precision.setter
    def precision(self, dtype):
        self._precision = member_name(dtype, "DataType")

    def get_input(self, index):
        return self._inputs[index] if index < len(self._inputs) else None

    def get_output(self, index):
        return self._outputs[index] if index < len(self._outputs) else None

    def get_output_type(self, index):
        return self._outputs[index].dtype

    def set_output_type(self, index, dtype):
        self._output_types[self._outputs[index].name] = member_name(dtype, "DataType")


class INetworkDefinition:
    def __init__(self, flags, explicit_batch, strongly_typed):
        self._flags = flags
        self._explicit_batch, self._strongly_typed = explicit_batch, strongly_typed
        self._inputs, self._outputs, self._layers = [], [], []
        self._model, self._types, self._plugins = None, {}, []

    name = setting("name", "Unnamed Network 0")
    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))
    num_layers = property(lambda self: len(self._layers))
    flags = only(TEN_ON)(property(lambda self: self._flags))
    has_implicit_batch_dimension = only("7.1-")(property(lambda self: not self._explicit_batch))

    def get_input(self, index):
        return self._inputs[index] if index < len(self._inputs) else None

    def get_output(self, index):
        return self._outputs[index] if index < len(self._outputs) else None

    def get_layer(self, index):
        return self._layers[index] if index < len(self._layers) else None

    def __len__(self):
        return len(self._layers)

    def __getitem__(self, index):
        return self._layers[index]

    def mark_output(self, tensor):
        if not tensor._is_output:
            tensor._is_output = True
            self._outputs.append(tensor)

    def unmark_output(self, tensor):
        tensor._is_output = False
        self._outputs.remove(tensor)
