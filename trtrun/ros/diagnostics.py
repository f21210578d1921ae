"""The ROS 2 node's health, as diagnostic_msgs: the Engine's figures, and each camera's."""

import time
from typing import Any, Mapping, Optional, Sequence, Tuple

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from trtrun.engine import Engine
from trtrun.profiles import format_shape

_SECONDS_OF_TROUBLE = 5  # without a frame is a fault, and for as long a skipped frame shows
_SHAPES_SHOWN = 5
_LOST_FRAMES = (
    "The topic has a publisher. Large frames need a larger DDS receive buffer or --reliable, "
    "which hears only a reliable publisher."
)


def engine_status(name: str, engine: Engine) -> Any:
    stats = engine.stats().as_dict()
    counts = {key: value for key, value in stats.items() if isinstance(value, int)}
    values = {**counts, "precision": engine.precision}
    for row in stats["shapes"][:_SHAPES_SHOWN]:
        shapes = ",".join(map(format_shape, row["shapes"].values()))
        for key in ("calls", "graph", "p50_ms", "p90_ms", "p99_ms"):
            values[f"{shapes} {key}"] = row[key]
    return _status(name, DiagnosticStatus.OK, "running", values, engine.description)


class CameraHealth:
    """Counts one topic's frames."""

    def __init__(self) -> None:
        self._frames = self._skipped = self._frames_before = 0
        self._last_frame = self._last_status = time.monotonic()
        self._last_skip = -float("inf")
        self._reason = ""

    def count(self, error: Optional[Exception] = None) -> None:
        """Note a frame, and the `error` for which it was skipped."""
        self._last_frame = time.monotonic()
        if error is None:
            self._frames += 1
        else:
            self._skipped += 1
            self._last_skip, self._reason = self._last_frame, str(error)

    def status(self, name: str, is_published: bool, contested: Sequence[str]) -> Any:
        """`contested` are this camera's result topics that have another publisher too."""
        now = time.monotonic()
        rate = (self._frames - self._frames_before) / (now - self._last_status)
        self._frames_before, self._last_status = self._frames, now
        values = {"frames": self._frames, "skipped": self._skipped, "frames_per_second": rate}
        return _status(name, *self._verdict(now, is_published, contested), values)

    def _verdict(
        self, now: float, is_published: bool, contested: Sequence[str]
    ) -> Tuple[bytes, str]:
        if now - self._last_skip < _SECONDS_OF_TROUBLE:
            return DiagnosticStatus.ERROR, f"Skipping frames. {self._reason}"
        if now - self._last_frame > _SECONDS_OF_TROUBLE:
            why = _LOST_FRAMES if is_published else "Nothing publishes this topic."
            return DiagnosticStatus.WARN, f"No frame has come for {_SECONDS_OF_TROUBLE} s. {why}"
        if contested:
            return DiagnosticStatus.WARN, f"Another node publishes {contested[0]} too: remap one."
        return DiagnosticStatus.OK, "running" if self._frames else "waiting for the first frame"


def _status(name: str, level: bytes, text: str, values: Mapping[str, Any], device: str = "") -> Any:
    pairs = [
        KeyValue(key=key, value=f"{value:.3f}" if isinstance(value, float) else str(value))
        for key, value in values.items()
        if value is not None
    ]
    return DiagnosticStatus(name=name, level=level, message=text, hardware_id=device, values=pairs)
