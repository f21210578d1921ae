"""The cache on disk. A failure to read or write it gives a warning, never an error.

An entry is one file: a line with the format's version and the SHA-256 of all that follows, a line
of JSON with the entry's own name and a note for people, then the data.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
from pathlib import Path
from typing import Iterator, List, NamedTuple, Optional, Tuple

from trtrun.support import files

logger = logging.getLogger(__name__)

_FORMAT = b"trtrun-cache 1 "
_MAX_LINE_BYTES = 1 << 16
_ENTRY = re.compile(r"([\w-]+)-[0-9a-f]{32}\.trtrun")
_LEFTOVER = re.compile(r"\.[\w-]+-[0-9a-f]{32}\.trtrun\.(part|lock)")


class Entry(NamedTuple):
    kind: str
    path: Path
    size: int
    written: float
    note: str


def read(kind: str, key: str) -> Optional[bytes]:
    """Return an entry's data, or None. A damaged entry is removed, with a warning."""
    path = _path(kind, key)
    try:
        with path.open("rb") as file:
            first, header = file.readline(_MAX_LINE_BYTES), file.readline(_MAX_LINE_BYTES)
            data = file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        logger.warning("Cannot read the cache entry %s: %s.", path, error.strerror)
        return None
    if first != _checksum_line(header, data) or _field(header, "name") != path.name:
        logger.warning("The cache entry %s is damaged, and will be rebuilt.", path)
        with contextlib.suppress(OSError):
            path.unlink()
        return None
    return data


def write(kind: str, key: str, data: bytes, note: str = "") -> None:
    """Store an entry atomically. `note` is what `trtrun cache` shows for it."""
    path = _path(kind, key)
    header = json.dumps({"name": path.name, "note": note[:1000]}).encode() + b"\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_leftovers()
        files.write_atomically(path, _checksum_line(header, data), header, data)
    except OSError as error:
        logger.warning(
            "The %s entry is not cached, so the next start makes it again. Set TRTRUN_CACHE to "
            "a writable folder with free space. The cause: %s",
            kind,
            error,
        )


def stamp(kind: str, key: str) -> Optional[Tuple[int, int]]:
    """Return a value that changes whenever the entry is written, or None if it is absent."""
    try:
        status = _path(kind, key).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


@contextlib.contextmanager
def making(kind: str, key: str, label: str) -> Iterator[None]:
    """Hold the entry's file lock, so that processes that start together build it only once."""
    path = _path(kind, key)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(
                files.claim(
                    path.with_name(f".{path.name}.lock"),
                    lambda: logger.warning("Waiting for another build of %s to finish.", label),
                )
            )
        yield


def entries() -> List[Entry]:
    """List every entry, the newest first."""
    found = []
    for path in _files():
        match = _ENTRY.fullmatch(path.name)
        if match:
            with contextlib.suppress(OSError), path.open("rb") as file:
                file.readline(_MAX_LINE_BYTES)
                note = _field(file.readline(_MAX_LINE_BYTES), "note")
                status = os.fstat(file.fileno())
                found.append(Entry(match.group(1), path, status.st_size, status.st_mtime, note))
    return sorted(found, key=lambda entry: -entry.written)


def clear() -> List[Entry]:
    """Remove every entry, and no other file of the folder. Returns what was removed."""
    _remove_leftovers()
    removed = entries()
    for entry in removed:
        try:
            entry.path.unlink()
        except FileNotFoundError:
            pass
        except OSError as error:
            raise files.WriteError(f"cannot remove {entry.path}: {error.strerror}.") from None
    return removed


def _path(kind: str, key: str) -> Path:
    digest = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
    return files.cache_root() / f"{kind}-{digest[:32]}.trtrun"


def _checksum_line(header: bytes, data: bytes) -> bytes:
    checksum = hashlib.sha256(header)
    checksum.update(data)
    return _FORMAT + checksum.hexdigest().encode() + b"\n"


def _field(line: bytes, name: str) -> str:
    try:
        return str(json.loads(line.decode())[name])
    except (ValueError, TypeError, KeyError, RecursionError):
        return ""


def _files() -> List[Path]:
    try:
        return list(files.cache_root().iterdir())
    except OSError:
        return []


def _remove_leftovers() -> None:
    """Remove the partial files and lock files of killed processes, which nobody has locked."""

    def skip_if_locked() -> None:
        raise BlockingIOError

    for path in _files():
        if _LEFTOVER.fullmatch(path.name):
            with contextlib.suppress(OSError), files.claim(path, skip_if_locked):
                pass
