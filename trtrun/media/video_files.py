"""Frames into image files, and the check that an output is no input."""

import re
from pathlib import Path
from typing import Optional, Sequence, Tuple

import numpy as np

from trtrun.errors import InputError
from trtrun.media.images import save_image
from trtrun.media.sink import Sink

# What stands before the first counter, and the counter's width. "%%" starts no counter.
_COUNTER = re.compile(r"((?:%%|%(?!%)|[^%])*?)(?:%(0\d)?[id]|\*)", re.DOTALL)


def refuse_to_overwrite(targets: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Raise if a target is one of the inputs, also by a link or another spelling of its path."""
    taken = {_identity(file) for file in inputs} - {None}
    for target in targets:
        if _identity(target) in taken:
            raise InputError(f"The output {target} is also an input. Choose another name for it.")


def unescaped(name: str) -> str:
    return name.replace("%%", "%")


class ImageFiles(Sink):
    """Writes `out_%i.jpg`, `out_%04d.jpg` or `out_*.jpg` from 0 up, or one name again and again."""

    def __init__(self, pattern: Path, inputs: Sequence[Path]) -> None:
        self._folder = pattern.parent
        self._count = 0
        counter = _COUNTER.match(pattern.name)
        self.is_numbered = counter is not None
        if counter:
            self._before = unescaped(counter.group(1))
            self._width = counter.group(2) or ""
            self._after = unescaped(pattern.name[counter.end() :])
            name = re.compile(re.escape(self._before) + r"\d+" + re.escape(self._after))
            targets = [file for file in self._folder.glob("*") if name.fullmatch(file.name)]
        else:
            self._before, self._width, self._after = unescaped(pattern.name), "", ""
            targets = [self._folder / self._before]
        refuse_to_overwrite(targets, inputs)

    def write(self, image: np.ndarray, title: str) -> None:
        number = format(self._count, self._width) if self.is_numbered else ""
        save_image(self._folder / (self._before + number + self._after), image)
        self._count += 1

    def close(self) -> None:
        """Each image is complete once it is written."""


def _identity(path: Path) -> Optional[Tuple[int, int]]:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
