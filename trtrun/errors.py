"""The exceptions that trtrun raises."""


class Error(Exception):
    """Base class of every trtrun error."""


class ShapeError(Error, ValueError):
    """A shape, or a range of shapes, that the model or its profiles cannot take."""


class InputError(Error, ValueError):
    """A wrong input name, type or value, or a wrong option."""


class ModelError(Error):
    """A model file that is missing, damaged or cannot be run."""


class PlanError(Error):
    """A TensorRT plan that cannot be loaded or used on this machine."""


class BuildError(Error):
    """TensorRT could not turn the model into a plan."""


class DeviceError(Error):
    """The GPU, its driver or TensorRT is missing, or failed."""


class ClosedError(Error):
    """An Engine, or a handle from one, that was used after `close()`."""


class OutOfMemoryError(DeviceError):
    """The GPU has too little free memory. Evicting an execution context may make room."""


class OverLimitError(OutOfMemoryError):
    """A call needs more than the Engine's own limits allow, even after evicting contexts."""
