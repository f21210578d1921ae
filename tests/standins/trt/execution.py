"""An execution context's state and rules, behind both the binding API and the name API."""

import collections
import ctypes
import json
import sys

import numpy as np

from tests.standins.status import CudaError, Refused
from tests.standins.trt.loaded import check_destruction
from tests.standins.trt.values import DTYPE_NAMES, Dims, volume

IO_ALIGNMENT, SCRATCH_ALIGNMENT = 256, 512
CHECK_FAILED = (
    "3: [executionContext.cpp] Error Code 3: API Usage Error (Parameter check failed: {})"
)

# One enqueue. `scratch` is (address, bytes) or None; `stale()` is that of streams.Work.
Job = collections.namedtuple(
    "Job", "shapes values outputs addresses scratch stream owner stale starts_early"
)


def refusal(text):
    return Refused(CHECK_FAILED.format(text))


class Liveness:
    """What queued work and graphs know of a context, without keeping it alive."""

    label = "an execution context"

    def __init__(self):
        self.queued, self.freed = 0, False
        self.changes = 0  # of profile, shape or shape value
        self.addresses, self.scratch = {}, None

    def watch(self):
        then = self.changes, dict(self.addresses), self.scratch

        def stale():
            same = then == (self.changes, self.addresses, self.scratch)
            return None if same else "its context's profile, shapes, addresses or scratch changed"

        return stale


class Execution:
    def __init__(self, plan, owns_scratch, config):
        self.plan, self.standin, self.gpu = plan, plan.standin, plan.standin.gpu
        self.owns_scratch, self.config = owns_scratch, config
        self.gpu.require_context("create_execution_context", plan.cuda_context)
        self.gpu.streams.forbid_during_capture("create_execution_context")
        if self.standin.trip("create_context"):
            raise CudaError(2)
        self.runner = plan.program.create_runner(owns_scratch)
        self._reserved = self.standin.options["context_overhead"]
        self._reserved += plan.program.scratch_bytes() if owns_scratch else 0
        self.gpu.heap.reserve(self._reserved)
        self.standin.track("contexts", 1)
        self.state = Liveness()
        self.shapes, self.values, self.allocators, self.last_outputs = {}, {}, {}, {}
        self.stale_shapes, self._first_bounds = {}, {}
        self._enqueued_at, self._kernels = None, set()
        self.profile, self.profiler, self.emits_profile = 0, None, True
        with plan.lock:
            if plan.spec["exclusive_profiles"] and 0 in plan.taken:
                self.profile = -1
                plan.warn("Could not set default profile 0 for execution context.")
            plan.taken.add(0)

    def destroy(self):
        if self.state.queued and self.standin.installed and not self.gpu.forked:
            self.standin.record("an execution context was destroyed while its work is still queued")
        check_destruction(self.standin, self.plan.cuda_context, self.state.label)
        self.state.freed = True
        self.plan.taken.discard(self.profile)
        self.runner.close()
        self.gpu.heap.reserve(-self._reserved)
        self.standin.track("contexts", -1)

    def select_profile(self, profile, stream):
        """`stream` is None for the blocking form."""
        plan = self.plan
        self.gpu.require_context("a change of profile", plan.cuda_context)
        if not 0 <= profile < len(plan.profiles):
            raise refusal("profileIndex >= 0 && profileIndex < mEngine.getNbOptimizationProfiles()")
        if profile == self.profile:
            return
        if self.state.queued:
            self.standin.violate("a context changed profile while its work is still queued")
        self.gpu.streams.forbid_during_capture("a change of profile")
        with plan.lock:
            if plan.spec["exclusive_profiles"] and profile in plan.taken:
                raise Refused(
                    f"Profile {profile} has been chosen by another IExecutionContext. Use another "
                    "profileIndex or destroy the IExecutionContext that use this profile."
                )
            plan.taken.discard(self.profile)
            plan.taken.add(profile)
            self.profile = profile
        self.shapes, self.values = {}, {}
        self.state.changes += 1
        self.runner.select(profile, stream, self.state)

    def _ranges(self, part):
        if self.profile < 0:
            raise refusal("mOptimizationProfile >= 0")
        return self.plan.profiles[self.profile][part]

    def _set(self, part, name, numbers, is_checked=True):
        ranges = self._ranges(part)
        if name not in ranges:
            raise refusal(f"'{name}' is not an input that takes {part}")
        low, _, high = ranges[name]
        inside = all(a <= size <= b for a, size, b in zip(low, numbers, high))
        if len(numbers) != len(low) or (is_checked and not inside):
            raise refusal(
                f"{list(numbers)} for '{name}' does not satisfy profile {self.profile}. "
                f"Valid range: {low}..{high}"
            )
        table = getattr(self, part)
        self.state.changes += table.get(name, numbers) != numbers
        table[name] = numbers

    def set_shape(self, name, shape, by_name):
        if self.standin.trip("set_shape"):
            raise refusal("setInputShape")
        before = self.shapes.get(name, shape)
        self._set("shapes", name, shape)
        if not by_name:
            self.stale_shapes.pop(name, None)
        elif before != shape:
            self.stale_shapes[name] = before

    def set_values(self, name, values):
        count = volume(self.plan.shape(name))
        if len(values) < count:
            self.standin.violate(
                f"set_shape_input reads {count} values from a list of {len(values)}"
            )
        if self.standin.trip("set_shape"):
            raise refusal("setInputShapeBinding")
        self._set("values", name, tuple(values[:count]))

    def set_scratch(self, address, nbytes):
        if self.standin.trip("attach_scratch"):
            raise refusal("setDeviceMemory")
        if address % SCRATCH_ALIGNMENT:
            self.standin.violate(f"scratch memory at {address:#x} is misaligned")
        if address and nbytes:
            self.gpu.heap.find(address, nbytes, "a context's scratch")
        self.state.scratch = (address, nbytes) if address else None

    def input_shape(self, name, by_name):
        return self.shapes.get(name) or self.plan.shape(name, None if by_name else self.profile)

    def unspecified(self, by_name):
        """The inputs that still need a shape or values."""
        values = self._ranges("values")
        if by_name:
            for name in values:
                if self.state.addresses.get(name):
                    is_checked = not self.standin.release.has("8.5-8.6")
                    self._set("values", name, self._read_host(name), is_checked)
        return [
            name
            for name in self.plan.inputs
            if -1 in self.input_shape(name, by_name) or (name in values and name not in self.values)
        ]

    def _read_host(self, name):
        address = self.state.addresses[name]
        allocation = self.gpu.heap.holding(address)
        if allocation and (allocation.kind != "host" or allocation.freed):
            self.standin.violate(
                f"shape tensor '{name}' is read on the host, from {allocation.label}"
            )
        dtype = np.dtype(DTYPE_NAMES[self.plan.tensors[name]["dtype"]])
        data = ctypes.string_at(address, volume(self.plan.shape(name)) * dtype.itemsize)
        return tuple(np.frombuffer(data, dtype).tolist())

    def resolve(self, by_name):
        """(input shapes, output shapes), or `Refused`."""
        if self.unspecified(by_name):
            raise refusal("allInputDimensionsSpecified() && allInputShapesSpecified()")
        shapes = {name: self.input_shape(name, by_name) for name in self.plan.inputs}
        try:
            return shapes, self.runner.output_shapes(shapes, dict(self.values))
        except Refused as reason:
            raise Refused(
                f"7: [shapeMachine.cpp] Error Code 7: Internal Error ({reason})"
            ) from None

    def scratch_needed(self):
        if self._enqueued_at is not None and self.standin.release.is_rtx:
            self.standin.violate("update_device_memory_size_for_shapes on a context that has run")
        return self.plan.program.scratch_bytes(self.profile, self.resolve(by_name=True)[0])

    def enqueue(self, stream, bindings=None):
        self.gpu.require_context("an enqueue", self.plan.cuda_context)
        capture = self.gpu.streams.get(stream, "an enqueue").capture
        try:
            self._enqueue(stream, bindings, capture)
        except (Refused, CudaError):
            if capture:
                capture.invalid = True
            raise

    def _enqueue(self, stream, bindings, capture):
        plan, options = self.plan, self.standin.options
        by_name = bindings is None
        addresses = dict(self.state.addresses) if by_name else self._row(bindings)
        if options["io_format"] != "LINEAR" or options["implicit_batch"]:
            self.standin.violate("a plan with a packed format or an implicit batch was run plainly")
        if "REQUIRE_USER_ALLOCATION" in plan.spec["flags"] and plan.spec["dynamic"]:
            self.standin.violate("a dynamic plan built with REQUIRE_USER_ALLOCATION was run")
        if self.standin.trip("enqueue"):
            raise Refused("1: [runner.cpp::execute] Error Code 1: Cuda Runtime (launch failure)")
        shapes, outputs = self.resolve(by_name)
        if self.has_late_faults and by_name:
            shapes.update(self.stale_shapes)
        if capture and not (self.capturable and self._enqueued_at == self.state.changes):
            raise Refused("Cuda Runtime (operation not permitted when stream is capturing)")
        scratch = self._scratch(shapes)
        for name, tensor in plan.tensors.items():
            on_host = tensor["shape_tensor"] and (by_name or not tensor["execution"])
            if on_host:
                addresses.pop(name, None)
            elif not addresses.get(name) and not (by_name and name in self.allocators):
                raise refusal(f"the address of '{name}' is null")
            elif addresses.get(name, 0) % IO_ALIGNMENT:
                self.standin.violate(f"the address of '{name}' is misaligned")
        job = Job(
            shapes, dict(self.values), outputs, addresses, scratch, stream, self.state,
            self.state.watch(), self._starts_kernels_early,
        )  # fmt: skip
        if any(-1 in shape for shape in outputs.values()):
            if not by_name:
                return  # it reports success, and its caller takes such outputs for empty
            job = job._replace(outputs=self.runner.measure_outputs(job))
        for name in self.allocators if by_name else ():
            addresses[name] = self._allocate_output(name, job)
        self.last_outputs = job.outputs
        self._compile(shapes)
        self.runner.enqueue(job)
        self._enqueued_at = self.state.changes
        if self._reports:
            for position, name in enumerate(plan.spec["layers"], 1):
                self.profiler.report_layer_time(name, position / 100)  # made-up milliseconds

    @property
    def has_late_faults(self):
        """Whether 8.5's faults with data-dependent outputs apply. 8.6 is taken to have them too."""
        is_late = any(tensor["late"] for tensor in self.plan.tensors.values())
        return is_late and self.standin.release.has("8.5-8.6")

    def max_output_bytes(self, name):
        if not (self.has_late_faults and self._first_bounds):
            inputs, outputs = self.resolve(by_name=True)
            most = max(map(volume, inputs.values()))
            self._first_bounds = {
                each: self._nbytes(each, [most if size < 0 else size for size in shape])
                for each, shape in outputs.items()
            }
        return self._first_bounds.get(name, -1)

    def _nbytes(self, name, shape):
        return volume(shape) * np.dtype(DTYPE_NAMES[self.plan.tensors[name]["dtype"]]).itemsize

    @property
    def _reports(self):
        return self.profiler and self.emits_profile

    @property
    def _starts_kernels_early(self):
        standin = self.standin
        return standin.release.is_rtx and standin.options["sm"][0] >= 9 and not self.profiler

    @property
    def capturable(self):
        spec = self.plan.spec
        fit = spec["capturable"] and spec["dla_core"] is None
        is_profiled = self._reports and self.standin.release.key != "8.5"
        return fit and not is_profiled and not self.standin.options["uncapturable"]

    def _row(self, bindings):
        plan = self.plan
        if len(bindings) < plan.binding_count:
            self.standin.violate(
                f"{plan.binding_count} bindings are read from a list of {len(bindings)}"
            )
        return dict(zip(plan.names, bindings[max(self.profile, 0) * len(plan.names) :]))

    def _scratch(self, shapes):
        needed = self.plan.program.scratch_bytes(self.profile, shapes)
        if self.owns_scratch or not needed:
            return None
        if self.state.scratch is None:
            raise refusal("mDeviceMemory != nullptr")
        if self.state.scratch[1] < needed:
            raise refusal(f"the device memory holds {self.state.scratch[1]} bytes, not {needed}")
        return self.state.scratch

    def _allocate_output(self, name, job):
        allocator, shape = self.allocators[name], job.outputs[name]
        nbytes = self._nbytes(name, shape)
        if self.has_late_faults:
            bound, last = self.max_output_bytes(name), self.last_outputs.get(name)
            nbytes = bound if last is None else self._nbytes(name, last)
        arguments = name, job.addresses.get(name, 0), max(nbytes, 1), SCRATCH_ALIGNMENT
        try:
            if hasattr(allocator, "reallocate_output_async") and self.standin.release.has(
                "10.3- rtx"
            ):
                address = allocator.reallocate_output_async(*arguments, job.stream)
            else:
                address = allocator.reallocate_output(*arguments)
            if address:
                allocator.notify_shape(name, Dims(shape))
        except (Exception, KeyboardInterrupt) as error:
            print(f"[ERROR] Exception caught in reallocateOutput(): {error!r}", file=sys.stderr)
            address = 0
        if not address:
            raise Refused(f"Error Code 2: OutOfMemory (the allocator of '{name}' returned null)")
        if int(address) % SCRATCH_ALIGNMENT:
            self.standin.violate(f"the allocator of '{name}' returned a misaligned address")
        return int(address)

    def _compile(self, shapes):
        """TensorRT-RTX makes kernels for each shape: at once if EAGER, else unseen or never."""
        if not self.standin.release.is_rtx or self.config is None:
            return
        strategy = self.config._specialization.name
        kernels = self.config._cache._kernels if self.config._cache else self._kernels
        kernel = [self.plan.spec["digest"], self.profile, shapes]
        key = json.dumps(kernel, sort_keys=True)
        if strategy == "EAGER" and key not in kernels:
            self.standin.log("compilations", kernel)
        if strategy != "NONE":
            kernels.add(key)
