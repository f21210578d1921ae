"""The ratios between the ways of a run."""

from typing import Dict, Iterator, List, NamedTuple, Optional

from trtrun.bench.peers.heat import TOLERANCE, Result

DISPATCH = ("faces", "deeplab", "fcn")


class Ratio(NamedTuple):
    text: str
    section: str
    value: Optional[float]  # None where a way failed or answered wrongly


_EACH = " ".join(DISPATCH)
_SUBMIT = "Four cameras through `submit`: throughput against one `infer` loop"
_MASKS = "20 instance masks from a 1920x1080 frame: speed against OpenCV, NumPy and Polygraphy"
_NV12 = "A 1920x1080 NV12 frame to its detections: CPU time against BGR from"
# The sections; the ways whose best time is divided by that of the next ways; and what it says.
# fmt: off
_RATIOS = (
    (_EACH, "polygraphy_range", "engine", "`infer`: speed against Polygraphy on a range profile"),
    (_EACH, "polygraphy_exact rtx_graphs", "engine",
     "`infer`: speed against the best expert set-up of a peer"),
    (_EACH, "hand_written", "engine", "`infer`: speed against the hand-written loop"),
    (_EACH, "rebound", "ready_plan",
     "A ready plan with one range: speed against one rebound context"),
    (_EACH, "earned", "range_graph",
     "A promoted shape: time against a hand-written graph on the range"),
    (_EACH, "miss", "rebound", "A miss: time against one rebound context"),
    (_EACH, "quick", "engine", "`quick`: time against exact profiles"),
    (_EACH, "no_copy_device", "floor", "`no_copy` on device arrays: time against the floor"),
    ("shapes", "shapes_40", "shapes_4", "40 declared shapes: time against 4"),
    ("startup", "cold", "warm", "A warm start: speed against a cold one"),
    ("cameras", "one_loop", "submit_1", f"{_SUBMIT}, one stream"),
    ("cameras", "one_loop", "submit_2 submit_4", f"{_SUBMIT}, best of 2 and 4 streams"),
    ("batching", "one_by_one", "batched", "Eight callers batched: throughput against one by one"),
    ("batching", "one_loop", "batched",
     "Eight callers batched: throughput against one `infer` loop"),
    ("tuning", "one_range", "tuned",
     "A skewed stream after `tune`: speed against one range profile"),
    ("crops", "opencv_polygraphy", "net",
     "1 to 8 crops a frame, classified: speed against OpenCV and Polygraphy on a range"),
    ("segnet detectnet", "opencv_polygraphy", "net",
     "A 1920x1080 frame to the result: speed against OpenCV, NumPy and Polygraphy"),
    ("masks", "opencv_polygraphy", "net", _MASKS),
    ("masks", "opencv_in_boxes", "net", f"{_MASKS}, resizing only the boxes"),
    ("nv12", "nv12", "bgr_videoconvert", f"{_NV12} GStreamer"),
    ("nv12", "nv12", "bgr_opencv", f"{_NV12} OpenCV"),
    ("stream", "in_turn", "stream", "Four sources through `stream`: speed against a plain loop"),
)
# fmt: on


def good_way(section: Result, key: str) -> Optional[Result]:
    """A way's figures, if it ran and its answers were right."""
    way = section.get("ways", {}).get(key, {})
    tolerance = section.get("tolerance", TOLERANCE)
    return way if "microseconds" in way and way["error"] <= tolerance else None


def ratios(sections: Dict[str, Result]) -> Iterator[Ratio]:
    """Those whose ways were entered in the run."""
    for names, tops, bottoms, text in _RATIOS:
        for name in names.split():
            entered = sections.get(name, {}).get("ways", {})
            sides = [[key for key in keys.split() if key in entered] for keys in (tops, bottoms)]
            if all(sides):
                top, bottom = (_best_time(sections[name], keys) for keys in sides)
                yield Ratio(text, name, top / bottom if top and bottom else None)
    for name in DISPATCH:
        way = good_way(sections.get(name, {}), "engine")
        if way:
            yield Ratio("`infer`: p99 against the median, worst shape", name, max(way["tails"]))
    way = good_way(sections.get("stream", {}), "stream")
    if way:
        lag = way["microseconds"] / max(sections["stream"]["parts"].values())
        yield Ratio("Four sources through `stream`: time against the slowest stage", "stream", lag)


def _best_time(section: Result, keys: List[str]) -> Optional[float]:
    ways = [good_way(section, key) for key in keys]
    return None if None in ways else min(way["microseconds"] for way in ways if way)
