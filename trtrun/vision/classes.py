"""The names and colours of a model's classes."""

import numbers
import os
from typing import Any, List, Optional, Sequence, Tuple

from trtrun.errors import InputError
from trtrun.support.checks import option_error
from trtrun.vision import options
from trtrun.vision.labels import Color, read_colors, read_labels

_BACKGROUND_NAMES = {"background", "__background__", "_background_", "bg", "void", "???", ""}


def is_background(label: str) -> bool:
    return label.lower() in _BACKGROUND_NAMES


def given_labels(labels: Any) -> Tuple[Optional[List[str]], str]:
    """The names in a file or a list, and what to call their source in an error."""
    if labels is None:
        return None, ""
    if isinstance(labels, (str, os.PathLike)):
        return read_labels(labels), f"the label file {os.fspath(labels)}"
    if not isinstance(labels, (list, tuple)) or {isinstance(x, str) for x in labels} != {True}:
        raise option_error(labels, "labels", "a path or a list of names")
    return list(labels), "labels"


def fit_labels(labels: Optional[List[str]], source: str, count: int) -> List[str]:
    """Check that there is one name for each class, or make up names if there are none."""
    if labels is None:
        return [unnamed(class_id) for class_id in range(count)]
    if len(labels) == count + 1 and not labels[0]:  # a label map whose ids count from 1
        return labels[1:]
    if len(labels) != count:
        hint = "Give one name for each class, in the model's order."
        if len(labels) == count - 1:
            hint = "If the model's class 0 is the background, add a first line for it."
        elif sum(map(bool, labels)) == count:  # as with COCO's 80 classes, whose ids run to 90
            hint = "Its ids have gaps. If the model's have none, list the names without ids."
        elif len(labels) == count + 1 and is_background(labels[0]):
            hint = f"The model has no class for the first one, {labels[0]!r}: remove it."
        raise InputError(
            f"{source} has {len(labels)} names, but the model has {count} classes. {hint}"
        )
    return labels


def find_class(wanted: Any, labels: Sequence[str], name: str) -> int:
    """The class that the option `name` means by a label, in any case, or by an id."""
    if isinstance(wanted, str):
        for names, text in ((labels, wanted), ([x.lower() for x in labels], wanted.lower())):
            if text in names:
                return names.index(text)
    if isinstance(wanted, (str, numbers.Integral)) and str(wanted) in map(str, range(len(labels))):
        return int(wanted)
    wanted_kind = (
        f"an id from 0 to {len(labels) - 1} or one of the labels: {', '.join(labels):.300}"
    )
    raise option_error(wanted, name, wanted_kind)


def unnamed(class_id: int) -> str:
    return f"class {class_id}"


def given_colors(colors: Any) -> Tuple[Optional[List[Color]], str]:
    if colors is None:
        return None, ""
    if isinstance(colors, (str, os.PathLike)):
        return read_colors(colors), f"the colour file {os.fspath(colors)}"
    rows = list(colors) if hasattr(colors, "__iter__") else [colors]
    return [_read_color(row) for row in rows], "colors"


def _read_color(row: Any) -> Color:
    has_no_alpha = isinstance(row, (list, tuple)) and len(row) == 4 and row[3] is None
    values = options.finite_numbers(row[:3] if has_no_alpha else row)
    if len(values) not in (3, 4) or any(value not in range(256) for value in values):
        raise InputError(
            f"colors holds {row!r:.100}, but it takes a path, or a list of (r, g, b) or "
            "(r, g, b, a) in whole numbers from 0 to 255."
        )
    red, green, blue, *alpha = map(int, values)
    return (red, green, blue, alpha[0] if alpha else None)


def fit_colors(
    colors: Optional[List[Color]], source: str, count: Optional[int], first: int
) -> List[Color]:
    """One colour for each class. The default is Pascal VOC's palette from entry `first` on."""
    if colors is None:
        return [voc_color(first + class_id) for class_id in range(count or 0)]
    if count is not None and len(colors) < count:
        raise InputError(
            f"{source} has {len(colors)} colours, but the model has {count} classes. "
            "Give one for each class, or none at all."
        )
    return colors[:count]  # a palette is often longer than the list of classes


def voc_color(index: int) -> Color:
    """Pascal VOC's colour: the index's bits 0, 1 and 2 are the top bits of R, G, B, and so on."""
    red, green, blue = (
        sum((index >> (3 * level + channel) & 1) << (7 - level) for level in range(8))
        for channel in range(3)
    )
    return (red, green, blue, None)


def with_alpha(color: Color, alpha: float) -> Sequence[int]:
    """The colour as RGBA. As in jetson-inference, its own alpha wins unless that is 255."""
    red, green, blue, own = color
    return (red, green, blue, round(alpha) if own is None or own == 255 else own)
