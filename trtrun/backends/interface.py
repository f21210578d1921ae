"""What a back end gives the engine: a loaded plan, and execution contexts on it."""

from abc import ABC, abstractmethod
from typing import Dict, FrozenSet, List, Mapping, Optional, Tuple

import numpy as np

from trtrun.cuda.device import Device, Memory, Stream
from trtrun.cuda.libcuda import Graph
from trtrun.profiles import Profile, Shape, TensorInfo


class GraphCheck(ABC):
    """Gives `ExecutionContext.capture` the outputs, so that it can prove its graph."""

    @abstractmethod
    def read(self) -> List[np.ndarray]:
        """Wait for the run that is queued, and return copies of its outputs."""

    @abstractmethod
    def replay(self, graph: Graph) -> List[np.ndarray]:
        """Overwrite the outputs with NaN, launch `graph`, and read them."""

    @abstractmethod
    def agree(self, replayed: List[np.ndarray], expected: List[np.ndarray]) -> bool: ...


class ExecutionContext(ABC):
    """Runs a plan on one profile. Order: scratch, shapes, addresses, enqueue.

    It serves one thread at a time, with the device active.
    """

    needs_scratch = False

    def attach_scratch(self, scratch: Memory) -> bool:
        """Give a context that `needs_scratch` its working memory, or move it to another block.

        After False, make the context anew: from then on the plan's contexts bring their own.
        """
        raise NotImplementedError

    @abstractmethod
    def set_shapes(
        self, shapes: Mapping[str, Shape], values: Mapping[str, Shape]
    ) -> Dict[str, Shape]:
        """Take every input's shape, and the shape tensors' values, all inside the profile.

        Returns the output shapes, with -1 where only the data decides: those are late outputs.
        Raises `ShapeError` where the network cannot run these shapes.
        """

    @abstractmethod
    def set_addresses(self, addresses: Mapping[str, int]) -> None:
        """Take the device address of every tensor but the late outputs."""

    @abstractmethod
    def enqueue(self, stream: Stream) -> None:
        """Queue one run of the network, without a graph."""

    def capture(self, stream: Stream, check: GraphCheck) -> Tuple[Optional[Graph], str]:
        """Return a CUDA graph that has passed `check`, or None and the reason.

        Either way the network has run, as after `enqueue`. It needs a plan that `can_capture`.
        """
        raise NotImplementedError

    def late_output(self, name: str) -> Tuple[int, Shape]:
        """Return the address and the shape that the last run gave a late output."""
        raise NotImplementedError

    def held_bytes(self) -> int:
        """Return the memory that the context allocated for its late outputs."""
        return 0

    def layer_times(self, stream: Stream) -> List[Tuple[str, float]]:
        """Run once, timing each layer in milliseconds. The context stays slow afterwards."""
        return []

    @abstractmethod
    def close(self) -> None: ...


class Plan(ABC):
    """A model that is ready to run. Calls need `device` active."""

    backend: str  # its name in selection.py's table
    description: str  # the library, its version and the device
    device: Device
    inputs: Tuple[TensorInfo, ...]  # types as bound, which may be narrower than the model's
    outputs: Tuple[TensorInfo, ...]
    outputs_cover_profiles = True  # if not, their dims are those of the first profile
    shape_inputs: FrozenSet[str]
    profiles: Tuple[Profile, ...]  # each names every input; repeats are kept
    shares_profiles = True  # whether several live contexts can use one profile
    nbytes = 0  # its size as stored, which is about what each `reload` takes
    compiles_kernels = False  # whether a context's first run at a shape may take seconds
    can_capture = False  # whether its contexts can record a CUDA graph
    needs_warm_up = False  # whether making a context, and its first run, are worth doing early

    def scratch_bytes(self) -> int:
        """Return the size of a scratch block that serves every profile."""
        return 0

    def least_context_bytes(self, profile: int) -> int:
        """Return the least memory that a context holds, even if the driver shows no growth."""
        return 0

    @abstractmethod
    def create_context(
        self, profile: int, stream: Stream, share_scratch: bool, one_shape: bool
    ) -> ExecutionContext:
        """Create a context on a free profile. `one_shape` promises that it is never rebound.

        With `share_scratch` it `needs_scratch`, unless this TensorRT cannot attach any.
        """

    def reload(self) -> "Plan":
        """Load a plan that cannot share its profiles again. The copy has them all free."""
        raise NotImplementedError

    def kernel_cache(self) -> Optional[bytes]:
        """Return the kernels compiled so far, to hand to the next load of this plan."""
        return None

    def flush(self) -> None:  # noqa: B027
        """Store whatever would speed up the next load of this plan."""

    def trim(self) -> None:  # noqa: B027
        """Free whatever closed contexts have left for new ones to reuse."""

    @abstractmethod
    def close(self) -> None:
        """Free the plan. Its contexts are closed first."""
