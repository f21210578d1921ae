"""`classes=`, as a flag for each class id, which the kernel and NumPy both read."""

import difflib
import numbers
import re
from typing import Any, List, Optional, Sequence

import numpy as np

from trtrun.errors import InputError
from trtrun.support.checks import check_count, option_error
from trtrun.vision.classes import unnamed

_LARGEST_ID = 65535


def read_classes(classes: Any) -> Optional[List[Any]]:
    """The labels and ids in the option, which may be a single one."""
    if classes is None:
        return None
    is_single = isinstance(classes, str) or not hasattr(classes, "__iter__")
    wanted = [classes] if is_single else list(classes)
    if not wanted or not all(isinstance(item, (str, numbers.Integral)) for item in wanted):
        raise option_error(classes, "classes", "a list of labels or ids, or None for all")
    return wanted


def wanted_flags(
    wanted: Optional[Sequence[Any]], labels: Sequence[str], first_id: int
) -> Optional[np.ndarray]:
    """A flag for each class up to the last wanted. The model's class 0 is `labels[first_id]`."""
    if wanted is None:
        return None
    ids = []
    for item in wanted:
        # A label goes before an id, as a speed sign's class may be called "30".
        if isinstance(item, str) and item.lower() in map(str.lower, labels):
            ids += [i for i, label in enumerate(labels) if label.lower() == item.lower()]
        elif not isinstance(item, str) or re.fullmatch("[0-9]{1,9}", item):
            last = len(labels) - 1 if labels else _LARGEST_ID
            number = int(item) if isinstance(item, str) else item
            ids.append(check_count(number, "an id in classes", 0, last))
        else:
            near = difflib.get_close_matches(item.lower(), labels, 3) or labels[:10]
            hint = f"Among them are {', '.join(map(repr, near))}."
            if not labels or labels[0] == unnamed(0):
                hint = "Pass labels=, or the class's id."
            raise InputError(f"classes holds {item!r}, which is none of the labels. {hint}")
    return np.isin(np.arange(max(ids) + 1) + first_id, ids)


def is_wanted(class_ids: np.ndarray, flags: Optional[np.ndarray]) -> np.ndarray:
    """Which ids have their flag set. What is no id at all passes, to be reported later."""
    if flags is None:
        return np.ones(len(class_ids), bool)
    return ~is_class_id(class_ids) | np.isin(class_ids, np.flatnonzero(flags))


def is_class_id(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values >= 0) & (values == np.floor(values))
