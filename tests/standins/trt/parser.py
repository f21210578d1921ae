"""The ONNX parser's interface."""

from tests.standins.releases import TEN_ON, has_operator, only
from tests.standins.trt.values import BareLogger, ILogger

PARSED_BUT_DENIED = {"NonMaxSuppression", "NonZero", "RoiAlign"}  # by supports_operator
CLAIMED_PLUGINS = {"EfficientNMS_TRT", "PyramidROIAlign_TRT", "MultilevelCropAndResize_TRT"}


class ParserError:
    def __init__(self, failure):
        self._code, self._text, self._function, self._node, self._name, self._operator = (
            failure.args
        )

    def code(self):
        return getattr(self._standin.trt.ErrorCode, self._code)

    def desc(self):
        return self._text

    def file(self):
        return "ModelImporter.cpp"

    def func(self):
        return self._function

    def line(self):
        return 0

    def node(self):
        return self._node

    @only(TEN_ON)
    def node_name(self):
        return self._name

    @only(TEN_ON)
    def node_operator(self):
        return self._operator

    def __str__(self):
        node = str(self._node)
        if self._release.has(TEN_ON):
            node += f" with name: {self._name} and operator: {self._operator}"
        return f"In node {node} ({self._function}): {self._code}: {self._text}"


class OnnxParser:
    def __init__(self, network, logger):
        self._network, self._logger, self._errors = network, BareLogger._check(logger), []

    num_errors = property(lambda self: len(self._errors))

    def parse(self, model, path=None):
        from tests.standins.trt import importer

        if path is not None and not isinstance(path, str):
            raise TypeError(f"parse(): incompatible function arguments: path={path!r}")
        try:
            importer.fill_network(self._network, bytes(memoryview(model)), path, self._logger)
        except importer.ParseFailure as failure:
            self._errors.append(self._standin.trt.ParserError(failure))
            self._logger.log(ILogger.ERROR, f"ModelImporter.cpp: ERROR: {self._errors[-1]}")
            return False
        return True

    def parse_from_file(self, model):
        if not isinstance(model, str):
            raise TypeError(f"parse_from_file(): incompatible function arguments: {model!r}")
        try:
            with open(model, "rb") as file:
                return self.parse(file.read(), model)
        except OSError:
            self._logger.log(ILogger.ERROR, f"Failed to parse ONNX model from file: {model}")
            return False

    def get_error(self, index):
        if not 0 <= index < len(self._errors):
            self._standin.violate(f"get_error({index}) reads past the parser's errors")
        return self._errors[index]

    def clear_errors(self):
        self._errors = []

    def supports_operator(self, op_name):
        if self._release.has("-8.5") and op_name in PARSED_BUT_DENIED | CLAIMED_PLUGINS:
            return op_name in CLAIMED_PLUGINS
        return has_operator(self._release, op_name)
