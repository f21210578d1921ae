"""Shapes as text: trtexec's `name:1x3x224x224,...`, with `min..max` or `min..opt..max` per dim."""

import re
from typing import Dict, List, Sequence, Tuple

from trtrun.errors import ShapeError
from trtrun.profiles import Range
from trtrun.shapes import limits

UNNAMED = ""
_DIM = re.compile(r"[-+]?[0-9]{1,20}(\.\.[-+]?[0-9]{1,20}){0,2}")
_EXAMPLE = "Write it like data:1x3x224x224, or data:1..8x3x224x224 for a range"


def parse_dims(text: str) -> Range:
    """Parse text such as `1..8x3x224x224`, without checking the sizes. A missing opt is max."""
    _check_length(text)
    if text.strip().lower() in ("", "scalar"):
        return Range((), (), ())
    corners: List[Tuple[int, int, int]] = []
    for dim in re.split("[xX\u00d7]", text):
        if not _DIM.fullmatch(dim.strip()):
            raise ShapeError(f"{text!r:.200} is no shape: {dim!r:.40} is no size. {_EXAMPLE}.")
        sizes = [int(size) for size in dim.strip().split("..")]
        corners.append((sizes[0], sizes[min(1, len(sizes) - 1)], sizes[-1]))
    return Range(*zip(*corners))


def format_dims(corners: Range) -> str:
    """Format a range as the text that `parse_dims` reads."""
    dims = []
    for low, usual, high in zip(*corners):
        sizes = (low, usual, high) if usual != high else (low, high) if low != high else (low,)
        dims.append("..".join(map(str, sizes)))
    return "x".join(dims) or "scalar"


def parse_spec(text: str) -> Dict[str, Range]:
    """Parse `a:1x3,b:1..4` into ranges by input name. A shape with no name gets the key UNNAMED."""
    _check_length(text)
    ranges: Dict[str, str] = {}
    for part in _split_at_commas(text):
        name, dims = _split_name(part.strip())
        if name in ranges or UNNAMED in ranges or (ranges and name == UNNAMED):
            fault = f"names '{name}' twice" if name and name in ranges else "has a comma in a shape"
            raise ShapeError(
                f"{text!r:.200} {fault}. {_EXAMPLE}; commas separate inputs, and each further "
                "shape takes a flag of its own."
            )
        ranges[name] = dims
    return {name: parse_dims(dims) for name, dims in ranges.items()}


def format_spec(ranges: Dict[str, Range]) -> str:
    """Format ranges by input name as the text that `parse_spec` reads."""
    return ",".join(
        f"'{name}':{format_dims(r)}"
        if re.search(r",|^\s|\s$", name)
        else f"{name}:{format_dims(r)}"
        for name, r in ranges.items()
    )


def expand_wildcards(ranges: Dict[str, Range], names: Sequence[str]) -> Dict[str, Range]:
    """Give each input the range of the first pattern with one `*` that fits. Exact names win."""
    patterns = [key for key in ranges if key.count("*") == 1 and key not in names]
    expanded = {key: corners for key, corners in ranges.items() if key not in patterns}
    for pattern in patterns:
        matcher = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
        # A pattern that fits nothing stays, to be reported as an unknown name.
        for name in list(filter(matcher.fullmatch, names)) or [pattern]:
            expanded.setdefault(name, ranges[pattern])
    return expanded


def _check_length(text: str) -> None:
    if len(text) > limits.MAX_SPEC_LENGTH:
        raise ShapeError(
            f"a shape is {len(text)} characters long, but the limit is {limits.MAX_SPEC_LENGTH}."
        )


def _split_at_commas(text: str) -> List[str]:
    if text.count("'") % 2:
        raise ShapeError(f"{text!r:.200} has an unmatched quote. Quote a name as 'input:0':1x3.")
    parts = [""]
    for index, piece in enumerate(text.split("'")):
        first, *rest = [f"'{piece}'"] if index % 2 else piece.split(",")
        parts[-1] += first
        parts += rest
    return parts


def _split_name(part: str) -> Tuple[str, str]:
    if not part:
        raise ShapeError(f"a shape is empty, or a comma is left over. {_EXAMPLE}.")
    cut = max(part.rfind(":"), part.rfind("="))
    name = part[: max(cut, 0)].strip()
    if len(name) > 1 and name[0] == name[-1] == "'":
        name = name[1:-1]
    return name, part[cut + 1 :]
