"""Rows of text laid out as a table, plain or in Markdown."""

from typing import Container, List, Sequence

from trtrun.support.terminal import printable

Rows = Sequence[Sequence[str]]

_MARKDOWN_WIDTH = 4  # the narrowest column, so that its rule is at least "---:"


def format_table(rows: Rows, right: Container[int] = (), indent: str = "  ") -> List[str]:
    """Return a line for each row. The columns whose indices are in `right` are aligned right."""
    return [indent + "  ".join(cells).rstrip() for cells in _pad(rows, right)]


def markdown_table(rows: Rows, text_columns: int = 1) -> List[str]:
    """Return the lines of a table headed by `rows[0]`, aligned right after its `text_columns`."""
    right = range(text_columns, len(rows[0]))
    heading, *body = _pad(rows, right, _MARKDOWN_WIDTH)
    rule = ["-" * (len(cell) - 1) + (":" if i in right else "-") for i, cell in enumerate(heading)]
    return [f"| {' | '.join(cells)} |" for cells in (heading, rule, *body)]


def _pad(rows: Rows, right: Container[int], min_width: int = 0) -> List[List[str]]:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(min_width, *map(len, column)) for column in zip(*rows)]
    aligns = [str.rjust if i in right else str.ljust for i in range(len(widths))]
    return [[align(cell, width) for align, cell, width in zip(aligns, row, widths)] for row in rows]
