"""The shell turns an unquoted glob of two files into an input and an output. This saves the second.

To let a command be repeated, each result is noted in the cache, and such a file may be replaced.
"""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Iterator

from trtrun.errors import InputError
from trtrun.support.files import cache_root

_NOTE_VERSION = 1


@contextlib.contextmanager
def guard_against_a_glob(
    source: str, output: str, overwrite: bool, is_alone: bool = False
) -> Iterator[None]:
    """Enter it before the output opens, and leave it after that has closed.

    `is_alone` says that --camera gave the source, so that the output stands where an input would.
    """
    before = _stamp(output)
    is_at_risk = before and not overwrite and (is_alone or _one_glob_finds(source, output))
    if is_at_risk and before != _noted(output):
        advice = (
            "leave out --camera" if is_alone else 'put the glob in quotes, as in "photos/*.jpg"'
        )
        raise InputError(
            f"The output {output} exists, and trtrun did not write it. If it is meant as an input, "
            f"{advice}. To replace it, pass --overwrite."
        )
    try:
        yield
    finally:
        after = _stamp(output)
        if after and after != before:
            with contextlib.suppress(OSError):  # the next run then asks for --overwrite
                _note(output).parent.mkdir(parents=True, exist_ok=True)
                _note(output).write_bytes(after)


def _one_glob_finds(first: str, second: str) -> bool:
    """As `photos/*` or `*/photo.jpg` would. A file given as both is VideoOutput's to refuse."""
    if not os.path.isfile(first) or os.path.samefile(first, second):
        return False
    return any(a == b for a, b in zip(os.path.split(first), os.path.split(second)))


def _stamp(path: str) -> bytes:
    """Empty where there is nothing to lose."""
    if not (os.path.isfile(path) and os.path.getsize(path)):
        return b""
    status = os.stat(path)
    return f"{_NOTE_VERSION} {status.st_size} {status.st_mtime_ns}".encode()


def _note(path: str) -> Path:
    digest = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
    return cache_root() / "results" / digest[:32]


def _noted(path: str) -> bytes:
    try:
        return _note(path).read_bytes()
    except OSError:
        return b""
