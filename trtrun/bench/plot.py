"""Measured runs as a chart."""

import io
from pathlib import Path
from typing import Any, Optional, Sequence

from trtrun.bench.measure import Run
from trtrun.bench.report import STAGES, title
from trtrun.errors import InputError
from trtrun.support.board import Board

_FORMATS = ("png", "svg", "pdf")
_COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#CC79A7")  # told apart with any colour vision
_INCHES_PER_ROW = 0.38


def check(path: Path) -> None:
    """Fail now, and not after the run, if no chart can be drawn to this file."""
    if path.suffix[1:].lower() not in _FORMATS:
        raise InputError(f"--plot is {path}, but it takes a name that ends in .png, .svg or .pdf.")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InputError(
            "--plot needs matplotlib: pip install matplotlib, or on a Jetson "
            "sudo apt install python3-matplotlib"
        ) from None


def draw(runs: Sequence[Run], board: Optional[Board], path: Path) -> bytes:
    shapes = [(run, row) for run in runs for row in run["shapes"]]
    ways = [(run, way) for run in runs for way in run.get("compare", ()) if "median_ms" in way]
    heights = [len(rows) + 2 for rows in (shapes, ways) if rows]
    figure = new_figure(10, 1.2 + _INCHES_PER_ROW * sum(heights) + 0.5 * len(heights))
    panels = figure.subplots(len(heights), squeeze=False, gridspec_kw={"height_ratios": heights})

    def label(axes: Any, rows: Sequence[Any], key: str) -> None:
        names = [_row_name(runs, run, row[key]) for run, row in rows]
        axes.set_yticks(range(len(rows)))
        axes.set_yticklabels([literal(name) for name in names], fontsize=8)
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.set_xlim(left=0)
        axes.set_axisbelow(True)
        axes.grid(axis="x", alpha=0.3)

    _draw_shapes(panels[0, 0], [row for _, row in shapes])
    label(panels[0, 0], shapes, "shapes")
    if ways:
        _draw_ways(panels[1, 0], [way for _, way in ways])
        label(panels[1, 0], ways, "way")
    heading = [_shared_name(runs), runs[0]["description"], board and str(board)]
    panels[0, 0].set_title(literal("\n".join(filter(None, heading))), fontsize=10)
    return encode(figure, path, dpi=130, bbox_inches="tight")


def new_figure(width: float, height: float) -> Any:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height))
    FigureCanvasAgg(figure)  # so that no display is needed
    return figure


def encode(figure: Any, path: Path, **options: Any) -> bytes:
    """The figure in the format that `path`'s suffix names. `options` are `savefig`'s."""
    figure.tight_layout()
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower(), **options)
    return picture.getvalue()


def _shared_name(runs: Sequence[Run]) -> Optional[str]:
    if len(runs) == 1:
        return title(runs[0])
    return runs[0]["model"] if len({run["model"] for run in runs}) == 1 else None


def _row_name(runs: Sequence[Run], run: Run, name: str) -> str:
    """With whatever the heading leaves unsaid."""
    if len(runs) == 1:
        return name
    return f"{run['precision']}  {name}" if _shared_name(runs) else f"{title(run)}\n{name}"


def _draw_shapes(axes: Any, rows: Sequence[Run]) -> None:
    places, ends = range(len(rows)), [0.0] * len(rows)
    for (name, key), colour in zip(STAGES, _COLOURS):
        widths = [row.get(key, 0.0) for row in rows]
        axes.barh(places, widths, 0.6, left=ends, color=colour, label=name, align="center")
        ends = [end + width for end, width in zip(ends, widths)]
    medians, p99s = ([row[key] for row in rows] for key in ("median_ms", "p99_ms"))
    axes.hlines(places, medians, p99s, color="black", linewidth=1)
    axes.plot(medians, places, "ko", markersize=5, label="infer: median")
    axes.plot(p99s, places, "k|", markersize=9, label="infer: p99")
    axes.set_xlabel("milliseconds per call")
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=8, frameon=False)


def _draw_ways(axes: Any, ways: Sequence[Run]) -> None:
    times = [way["median_ms"] for way in ways]
    axes.barh(range(len(ways)), times, 0.6, color="#0072B2", align="center")
    for place, way in enumerate(ways):
        axes.text(way["median_ms"], place, f" {way['against_pool']:.2f}x", va="center", fontsize=8)
    axes.set_xlim(right=max(times) * 1.12)
    axes.set_xlabel("median milliseconds per call, shapes in turn")


def literal(text: str) -> str:
    return text.replace("$", r"\$")  # matplotlib reads what lies between two as a formula
