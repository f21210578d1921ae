"""Label and colour files: line n, counted from 0, describes class n."""

import codecs
import logging
import os
import re
from pathlib import Path
from typing import List, Optional, Tuple, Union

from trtrun.errors import InputError

logger = logging.getLogger(__name__)

Color = Tuple[int, int, int, Optional[int]]

# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SYNSET = re.compile(r"^n\d{8}\s+")
_NUMBERED = re.compile(r"(\d{1,6})\s*[\s:,;]\s*(\S.*)")
_STRUCTURED = re.compile(r"[\[{]\s*($|[\"'\d])|names\s*:|item\s*\{")


def read_labels(path: Union[str, "os.PathLike[str]"]) -> List[str]:
    """Read one class name per line. A blank line between names is a class with no name."""
    lines = _read_lines(path, "label")
    if _STRUCTURED.match(lines[0]):
        raise InputError(
            f"The label file {path} looks like JSON, YAML or a label map (it begins "
            f"{lines[0][:30]!r}), but it takes one class name per line."
        )
    if len(lines) == 1 and not _SYNSET.match(lines[0]):
        lines = [name.strip() for name in re.split("[,;]", lines[0].rstrip(",;"))]
    lines = _without_numbers(lines, path)
    return [_unquoted(_SYNSET.sub("", line)) for line in lines]


def read_colors(path: Union[str, "os.PathLike[str]"]) -> List[Color]:
    """Read `R G B`, `R G B A` or `#rrggbb` per line. Alpha is None where the line gives none."""
    colors = []
    for number, line in enumerate(_read_lines(path, "colour"), start=1):
        values = _channel_values(line)
        if len(values) not in (3, 4):
            raise InputError(
                f"Line {number} of the colour file {path} is {line[:60]!r}, but each line takes "
                "R G B or R G B A, as whole numbers from 0 to 255, or #rrggbb."
            )
        colors.append((values[0], values[1], values[2], values[3] if len(values) == 4 else None))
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


def _without_numbers(lines: List[str], path: object) -> List[str]:
    """Turn `0 person`, `1 bicycle`, ... into names, each at the index that its line gives."""
    matches = [match for match in map(_NUMBERED.fullmatch, lines) if match]
    if len(lines) < 2 or len(matches) < len(lines) or int(matches[0].group(1)) != 0:
        return lines  # also names that merely begin with a number, such as "30 km/h"
    ids = [int(match.group(1)) for match in matches]
    if ids != sorted(set(ids)):
        raise InputError(f"The lines of {path} are numbered, but not in rising order, each once.")
    names = {class_id: match.group(2) for class_id, match in zip(ids, matches)}
    return [names.get(class_id, "") for class_id in range(ids[-1] + 1)]


def _unquoted(name: str) -> str:
    """Undo what a spreadsheet, or a list pasted from code, adds around a name."""
    name = name.rstrip(",;\t ")
    if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'":
        return name[1:-1].replace('""', '"')
    return name


def _read_lines(path: Union[str, "os.PathLike[str]"], kind: str) -> List[str]:
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the {kind} file {path}: {error.strerror}.") from error
    text = _decode(data, path).rstrip("\x1a")  # DOS's end-of-file mark
    if re.search("[\x00-\x08\x0e-\x1f\ufffd]", text):
        raise InputError(f"The {kind} file {path} is not text. Save it as plain UTF-8 text.")
    lines = [line.strip() for line in re.split("\r*\n|\r", text.replace("\ufeff", ""))]
    while lines and not lines[-1].strip(",;\t"):
        lines.pop()
    if not lines:
        raise InputError(f"The {kind} file {path} is empty, but it takes one line per class.")
    return lines


def _decode(data: bytes, path: object) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    if data[:2].count(0) == 1:  # UTF-16 with no mark
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        logger.warning("%s is not UTF-8, so it is read as Windows-1252.", path)
        return data.decode("cp1252", "replace")
