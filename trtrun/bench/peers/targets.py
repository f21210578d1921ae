"""The ratios that the project holds itself to, worked out from a run's results."""

from typing import Dict, Iterator, NamedTuple, Optional

import numpy as np

from trtrun.bench.peers.heat import TOLERANCE, Result

DISPATCH = ("faces", "deeplab", "fcn")


class Claim(NamedTuple):
    text: str
    section: str  # "" for the geometric mean over DISPATCH
    ratio: Optional[float]  # None where a way failed or answered wrongly
    bound: Optional[float] = None
    at_least: bool = True

    @property
    def met(self) -> Optional[bool]:
        if self.bound is None or self.ratio is None:
            return None
        return self.ratio >= self.bound if self.at_least else self.ratio <= self.bound


def good_way(section: Result, key: str) -> Optional[Result]:
    """A way's figures, if it ran and its answers were right."""
    way = section.get("ways", {}).get(key, {})
    tolerance = section.get("tolerance", TOLERANCE)
    return way if "microseconds" in way and way["error"] <= tolerance else None


def claims(sections: Dict[str, Result]) -> Iterator[Claim]:
    """Those that the sections which were run bear on."""

    def ratio(name: str, tops: str, bottoms: str) -> Optional[float]:
        """The best time among the ways in `tops`, over the best among those in `bottoms`."""
        best = []
        for keys in (tops, bottoms):
            entered = [key for key in keys.split() if key in sections[name].get("ways", {})]
            ways = [good_way(sections[name], key) for key in entered]
            if not ways or None in ways:
                return None
            best.append(min(way["microseconds"] for way in ways if way))
        return best[0] / best[1]

    def claim(
        text: str, names: str, top: str, bottom: str, bound: Optional[float], at_least: bool = True
    ) -> Iterator[Claim]:
        for name in names.split():
            if name in sections:
                yield Claim(text, name, ratio(name, top, bottom), bound, at_least)

    def mean(text: str, top: str, bottom: str, bound: float) -> Iterator[Claim]:
        if all(name in sections for name in DISPATCH):
            ratios = [r for r in (ratio(name, top, bottom) for name in DISPATCH) if r]
            whole = len(ratios) == len(DISPATCH)
            yield Claim(text, "", float(np.exp(np.log(ratios).mean())) if whole else None, bound)

    each = " ".join(DISPATCH)
    text = "`infer`: speed against Polygraphy on a range profile"
    yield from claim(text, each, "polygraphy_range", "engine", None)
    yield from mean(text, "polygraphy_range", "engine", 20)
    text = "`infer`: speed against the best expert set-up of a peer"
    yield from claim(text, each, "polygraphy_exact rtx_graphs", "engine", 1)
    text = "`infer`: speed against the hand-written loop"
    yield from claim(text, each, "hand_written", "engine", 1)
    yield from mean(text, "hand_written", "engine", 1.3)
    text = "A promoted shape: time against a hand-written graph on the range"
    yield from claim(text, each, "earned", "range_graph", 1.1, False)
    yield from claim(
        "A miss: time against one rebound context", each, "miss", "rebound", 1.15, False
    )
    text = "A ready plan with one range: speed against one rebound context"
    yield from claim(text, each, "rebound", "ready_plan", 2)
    yield from claim("`quick`: time against exact profiles", each, "quick", "engine", 1.25, False)
    text = "`no_copy` on device arrays: time against the floor"
    yield from claim(text, each, "no_copy_device", "floor", 1.15, False)
    for name in DISPATCH:
        if name in sections:
            way = good_way(sections[name], "engine")
            tail = max(way["tails"]) if way else None
            yield Claim("`infer`: p99 against the median, worst shape", name, tail, 1.5, False)
    text = "40 declared shapes: time against 4"
    yield from claim(text, "shapes", "shapes_40", "shapes_4", 1.05, False)
    yield from claim("A warm start: speed against a cold one", "startup", "cold", "warm", 10)
    text = "Four cameras through `submit`: throughput against one `infer` loop"
    yield from claim(f"{text}, one stream", "cameras", "one_loop", "submit_1", None)
    yield from claim(
        f"{text}, best of 2 and 4 streams", "cameras", "one_loop", "submit_2 submit_4", 1.8
    )
    text = "Eight callers batched: throughput against one by one"
    yield from claim(text, "batching", "one_by_one", "batched", 3)
    text = "Eight callers batched: throughput against one `infer` loop"
    yield from claim(text, "batching", "one_loop", "batched", None)
    text = "A skewed stream after `tune`: speed against one range profile"
    yield from claim(text, "tuning", "one_range", "tuned", 2)
    text = "1 to 8 crops a frame, classified: speed against OpenCV and Polygraphy on a range"
    yield from claim(text, "crops", "opencv_polygraphy", "net", 3)
    text = "A 1920x1080 frame to the result: speed against OpenCV, NumPy and Polygraphy"
    yield from claim(text, "segnet detectnet", "opencv_polygraphy", "net", 5)
    text = "20 instance masks from a 1920x1080 frame: speed against OpenCV, NumPy and Polygraphy"
    yield from claim(text, "masks", "opencv_polygraphy", "net", 5)
    yield from claim(f"{text}, resizing only the boxes", "masks", "opencv_in_boxes", "net", None)
    for key, name in ("bgr_videoconvert", "GStreamer"), ("bgr_opencv", "OpenCV"):
        if key in sections.get("nv12", {}).get("ways", ["bgr_opencv"]):
            text = f"A 1920x1080 NV12 frame to its detections: CPU time against BGR from {name}"
            yield from claim(text, "nv12", "nv12", key, 0.25, False)
    if "stream" in sections:
        way, parts = good_way(sections["stream"], "stream"), sections["stream"].get("parts")
        lag = way["microseconds"] / max(parts.values()) if way and parts else None
        text = "Four sources through `stream`"
        yield Claim(f"{text}: time against the slowest stage", "stream", lag, 1.15, False)
        yield from claim(f"{text}: speed against a plain loop", "stream", "in_turn", "stream", None)
