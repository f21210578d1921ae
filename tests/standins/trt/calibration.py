"""The INT8 calibrator's protocol. The scales are measured, but the network is not quantized."""

import re
import struct

import numpy as np

from tests.standins.status import Refused
from tests.standins.trt.values import DTYPE_NAMES, volume

NO_SCALES = (
    "4: [standardEngineBuilder.cpp] Error Code 4: Internal Error (Calibration failure occurred "
    "with no scaling factors detected. This could be due to no int8 calibrator or insufficient "
    "custom scales for network layers.)"
)


def calibrate(standin, network, config):
    """Returns the number of batches that the calibrator gave."""
    calibrator = config._calibrator
    if calibrator is None:
        raise Refused(NO_SCALES)

    def call(method, *args):
        try:
            return getattr(calibrator, method)(*args)
        except BaseException as error:  # it would leave a noexcept C++ function
            standin.violate(f"the calibrator's {method} raised {error!r}, which aborts the process")

    call("get_batch_size")
    cache = call("read_calibration_cache")
    if cache is not None and bytes(memoryview(cache)):
        if not re.match(rb"TRT-\d+-\w+\r?\n.+: [0-9a-f]+", bytes(memoryview(cache))):
            raise Refused(NO_SCALES)
        return 0
    shapes = _batch_shapes(network, config._calibration_profile)
    tensors = network._inputs[::-1]
    peaks, batches = dict.fromkeys(shapes, 0.0), 0
    while True:
        addresses = call("get_batch", [tensor.name for tensor in tensors])
        if not addresses:
            break
        if len(addresses) < len(tensors):
            standin.violate("get_batch returned too few addresses, so TensorRT reads past them")
        for tensor, address in zip(tensors, addresses):
            dtype = np.dtype(DTYPE_NAMES[tensor._dtype])
            nbytes = volume(shapes[tensor.name]) * dtype.itemsize
            data = standin.gpu.view(int(address), nbytes).view(dtype).astype(np.float32)
            if np.isnan(data).any():
                raise Refused(f"Calibration data for {tensor.name} holds NaN.")
            peaks[tensor.name] = max(peaks[tensor.name], float(np.abs(data).max()))
        batches += 1
    if not batches:
        raise Refused(NO_SCALES)
    major, minor, patch = standin.release.numbers[:3]
    number = (
        major * 1000 + minor * 100 + patch if major < 10 else major * 10000 + minor * 100 + patch
    )
    lines = [f"TRT-{number}-{calibrator._algorithm}"]
    lines += [f"{name}: {struct.pack('>f', peak / 127).hex()}" for name, peak in peaks.items()]
    text = bytearray("\n".join([*lines, ""]).encode())
    call("write_calibration_cache", memoryview(text))
    text[:] = bytes(len(text))  # the view is valid only during the call
    return batches


def _batch_shapes(network, profile):
    shapes = {}
    for tensor in network._inputs:
        corners = profile._shapes.get(tensor.name) if profile is not None else None
        if corners is None and -1 in tensor._shape:
            raise Refused(f"Calibration profile is not defined for dynamic input {tensor.name}.")
        shapes[tensor.name] = corners[1] if corners else tensor._shape
    return shapes
