"""`NoCopy`: a handle that lends one context's buffers to the caller."""

from time import perf_counter
from types import MappingProxyType
from typing import Any, Dict, Mapping, Optional

from trtrun.cuda import libcuda
from trtrun.cuda.arrays import DeviceArray, lend_host_bytes
from trtrun.errors import ClosedError, InputError
from trtrun.runtime.buffers import Buffers
from trtrun.runtime.policy import Account
from trtrun.runtime.runtime import Runtime
from trtrun.runtime.signature import Key


class NoCopy:
    """Write into `inputs`, call `run()`, read `outputs`. The next `run()` overwrites them.

    The shape's context is this handle's alone until `close()`. One thread uses it at a time.
    """

    def __init__(self, engine: object, runtime: Runtime, key: Key, device: bool) -> None:
        self._engine = engine  # an Engine closes when it is no longer referred to
        self._runtime = runtime
        self._key = key
        self._on_device = device and runtime.model.plan.device.has_device_arrays
        self._lent: Optional[Account] = None
        self._inputs: Mapping[str, Any] = {}
        self._outputs: Mapping[str, Any] = {}
        self._pool = runtime.least_lent_pool()
        self._pool.lane.call(self._open)

    @property
    def inputs(self) -> Mapping[str, Any]:
        """The input buffers, by name."""
        if self._lent is None:
            raise _closed_error()
        return self._inputs

    @property
    def outputs(self) -> Mapping[str, Any]:
        """The output buffers, by name."""
        if self._lent is None:
            raise _closed_error()
        return self._outputs

    def run(self, stream: Optional[int] = None) -> Mapping[str, Any]:
        """Run the model, wait for it, and return `outputs`.

        Args:
            stream: With device arrays, the handle of the CUDA stream that wrote the inputs. The
                run waits for it. By default that is CUDA's default stream.
        """
        if stream is not None and type(stream) is not int:
            raise InputError(
                f"stream is {stream!r:.100}, but it takes a stream's handle, as an int: torch's "
                "stream.cuda_stream, CuPy's stream.ptr or pycuda's stream.handle."
            )
        self._runtime.check_process()
        self._pool.lane.call(self._run, stream, perf_counter())
        return self._outputs

    def close(self) -> None:
        """Give the context back. A view that is still held stays valid, and no call reuses it."""
        lent, self._lent = self._lent, None
        if lent:
            self._inputs = self._outputs = {}
            self._runtime.check_process()
            self._pool.lane.call(self._pool.take_back, self._key, lent)

    def __del__(self) -> None:
        # Views may outlive the handle, so its buffers must not serve other calls.
        if self._lent:
            self._lent.is_abandoned = True

    def __enter__(self) -> "NoCopy":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> None:
        lent = self._pool.lend(self._key)
        context = lent.context
        late = [name for name, info in context.outputs.items() if -1 in info.shape]
        if late:
            self._pool.take_back(self._key, lent)
            raise InputError(
                f"the shape of output '{late[0]}' depends on the data, so it has no buffer to "
                "lend. Use infer() for this model."
            )
        inputs = self._views(context.input_buffers)
        signature = self._runtime.model.signature
        for name in signature.shape_inputs:
            del inputs[name]  # their values are part of the shape that was asked for
        self._inputs = MappingProxyType(inputs)
        self._outputs = MappingProxyType(signature.show(self._views(context.output_buffers)))
        self._lent = lent

    def _views(self, buffers: Buffers) -> Dict[str, Any]:
        layout = buffers.layout
        if self._on_device:
            return {
                name: DeviceArray(buffers.on_device, offset, shape, dtype)
                for (name, dtype, shape), offset in zip(layout.tensors, layout.offsets)
            }
        return dict(zip(buffers.addresses, layout.views(lend_host_bytes(buffers.on_host))))

    def _run(self, producer: Optional[int], began: float) -> None:
        lent = self._lent
        if lent is None or lent.context.key is None:
            raise _closed_error()
        context, admitted = lent.context, perf_counter()
        if self._on_device:
            self._pool.lane.wait_for(producer or libcuda.LEGACY_STREAM)
            context.launch()
        else:
            context.upload()
            context.launch()
            context.download()
        context.stream.synchronize()
        self._pool.count_lent(self._key, lent, began, admitted)


def _closed_error() -> ClosedError:
    return ClosedError("this no_copy() handle, or its Engine, is closed.")
