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
from typing import IO, Iterator, List, NamedTuple, Optional, Tuple

from trtrun.support import files

logger = logging.getLogger(__name__)

_FORMAT = b"trtrun-cache 1 "
_MAX_LINE_BYTES = 1 << 16
_NOTE_ENDS = 500  # a long note loses its middle, since its end names the machine
_ENTRY = re.compile(r"([\w-]+)-[0-9a-f]{32}\.trtrun")
_LEFTOVER = re.compile(r"\.[\w-]+-[0-9a-f]{32}\.trtrun\.(part|lock)")


class Entry(NamedTuple):
    kind: str
    path: Path
    size: int
    written: float
    note: str


class Content(NamedTuple):
    note: str
    data: bytes


def read(kind: str, key: str) -> Optional[bytes]:
    """Return an entry's data, or None. A damaged entry is removed, with a warning."""
    content = read_file(_path(kind, key).name)
    return content.data if content else None


def write(kind: str, key: str, data: bytes, note: str = "") -> None:
    """Store an entry atomically. `note` is what `trtrun cache` shows for it."""
    if len(note) > 2 * _NOTE_ENDS:
        note = f"{note[:_NOTE_ENDS]}...{note[-_NOTE_ENDS:]}"
    try:
        write_file(_path(kind, key).name, Content(note, data))
    except OSError as error:
        logger.warning(
            "The %s entry is not cached, so the next start makes it again. Set TRTRUN_CACHE to "
            "a writable folder with free space. The cause: %s",
            kind,
            error,
        )


def read_file(name: str) -> Optional[Content]:
    """Like `read`, for the entry with this file name."""
    path = files.cache_root() / name
    try:
        with path.open("rb") as file:
            content = decode(name, file, os.fstat(file.fileno()).st_size)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        logger.warning("Cannot read the cache entry %s: %s.", path, error.strerror)
        return None
    if content is None:
        logger.warning("The cache entry %s is damaged, and will be rebuilt.", path)
        with contextlib.suppress(OSError):
            path.unlink()
    return content


def write_file(name: str, content: Content) -> None:
    """Like `write`, for the entry with this file name. A failure raises `OSError`."""
    files.cache_root().mkdir(parents=True, exist_ok=True)
    _remove_leftovers()
    files.write_atomically(files.cache_root() / name, *encode(name, content))


def encode(name: str, content: Content) -> Tuple[bytes, ...]:
    """Return the pieces of an entry's file."""
    header = json.dumps({"name": name, "note": content.note}).encode() + b"\n"
    return _checksum_line(header, content.data), header, content.data


def decode(name: str, file: IO[bytes], size: int) -> Optional[Content]:
    """Read an entry's file of `size` bytes. Return None if it is damaged, or has another name."""
    first, header = file.readline(_MAX_LINE_BYTES), file.readline(_MAX_LINE_BYTES)
    if _field(header, "name") != name:
        return None
    data = file.read(size)
    return Content(_field(header, "note"), data) if first == _checksum_line(header, data) else None


def kind_of(name: str) -> Optional[str]:
    """Return the kind of the entry with this file name, or None if no entry is named so."""
    match = _ENTRY.fullmatch(name)
    return match.group(1) if match else None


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
        kind = kind_of(path.name)
        if kind:
            with contextlib.suppress(OSError), path.open("rb") as file:
                file.readline(_MAX_LINE_BYTES)
                note = _field(file.readline(_MAX_LINE_BYTES), "note")
                status = os.fstat(file.fileno())
                found.append(Entry(kind, path, status.st_size, status.st_mtime, note))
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
