"""Label and colour files. In plain text, line n, counted from 0, describes class n."""

import logging
import os
import re
import unicodedata
from typing import List, Optional, Tuple, Union

from trtrun.errors import InputError
from trtrun.support.text_files import read_text
from trtrun.vision.label_maps import read_label_map

_log = logging.getLogger(__name__)

Color = Tuple[int, int, int, Optional[int]]

_MAX_LINES = 1_000_000
_SYNSET = re.compile(r"^n\d{8}\s+")
_ID = r"\d{1,6}(?:\.0*)?|\d(?:\.\d+)?[eE]\+0[0-5]"  # also as a spreadsheet writes it
_NUMBERED = re.compile(rf'("?)(?P<id>{_ID})\1\s*[\s:,;]\s*(?P<name>\S.*)')
_RANGE_END = re.compile(r"([-~\u2013\u2014\u2212]|\.\.+|to)\s+\d")  # not the sign of -5
_ONE_NUMBER = re.compile(r"\d+[:,]\d")  # 6:30, or 0,5


def read_labels(path: Union[str, "os.PathLike[str]"]) -> List[str]:
    """Read a label map, or one class name per line, where a blank line is a class with no name."""
    text = read_text(path, "label file")
    names = read_label_map(text, path)
    if names is not None:
        return names
    lines = _split_lines(text, path, "label")
    if len(lines) == 1 and not _SYNSET.match(lines[0]):
        lines = [name.strip() for name in re.split("[,;]", lines[0].rstrip(",;"))]
    lines = _without_numbers(lines, path)
    return [_unquoted(_SYNSET.sub("", line)) for line in lines]


def read_colors(path: Union[str, "os.PathLike[str]"]) -> List[Color]:
    """Read `R G B`, `R G B A`, `id R G B` or `#rrggbb` per line. An absent alpha is None."""
    rows, lines = [], _split_lines(read_text(path, "colour file"), path, "colour")
    for number, line in enumerate(lines, start=1):
        values = _channel_values(line)
        if len(values) not in (3, 4):
            raise InputError(
                f"Line {number} of the colour file {path} is {line[:60]!r}, but each line takes "
                "R G B or R G B A, as whole numbers from 0 to 255, or #rrggbb."
            )
        rows.append(values)
    if not any(line.startswith("#") for line in lines):
        rows = _without_ids(rows, path)
    colors = [(row[0], row[1], row[2], row[3] if len(row) == 4 else None) for row in rows]
    if max(max(color[:3]) for color in colors) == 1:
        raise InputError(f"The colours in {path} run from 0 to 1, but the scale is 0 to 255.")
    return colors


def _channel_values(line: str) -> List[int]:
    if re.fullmatch(r"#([0-9a-fA-F]{2}){3,4}", line):
        return list(bytes.fromhex(line[1:]))
    # An empty cell is kept, or the values after it would move up a channel.
    fields = re.split(r"\s*[,;]\s*|\s+", re.sub(r'[()\[\]"]', "", line).rstrip(",;").strip())
    try:
        values = [float(field) for field in fields]  # numpy.savetxt writes 2.55e+02
    except ValueError:
        return []
    return [int(value) for value in values] if all(value in range(256) for value in values) else []


def _without_ids(rows: List[List[int]], path: object) -> List[List[int]]:
    """Turn `id R G B` rows into `R G B`. Their first column counts up, which a red does not."""
    if len(rows) < 2 or any(len(row) != 4 for row in rows):
        return rows
    steps = [after[0] - row[0] for row, after in zip(rows, rows[1:])]
    has_one_alpha = all(0 < row[3] == rows[0][3] for row in rows)  # as in a ramp of grays
    if has_one_alpha or 2 * steps.count(1) < len(steps):
        return rows
    if rows[0][0] != 0 or set(steps) != {1}:
        raise InputError(
            f"The lines of the colour file {path} may be 'id R G B' or 'R G B A'. Number them "
            "0, 1, 2, ... in order, or write each as R G B or #rrggbbaa."
        )
    return [row[1:] for row in rows]


def _without_numbers(lines: List[str], path: object) -> List[str]:
    """Turn `0 person`, `1 bicycle`, ... into names, each at the index that its line gives."""
    filled = [line for line in lines if line.strip(",;")]
    matches = [match for match in map(_NUMBERED.fullmatch, filled) if match]
    ids = [int(float(match.group("id"))) for match in matches]
    names = [match.group("name") for match in matches]
    if len(ids) < 2 or ids[0] != 0 or _are_quantities(ids, names, filled):
        return lines  # also names that merely begin with a number, such as "30 km/h"
    if len(ids) < len(filled):
        stray = next(line for line in filled if not _NUMBERED.fullmatch(line))
        if ids[:3] == [0, 1, 2] and 2 * len(ids) >= len(filled):
            problem = f"The lines of {path} are numbered, but {stray[:60]!r} is not."
            if stray == filled[0] and "background" not in stray.lower():
                raise InputError(f"{problem} It would move every class: number or remove it.")
            _log.warning("%s So each whole line is read as a name.", problem)
        return lines
    if ids != sorted(set(ids)):
        raise InputError(f"The lines of {path} are numbered, but not in rising order, each once.")
    by_id = {class_id: re.sub(r"^[-=]\s+", "", name) for class_id, name in zip(ids, names)}
    return [by_id.get(class_id, "") for class_id in range(ids[-1] + 1)]


def _are_quantities(numbers: List[int], rests: List[str], lines: List[str]) -> bool:
    """Whether the numbers that begin the lines are part of the names, and not class ids."""
    are_ranges = 2 * sum(bool(_RANGE_END.match(rest)) for rest in rests) >= len(rests)  # 3 - 9
    share_a_unit = len({rest.rstrip("s") for rest in rests}) == 1  # 90 degrees
    has_gaps = max(numbers) >= len(numbers)
    return are_ranges or share_a_unit or (has_gaps and all(map(_ONE_NUMBER.match, lines)))


def _unquoted(name: str) -> str:
    """Undo what a spreadsheet, or a list pasted from code, adds around a name."""
    name = name.rstrip(",;\t ")
    if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'":
        return name[1:-1].replace('""', '"')
    return name


def _split_lines(text: str, path: object, kind: str) -> List[str]:
    lines = re.split("\r{0,3}\n|\r", text, maxsplit=_MAX_LINES)
    if len(lines) > _MAX_LINES and lines[-1]:
        raise InputError(f"The {kind} file {path} has more than the limit of {_MAX_LINES} lines.")
    # macOS writes an accent as a character of its own, which a typed name would not match.
    lines = [unicodedata.normalize("NFC", line.strip()) for line in lines]
    while lines and not lines[-1].strip(",;\t"):
        lines.pop()
    if not lines:
        raise InputError(f"The {kind} file {path} is empty, but it takes one line per class.")
    return lines
