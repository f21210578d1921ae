"""Measured runs as text and as CSV."""

import csv
import io
import re
from typing import Any, Dict, List, Optional, Sequence, Tuple

from trtrun.backends.selection import BY_NAME
from trtrun.bench.measure import MIXED, Run
from trtrun.bench.peers import published
from trtrun.support.board import Board
from trtrun.support.tables import markdown_table
from trtrun.support.terminal import printable
from trtrun.support.units import format_bytes

Columns = Sequence[Tuple[str, str]]  # (heading, key)

_LATENCY: Columns = (
    ("median", "median_ms"),
    ("p90", "p90_ms"),
    ("p99", "p99_ms"),
    ("worst", "worst_ms"),
    ("calls/s", "per_second"),
    ("items/s", "items_per_second"),
)
STAGES: Columns = (
    ("host copy", "host_copy_ms"),
    ("upload", "upload_ms"),
    ("compute", "compute_ms"),
    ("download", "download_ms"),
)
_BOARD: Columns = (
    ("GPU %", "gpu_percent"),
    ("GPU MHz", "gpu_mhz"),
    ("CPU MHz", "cpu_mhz"),
    ("GPU C", "gpu_celsius"),
    ("watts", "watts"),
    ("mJ/call", "millijoules"),
)
_CSV_NUMBERS = [
    "batch",
    "calls",
    *(key for _, key in (*_LATENCY, *STAGES, *_BOARD)),
    "context_bytes",
    *("cold_seconds", "warm_seconds", "pool_bytes", "host_bytes", "gpu_bytes"),
    *published.Published._fields,
]
# A name that begins with a letter and has a dot or a colon cannot pass for a formula or a date.
_PLAINLY_TEXT = re.compile(r"[A-Za-z_].*[.:]", re.DOTALL)


def title(run: Run) -> str:
    backend = BY_NAME[run["backend"]]
    kind = run["precision"] if backend.builds_plans else f"{backend.title} run"
    return f"{run['model']} ({kind})" if kind else run["model"]


def as_text(runs: Sequence[Run], board: Optional[Board]) -> str:
    blocks = [[f"Board: {board}"]] if board else []
    for run in runs:
        blocks += _blocks(run)
    blocks.append(_beside_published([run for run in runs if "published" in run]))
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def as_csv(runs: Sequence[Run], board: Optional[Board]) -> bytes:
    """A row for each shape, and for each way that was compared."""
    text = io.StringIO()
    labels = ["model", "precision", "backend", "device", "board", "way", "shapes", "context"]
    writer = csv.DictWriter(text, labels + _CSV_NUMBERS, extrasaction="ignore")
    writer.writeheader()
    for run in runs:
        common = {**run, "model": _as_text_cell(run["model"]), "device": run["description"]}
        common["board"] = board
        figures = {**run["start"], **run["memory"], **run.get("published", {})}
        for row in run["shapes"]:
            shapes = MIXED if row["shapes"] == MIXED else _as_text_cell(row["shapes"])
            writer.writerow(_rounded({**common, **figures, **row, "shapes": shapes}))
        for row in run.get("compare", ()):
            if "median_ms" in row:
                writer.writerow(_rounded({**common, **row, "shapes": shapes}))  # the last: all
    return text.getvalue().encode("utf-8-sig", "backslashreplace")  # Excel needs the BOM


def _as_text_cell(name: str) -> str:
    name = printable(name)
    return name if _PLAINLY_TEXT.match(name) else f"'{name}"


def _rounded(row: Dict[str, Any]) -> Dict[str, Any]:
    return {key: round(v, 4) if isinstance(v, float) else v for key, v in row.items()}


def _blocks(run: Run) -> List[List[str]]:
    rows = run["shapes"]
    blocks = [
        [f"{title(run)}: {run['description']}", _start_up(run), _memory(run)],
        _by_shape("Latency of infer, ms", rows, (*_LATENCY, ("context", "context"))),
        _by_shape("Where a call goes, ms", rows, STAGES),
        _by_shape("The board meanwhile", rows, _BOARD),
    ]
    if "compare" in run:
        timed = [way for way in run["compare"] if "median_ms" in way]
        cells = [[w["way"], _number(w["median_ms"]), f"{w['against_pool']:.2f}x"] for w in timed]
        left = [f"Left out: {w['way']}: {w['left_out']}" for w in run["compare"] if w not in timed]
        blocks.append(markdown_table([["Shapes in turn", "ms per call", "time"], *cells]) + left)
    for row in rows:
        if row.get("layers"):
            cells = [
                [f"{x['name']:.70}", f"{x['ms']:.3f}", f"{x['share']:.0%}"] for x in row["layers"]
            ]
            blocks.append(
                markdown_table([[f"Slowest layers at {row['shapes']}", "ms", "share"], *cells])
            )
    return [*blocks, [f"Warning: {warning}" for warning in run["warnings"]]]


def _by_shape(heading: str, rows: Sequence[Run], columns: Columns) -> List[str]:
    """Columns and rows with no figures are left out."""
    columns = [(text, key) for text, key in columns if any(key in row for row in rows)]
    cells = [
        [row["shapes"], *(_number(row.get(key, "")) for _, key in columns)]
        for row in rows
        if any(key in row for _, key in columns)
    ]
    return markdown_table([[heading, *(text for text, _ in columns)], *cells]) if cells else []


def _number(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value:.{3 if value < 1 else 2 if value < 10 else 1 if value < 100 else 0}f}"


def _start_up(run: Run) -> str:
    cold, warm = run["start"]["cold_seconds"], run["start"]["warm_seconds"]
    parts = [f"{s:.2f} s {kind}" for kind, s in (("cold", cold), ("warm", warm)) if s is not None]
    cached = cold is None and BY_NAME[run["backend"]].builds_plans
    return f"Start-up: {', '.join(parts)}" + (" (--cold times a first start)" * cached)


def _memory(run: Run) -> str:
    labels = {
        "pool_bytes": "the pool",
        "gpu_bytes": "process on the GPU",
        "host_bytes": "process in RAM",
    }
    sizes = [(text, run["memory"][key]) for key, text in labels.items()]
    return "Memory: " + ", ".join(f"{text} {format_bytes(n)}" for text, n in sizes if n is not None)


def _beside_published(runs: Sequence[Run]) -> List[str]:
    if not runs:
        return []
    backend = BY_NAME[runs[0]["backend"]]
    here = "here" if backend.builds_plans else f"this {backend.title}"
    rows = [["Frames per second", f"{here}: infer", f"{here}: compute only", "Nano", "Xavier"]]
    for run in runs:
        row = run["shapes"][0]
        own = [_number(row["per_second"]), _number(1e3 / max(row["compute_ms"], 1e-6))]
        rows.append([run["model"], *own, *map(str, run["published"].values())])
    return [
        *markdown_table(rows),
        f"Nano and Xavier: as jetson-inference publishes them ({published.CONDITIONS}).",
    ]
