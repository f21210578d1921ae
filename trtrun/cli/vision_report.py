"""What a vision command prints for a frame: text, or one line of JSON."""

import argparse
import json
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, TextIO

import numpy as np

from trtrun.errors import InputError
from trtrun.support.tables import format_table
from trtrun.support.terminal import as_typed, printable
from trtrun.vision import Depth, DepthNet, Detection, DetectNet, Prediction, Segmentation, SegNet
from trtrun.vision.detection.result import mask_region
from trtrun.vision.segmentation.result import count_pixels


class _Content(NamedTuple):
    summary: str
    rows: List[List[str]]
    fields: Dict[str, Any]


class Report:
    """Prints each frame's result to `stream`, as --json, --stats and --profile in `args` ask."""

    def __init__(self, args: argparse.Namespace, stream: TextIO) -> None:
        self._args = args
        self._stream = stream
        self._frames = 0

    def print(self, frame_name: str, net: Any, result: Any, time: Optional[float] = None) -> None:
        """Print the `result` that `net` gave for the frame with this name and time."""
        if getattr(self._args, "tracking", False) and any(d.track_id is None for d in result):
            raise InputError("--tracking is given, but this program has no Tracker in its loop.")
        text = _format(self._frames, frame_name, time, net, result, self._args)
        print(text, file=self._stream, flush=True)
        self._frames += 1

    def title(self, net: Any) -> str:
        """Return a window title with `net`'s frame rate on its last frame."""
        return f"{type(net).__name__} | {1000 / sum(net.timings.values()):.0f} FPS"


def _format(
    frame: int, source: str, time: Optional[float], net: Any, result: Any, args: argparse.Namespace
) -> str:
    if isinstance(net, SegNet):
        content = _segmentation(result, net.labels, args.stats)
    elif isinstance(net, DepthNet):
        content = _depth(result)
    else:
        content = _detections(result) if isinstance(net, DetectNet) else _predictions(result)
    name = as_typed(source)
    if args.json:
        timings = {"milliseconds": net.timings} if args.profile else {}
        when = {} if time is None else {"time": round(time, 6)}
        return json.dumps({"frame": frame, "source": name, **when, **content.fields, **timings})
    lines = [f"frame {frame} ({name}): {content.summary}", *format_table(content.rows)]
    if args.profile:
        lines.append("  " + ", ".join(f"{stage} {ms:.2f} ms" for stage, ms in net.timings.items()))
    return "\n".join(map(printable, lines))


def _detections(found: Sequence[Detection]) -> _Content:
    rows = [
        [
            d.label if d.track_id is None else f"#{d.track_id} {d.label}",
            f"{d.score:.1%}",
            "({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*d[3:]),
        ]
        for d in found
    ]
    summary = f"{len(found)} object{'' if len(found) == 1 else 's'}"
    return _Content(summary, rows, {"detections": [_detection_fields(d) for d in found]})


def _detection_fields(found: Detection) -> Dict[str, Any]:
    """Its seven values, and the extras that it has. A mask is too large, so only its area goes."""
    fields, mask = dict(found._asdict()), mask_region(found)
    if found.track_id is not None:
        fields["track_id"] = found.track_id
    for name, points in ("keypoints", found.keypoints), ("corners", found.corners):
        if points is not None:
            fields[name] = np.round(np.asarray(points, float), 3).tolist()
    if mask:
        fields["mask_area"] = int(np.count_nonzero(mask[2]))
    return fields


def _predictions(best: Sequence[Prediction]) -> _Content:
    summary = "; ".join(f"{p.label} {p.score:.1%}" for p in best) or "nothing above --threshold"
    return _Content(summary, [], {"predictions": [p._asdict() for p in best]})


def _depth(depth: Depth) -> _Content:
    values = depth.values
    least, mean, largest = float(values.min()), float(values.mean()), float(values.max())
    summary = f"depth {least:.4g} to {largest:.4g}, mean {mean:.4g}"
    return _Content(summary, [], {"depth": {"min": least, "mean": mean, "max": largest}})


def _segmentation(result: Segmentation, labels: Sequence[str], with_counts: bool) -> _Content:
    shares = result.shares
    summary = "; ".join(f"{label} {share:.1%}" for label, share in shares.items())
    if not with_counts:
        return _Content(summary, [], {"shares": shares})
    counts = count_pixels(result.classes, len(labels))
    rows = [[str(i), label, str(count)] for i, (label, count) in enumerate(zip(labels, counts))]
    return _Content(
        summary, [["id", "class", "pixels"], *rows], {"shares": shares, "pixels": counts}
    )
