"""Limits far above real use, so that a mistyped size is refused before it costs memory."""

from typing import Any, Sequence

from trtrun.errors import ShapeError
from trtrun.profiles import Profile, TensorInfo, format_shape, volume
from trtrun.support import board
from trtrun.support.checks import check_count
from trtrun.support.units import MIB, format_bytes

MAX_PROFILES = 1024
MAX_ELEMENTS = 2**31 - 1  # in one tensor, which is TensorRT's own limit; also the largest value
MAX_DIMS = 64  # of a shape, or values of a shape tensor
MAX_SPEC_LENGTH = 65536
MAX_FILE_BYTES = 16 * MIB
_MAX_STREAMS = 32


def check_profile_count(count: int) -> None:
    if count > MAX_PROFILES:
        raise ShapeError(
            f"{count} profiles were asked for, but the limit is {MAX_PROFILES}. Declare only the "
            "most common shapes, and give a range for the rest."
        )


def check_profile_size(profile: Profile) -> None:
    for name, corners in (*profile.shapes.items(), *profile.values.items()):
        if len(corners.max) > MAX_DIMS:
            raise ShapeError(
                f"input '{name}' is given {len(corners.max)} numbers, but the limit is {MAX_DIMS}."
            )
        if any(abs(number) > MAX_ELEMENTS for number in corners.min + corners.max):
            raise ShapeError(
                f"input '{name}' is given a number above the limit of {MAX_ELEMENTS}, which could "
                "never fit in memory. Give the largest size that it will really have."
            )
    for name, corners in profile.shapes.items():
        if volume(corners.max) > MAX_ELEMENTS:
            raise ShapeError(
                f"input '{name}' at {format_shape(corners.max)} has more elements than fit in "
                f"memory: the limit for one tensor is {MAX_ELEMENTS}. Give the largest size that "
                "it will really have."
            )


def input_bytes(inputs: Sequence[TensorInfo], profile: Profile, corner: str) -> int:
    return sum(
        volume(getattr(profile.shapes[name], corner)) * dtype.itemsize for name, dtype, _ in inputs
    )


def check_memory(inputs: Sequence[TensorInfo], profiles: Sequence[Profile]) -> None:
    """Refuse a profile whose inputs at opt exceed the machine's memory.

    A build runs the network at opt. A larger max costs nothing until a call comes near it.
    """
    memory = board.total_memory()
    for profile in profiles:
        size = input_bytes(inputs, profile, "opt")
        if size > memory:
            raise ShapeError(
                f"the inputs of the profile {profile} take {format_bytes(size)} at its opt shape, "
                f"but this machine has {format_bytes(memory)} of memory. Give the sizes that they "
                "will really have."
            )


def check_streams(streams: Any) -> int:
    """Check `streams` for `Engine` or `build`. Up to TensorRT 8.6 it multiplies the profiles."""
    return check_count(streams, "streams", 1, _MAX_STREAMS)
