"""Running a plan once, with no pool, graph or pinned memory."""

import contextlib
from typing import Dict, Mapping

import numpy as np

from trtrun.backends.interface import Plan
from trtrun.profiles import volume


def run_once(plan: Plan, profile: int, feed: Mapping[str, np.ndarray]) -> Dict[str, np.ndarray]:
    """Run inputs on a new context of this profile, and return the outputs in the plan's types."""
    device = plan.device
    inputs = {name: np.asarray(feed[name], dtype, order="C") for name, dtype, _ in plan.inputs}
    values = {name: tuple(inputs[name].ravel().tolist()) for name in plan.shape_inputs}
    with device.active(), contextlib.ExitStack() as stack:
        stream = stack.enter_context(contextlib.closing(device.create_stream()))
        buffers = stack.enter_context(contextlib.ExitStack())
        context = plan.create_context(profile, stream, share_scratch=False, one_shape=False)
        stack.callback(context.close)
        stack.callback(stream.synchronize)  # queued work must not outlive its memory

        def allocate(nbytes: int) -> int:
            memory = device.allocate(nbytes)
            buffers.callback(memory.release)
            return memory.address

        shapes = context.set_shapes({name: x.shape for name, x in inputs.items()}, values)
        addresses = {name: allocate(array.nbytes) for name, array in inputs.items()}
        for name, dtype, _ in plan.outputs:
            if -1 not in shapes[name]:
                addresses[name] = allocate(volume(shapes[name]) * dtype.itemsize)
        context.set_addresses(addresses)
        for name, array in inputs.items():
            if array.size:
                stream.upload(addresses[name], array.reshape(-1))
        context.enqueue(stream)
        stream.synchronize()
        outputs = {}
        for name, dtype, _ in plan.outputs:
            is_late = name not in addresses
            address, shape = (
                context.late_output(name) if is_late else (addresses[name], shapes[name])
            )
            outputs[name] = np.empty(shape, dtype)
            if outputs[name].size:
                stream.download(outputs[name].reshape(-1), address)
        return outputs
