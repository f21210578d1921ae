"""Device and pinned memory: host memory at real addresses, poisoned when new and when freed."""

import bisect
import collections
import ctypes

import numpy as np

from tests.standins.status import CudaError

POISON = 0xFF  # NaN as a float, -1 as an integer
ALIGNMENT = 512
POISONED_BYTES = 32 << 20  # the rest of a huge block stays untouched, and so costs no RAM
QUARANTINE_BYTES = 64 << 20  # freed addresses are not reused at once, so that stale ones show


class Allocation:
    def __init__(self, nbytes, kind, context):
        block = np.empty(nbytes + 2 * ALIGNMENT, np.uint8)
        start = -block.ctypes.data % ALIGNMENT
        self.bytes = block[start : start + nbytes]
        self.address = block.ctypes.data + start
        self.nbytes, self.kind, self.context = nbytes, kind, context
        self.label = f"a {kind} buffer of {nbytes} bytes"
        self.queued = 0
        self.freed = False
        self.poison()

    def poison(self):
        self.bytes[:POISONED_BYTES] = POISON

    def view(self, address, nbytes):
        return self.bytes[address - self.address :][:nbytes]


class Heap:
    """Kinds: "device", "host" (pinned) and "foreign" (another library's, so not counted)."""

    def __init__(self, gpu):
        self._gpu, self._standin = gpu, gpu.standin
        self._starts, self._allocations = [], {}
        self._quarantine = collections.deque()
        self._bytes, self._counts = collections.Counter(), collections.Counter()

    @property
    def device_bytes(self):
        return self._bytes["device"] + self._bytes["tensorrt"]

    @property
    def free_bytes(self):
        options = self._standin.options
        pinned = self._bytes["host"] if options["integrated"] else 0
        return options["total_memory"] - self.device_bytes - pinned

    def reserve(self, nbytes):
        """Take, or with a negative count give back, memory that TensorRT holds for itself."""
        with self._gpu.lock:
            if nbytes > max(self.free_bytes, 0):
                raise CudaError(2)
            self._bytes["tensorrt"] += nbytes

    def allocate(self, nbytes, kind):
        self._gpu.require_context("an allocation")
        self._gpu.streams.forbid_during_capture("an allocation")
        self._gpu.trip("allocate" if kind == "device" else "allocate_host", 2)
        if nbytes <= 0:
            raise CudaError(1)
        options = self._standin.options
        with self._gpu.lock:
            shared = kind == "device" or options["integrated"]
            if nbytes > (self.free_bytes if shared else options["total_memory"]):
                raise CudaError(2)
            return self.add(Allocation(nbytes, kind, self._gpu.current))

    def add(self, allocation):
        with self._gpu.lock:
            self._allocations[allocation.address] = allocation
            bisect.insort(self._starts, allocation.address)
            self._bytes[allocation.kind] += allocation.nbytes
            self._counts[allocation.kind] += 1
        return allocation

    def free(self, address, kind):
        allocation = self._allocations.get(address)
        if allocation is None or allocation.freed or allocation.kind != kind:
            self._standin.violate(f"free of {address:#x}, which is no live {kind} allocation")
        self._gpu.require_context("a free", allocation.context)
        self.discard(allocation)

    def discard(self, allocation):
        if allocation.kind != "foreign":
            self._gpu.streams.forbid_during_capture("a free")
        if allocation.queued:
            self._standin.violate(f"{allocation.label} was freed while queued work still uses it")
        allocation.poison()
        with self._gpu.lock:
            allocation.freed = True
            self._bytes[allocation.kind] -= allocation.nbytes
            self._counts[allocation.kind] -= 1
            self._quarantine.append(allocation)
            self._bytes["quarantine"] += allocation.nbytes
            while self._bytes["quarantine"] > QUARANTINE_BYTES or len(self._quarantine) > 256:
                oldest = self._quarantine.popleft()
                self._bytes["quarantine"] -= oldest.nbytes
                self._starts.remove(oldest.address)
                del self._allocations[oldest.address]

    def holding(self, address):
        with self._gpu.lock:
            index = bisect.bisect_right(self._starts, address)
            allocation = self._allocations[self._starts[index - 1]] if index else None
        return (
            allocation if allocation and address <= allocation.address + allocation.nbytes else None
        )

    def find(self, address, nbytes, user):
        """The live allocation that holds all of a range."""
        allocation = self.holding(address)
        if allocation is None:
            self._standin.violate(f"{user} uses {address:#x}, which is not allocated")
        if allocation.freed:
            self._standin.violate(f"{user} uses {allocation.label} that was freed")
        if address + nbytes > allocation.address + allocation.nbytes:
            self._standin.violate(
                f"{user} needs {nbytes} bytes, past the end of {allocation.label}"
            )
        if self._gpu.current not in (None, allocation.context):
            self._standin.violate(f"{user} uses memory of another CUDA context")
        return allocation

    @staticmethod
    def raw(address, nbytes):
        """Pageable host memory, about which the driver knows nothing."""
        return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)

    def live(self):
        return {
            "device_allocations": self._counts["device"],
            "host_allocations": self._counts["host"],
        }
