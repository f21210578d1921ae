"""Strict stand-ins for TensorRT and CUDA. See `install`, and docs/testing.md."""

from tests.standins.standin import StandIn, current, install
from tests.standins.status import Violation

__all__ = ["StandIn", "Violation", "current", "install"]
