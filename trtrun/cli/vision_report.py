"""What segnet, detectnet and imagenet print for a frame: text, or one line of JSON."""

import argparse
import json
from typing import Any, Dict, List, NamedTuple, Sequence

from trtrun.cli.output import as_typed, format_table
from trtrun.support.terminal import printable
from trtrun.vision import Detection, DetectNet, Prediction, Segmentation, SegNet
from trtrun.vision.segmentation.result import count_pixels


class _Report(NamedTuple):
    summary: str
    rows: List[List[str]]
    fields: Dict[str, Any]


def format_result(frame: int, source: str, net: Any, result: Any, args: argparse.Namespace) -> str:
    if isinstance(net, SegNet):
        report = _segmentation(result, net.labels, args.stats)
    else:
        report = _detections(result) if isinstance(net, DetectNet) else _predictions(result)
    name = as_typed(source)
    if args.json:
        timings = {"milliseconds": net.timings} if args.profile else {}
        return json.dumps({"frame": frame, "source": name, **report.fields, **timings})
    lines = [f"frame {frame} ({name}): {report.summary}", *format_table(report.rows)]
    if args.profile:
        lines.append("  " + ", ".join(f"{stage} {ms:.2f} ms" for stage, ms in net.timings.items()))
    return "\n".join(map(printable, lines))


def _detections(found: Sequence[Detection]) -> _Report:
    rows = [
        [d.label, f"{d.score:.1%}", "({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*d[3:])]
        for d in found
    ]
    summary = f"{len(found)} object{'' if len(found) == 1 else 's'}"
    return _Report(summary, rows, {"detections": [d._asdict() for d in found]})


def _predictions(best: Sequence[Prediction]) -> _Report:
    summary = "; ".join(f"{p.label} {p.score:.1%}" for p in best) or "nothing above --threshold"
    return _Report(summary, [], {"predictions": [p._asdict() for p in best]})


def _segmentation(result: Segmentation, labels: Sequence[str], with_counts: bool) -> _Report:
    shares = result.shares
    summary = "; ".join(f"{label} {share:.1%}" for label, share in shares.items())
    if not with_counts:
        return _Report(summary, [], {"shares": shares})
    counts = count_pixels(result.classes, len(labels))
    rows = [[str(i), label, str(count)] for i, (label, count) in enumerate(zip(labels, counts))]
    return _Report(
        summary, [["id", "class", "pixels"], *rows], {"shares": shares, "pixels": counts}
    )
