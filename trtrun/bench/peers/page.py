"""A run's results as Markdown, and their place in a page of the docs."""

from pathlib import Path
from typing import Dict, Iterator, List

from trtrun.bench.peers.heat import Result
from trtrun.bench.peers.ratios import DISPATCH, good_way, ratios
from trtrun.bench.timing import UNSTEADY
from trtrun.errors import InputError
from trtrun.support import files
from trtrun.support.tables import markdown_table

BEGIN = "<!-- peers: begin -->"
END = "<!-- peers: end -->"

DISPATCH_WAYS = {
    "polygraphy_range": "Polygraphy, one range profile",
    "rebound": "One context, rebound on every call",
    "miss": "**trtrun**, a range only: misses",
    "range_graph": "A hand-written graph per shape, on the range",
    "earned": "**trtrun**, a range only: promoted shapes",
    "ready_plan": "**trtrun**, a ready plan with one range: promoted shapes",
    "quick": "**trtrun**, declared shapes with `quick`",
    "polygraphy_exact": "Polygraphy, a runner and an exact profile per shape",
    "rtx_graphs": "TensorRT-RTX's built-in graphs, exact profiles",
    "hand_written": "The hand-written loop: exact profiles, a graph with the copies",
    "engine": "**trtrun `infer`**, declared shapes",
    "mapped": '**trtrun `infer`**, declared shapes, `memory="mapped"`',
    "no_copy": "**trtrun `no_copy`**, host views",
    "no_copy_device": "**trtrun `no_copy`**, device arrays",
    "floor": "The floor: a graph with no copies",
}
_OTHER_WAYS = {
    "shapes_4": "4 declared shapes",
    "shapes_40": "40 declared shapes",
    "cold": "Cold: open, warm up, first answer",
    "warm": "Warm: the same, from the cache",
    "one_loop": "One `infer` loop",
    "submit_1": "Four cameras through `submit`, 1 stream",
    "submit_2": "Four cameras through `submit`, 2 streams",
    "submit_4": "Four cameras through `submit`, 4 streams",
    "one_by_one": "Eight callers, one by one",
    "batched": "Eight callers, batched",
    "batched_by_hand": "Eight callers in step, batched by hand",
    "one_range": "A skewed stream on one range profile",
    "tuned": "The same after `tune`",
    "opencv_polygraphy": "OpenCV, NumPy and Polygraphy",
    "opencv_in_boxes": "The same, with each mask resized only in its box",
    "net": "trtrun.vision",
    "bgr_videoconvert": "CPU time: NV12 to BGR by GStreamer, to RGB, to detections",
    "bgr_opencv": "CPU time: NV12 to BGR by OpenCV, to RGB, to detections",
    "nv12": "CPU time: NV12 to detections",
    "in_turn": "Four sources in a plain loop",
    "stream": "Four sources through `stream`",
}


def render(results: Result) -> str:
    sections = results["sections"]
    machine = results["machine"]
    lines = [", ".join(f"{key}: {value}" for key, value in machine.items()) + "."]
    if results["quick"]:
        lines += ["", "**A quick run, at small sizes: it shows only that the benchmark works.**"]
    for block in (_times_of_dispatch, _other_times, _stages, _steps_of_vision, _ratios, _remarks):
        rows = block(sections)
        lines += ["", *rows] if rows else []
    return "\n".join(lines) + "\n"


def faults(sections: Dict[str, Result]) -> Iterator[str]:
    """Everything that failed, or disagreed with ONNX Runtime."""
    for name, section in sections.items():
        if "failure" in section:
            yield f"{name} failed: {section['failure']}"
        for key, way in section.get("ways", {}).items():
            if "failure" in way:
                yield f"{name}, {key} failed: {way['failure']}"
            elif not good_way(section, key):
                yield f"{name}, {key} is wrong: off by {way['error']:.2g}."
        if section.get("warm_built"):
            yield f"{name}: the warm start built a plan."
        if section.get("warm_compiled_bytes"):
            yield f"{name}: the warm start compiled kernels."


def replace_marked(page: Path, text: str) -> None:
    before, after = split_at_markers(page)
    files.write_atomically(page, f"{before}{BEGIN}\n{text}{END}{after}".encode())


def split_at_markers(page: Path) -> List[str]:
    try:
        content = page.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {page}: {error}") from None
    before, _, rest = content.partition(BEGIN)
    if END not in rest:
        raise InputError(f"{page} needs the lines {BEGIN} and {END} where the tables belong.")
    return [before, rest.partition(END)[2]]


def _time(section: Result, key: str) -> str:
    way = section.get("ways", {}).get(key)
    if way is None:
        return "-"
    if "failure" in way:
        return "failed"
    digits = 1 if way["microseconds"] < 100 else 0
    return f"{way['microseconds']:,.{digits}f}" + ("" if good_way(section, key) else " (wrong)")


def _time_and_cpu(section: Result, key: str) -> str:
    cpu = section["ways"].get(key, {}).get("cpu_microseconds")
    return _time(section, key) + ("" if cpu is None else f" [{cpu:,.0f}]")


def _times_of_dispatch(sections: Dict[str, Result]) -> List[str]:
    names = [name for name in DISPATCH if "ways" in sections.get(name, {})]
    rows = [
        [text, *(_time_and_cpu(sections[name], key) for name in names)]
        for key, text in DISPATCH_WAYS.items()
        if any(key in sections[name]["ways"] for name in names)
    ]
    return (
        markdown_table([["Median microseconds per call [CPU time], shapes in turn", *names], *rows])
        if names
        else []
    )


def _other_times(sections: Dict[str, Result]) -> List[str]:
    rows = [
        [name, text, _time(section, key)]
        for name, section in sections.items()
        for key, text in _OTHER_WAYS.items()
        if key in section.get("ways", {})
    ]
    for name, section in sections.items():
        rows += [[name, f"Alone: {k}", f"{us:,.0f}"] for k, us in section.get("parts", {}).items()]
    return markdown_table([["Section", "Way", "Microseconds each"], *rows], 2) if rows else []


def _stages(sections: Dict[str, Result]) -> List[str]:
    return _splits(sections, "stages", "Microseconds, one step at a time")


def _steps_of_vision(sections: Dict[str, Result]) -> List[str]:
    return _splits(sections, "steps", "Microseconds of a frame, by the host's clock")


def _splits(sections: Dict[str, Result], key: str, title: str) -> List[str]:
    splits = [pair for section in sections.values() for pair in section.get(key, {}).items()]
    if not splits:
        return []
    columns = list(splits[0][1])
    rows = [[name, *(f"{split[column]:,.0f}" for column in columns)] for name, split in splits]
    return markdown_table([[title, *(column.replace("_", " ") for column in columns)], *rows])


def _ratios(sections: Dict[str, Result]) -> List[str]:
    """Ratios that differ only in their section share a row."""
    figures: Dict[str, List[str]] = {}
    for text, name, value in ratios(sections):
        figures.setdefault(text, []).append(f"{name} {'-' if value is None else f'{value:.2f}x'}")
    rows = [[text, ", ".join(each)] for text, each in figures.items()]
    return markdown_table([["Ratio", "Measured"], *rows], 2) if rows else []


def _remarks(sections: Dict[str, Result]) -> List[str]:
    remarks = list(faults(sections))
    errors = [
        section["ways"][key]["error"]
        for section in sections.values()
        for key in section.get("ways", {})
        if good_way(section, key)
    ]
    if errors:
        which = "other way" if remarks else "way"
        remarks.append(f"Every {which} was within {max(errors):.1e} of ONNX Runtime.")
    unsteady = [
        name
        for name, section in sections.items()
        if any(way.get("drift", 0) > UNSTEADY for way in section.get("ways", {}).values())
    ]
    if unsteady:
        remarks.append(
            f"Unsteady: a median moved by over {UNSTEADY:.0%} during {', '.join(unsteady)}."
        )
    start = sections.get("startup", {})
    if "ways" in start and not start["warm_built"] and not start["warm_compiled_bytes"]:
        remarks.append("The warm start built no plan and compiled no kernel.")
    return ["- " + " ".join(remark.split()) for remark in remarks]
