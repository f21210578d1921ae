"""Rows of text as a table that reads well both in a terminal and as Markdown."""

from typing import List, Sequence


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> List[str]:
    """The first row is the heading. Columns after the text columns are aligned right."""
    widths = [max(4, *map(len, column)) for column in zip(*rows)]
    rule = ["-" * w if i < text_columns else "-" * (w - 1) + ":" for i, w in enumerate(widths)]

    def line(row: Sequence[str]) -> str:
        cells = [
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths))
        ]
        return f"| {' | '.join(cells)} |"

    return [line(row) for row in (rows[0], rule, *rows[1:])]
