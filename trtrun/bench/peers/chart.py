"""The sections with shapes in turn, as a chart."""

from pathlib import Path

from trtrun.bench import plot
from trtrun.bench.peers.heat import Result
from trtrun.bench.peers.page import DISPATCH_WAYS
from trtrun.bench.peers.ratios import DISPATCH, good_way
from trtrun.errors import InputError

_OURS, _THEIRS = "#0072B2", "#999999"


def draw(results: Result, path: Path) -> bytes:
    sections = results["sections"]
    names = [name for name in DISPATCH if good_way(sections.get(name, {}), "engine")]
    if not names:
        raise InputError(f"--plot needs a run with one of the sections {', '.join(DISPATCH)}.")
    figure = plot.new_figure(9, 4.2 * len(names))
    machine = ", ".join(f"{key}: {value}" for key, value in list(results["machine"].items())[:2])
    for name, (axes,) in zip(names, figure.subplots(len(names), squeeze=False)):
        ways = {text: good_way(sections[name], key) for key, text in DISPATCH_WAYS.items()}
        bars = sorted((way["microseconds"], text) for text, way in ways.items() if way)
        for place, (time, text) in enumerate(bars):
            axes.barh(place, time, 0.7, color=_OURS if "trtrun" in text else _THEIRS)
            axes.text(time, place, f" {time:,.0f}", va="center", fontsize=8)
        axes.set_yticks(range(len(bars)))
        axes.set_yticklabels([t.replace("*", "").replace("`", "") for _, t in bars], fontsize=8)
        axes.set_xlim(0, bars[-1][0] * 1.12)
        axes.set_xlabel("median microseconds per call, shapes in turn")
        axes.set_title(plot.literal(f"{name}; {machine}"), fontsize=10)
    return plot.encode(figure, path, dpi=110)
