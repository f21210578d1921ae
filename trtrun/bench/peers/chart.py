"""The sections with shapes in turn, as a chart."""

import io
from pathlib import Path

from trtrun.bench.peers.heat import Result
from trtrun.bench.peers.page import DISPATCH_WAYS
from trtrun.bench.peers.ratios import DISPATCH, good_way
from trtrun.errors import InputError

_OURS, _THEIRS = "#0072B2", "#999999"


def draw(results: Result, path: Path) -> bytes:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    sections = results["sections"]
    names = [name for name in DISPATCH if good_way(sections.get(name, {}), "engine")]
    if not names:
        raise InputError(f"--plot needs a run with one of the sections {', '.join(DISPATCH)}.")
    figure = Figure(figsize=(9, 4.2 * len(names)))
    FigureCanvasAgg(figure)  # so that no display is needed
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
        axes.set_title(f"{name}; {machine}".replace("$", r"\$"), fontsize=10)
    figure.tight_layout()
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=110)
    return picture.getvalue()
