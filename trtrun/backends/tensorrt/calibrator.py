"""Feeding samples, or a calibration cache, to TensorRT's int8 calibration."""

import contextlib
from typing import Any, Callable, Dict, Iterator, List, Optional

import numpy as np

from trtrun import cuda
from trtrun.backends.tensorrt.job import Job
from trtrun.backends.tensorrt.library import Library
from trtrun.backends.tensorrt.networks import inputs_of, is_dynamic, make_profile
from trtrun.errors import BuildError
from trtrun.profiles import volume

NextSample = Callable[[], Optional[Dict[str, np.ndarray]]]


@contextlib.contextmanager
def calibrating(
    library: Library, builder: Any, network: Any, config: Any, job: Job, next_sample: NextSample
) -> Iterator[None]:
    assert job.calibration
    table, profile = job.calibration
    tensors = inputs_of(network)
    if any(map(is_dynamic, tensors)):
        library.take_errors()
        if not config.set_calibration_profile(make_profile(builder, network, profile)):
            raise BuildError(f"TensorRT cannot calibrate at {profile}: {library.take_errors()}")
    types = {tensor.name: library.numpy_dtype(tensor.dtype, tensor.name) for tensor in tensors}
    failures: List[Exception] = []
    device = cuda.open_gpu()
    with device.active(), contextlib.ExitStack() as stack:
        stream = stack.enter_context(contextlib.closing(device.create_stream()))
        addresses = {}
        for name, dtype in types.items():
            memory = device.allocate(volume(profile.shapes[name].opt) * dtype.itemsize)
            stack.callback(memory.release)
            addresses[name] = memory.address

        def get_batch(_: Any, names: List[str]) -> Optional[List[int]]:
            try:
                sample = next_sample()
                if sample is None:
                    return None
                arrays = [np.ascontiguousarray(sample[name], types[name]) for name in names]
                with device.active():
                    for name, array in zip(names, arrays):
                        stream.upload(addresses[name], array)
                    stream.synchronize()
                return [addresses[name] for name in names]
            except Exception as error:  # TensorRT 8 would abort, and 10 go on with what it has
                failures.append(error)
                return None

        # TensorRT ignores a cache that another algorithm wrote.
        is_min_max = table is not None and b"MinMax" in table.partition(b"\n")[0]
        trt = library.trt
        base = trt.IInt8MinMaxCalibrator if is_min_max else trt.IInt8EntropyCalibrator2
        methods = {
            "get_batch": get_batch,
            "get_batch_size": lambda _: 1,  # the batch is part of the shape
            "read_calibration_cache": lambda _: table,
            "write_calibration_cache": lambda _, written: None,
        }
        calibrator = type("Calibrator", (base,), methods)()
        config.int8_calibrator = calibrator
        try:
            yield
        finally:
            if failures:
                raise BuildError(f"the calibration failed: {failures[0]}")
