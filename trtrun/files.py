"""Files that survive a power cut or a second writer, and where the cache lives."""

import contextlib
import fcntl
import os
import shutil
from pathlib import Path
from typing import Callable, Iterator, Optional, Union

from trtrun.errors import Error

PathLike = Union[str, "os.PathLike[str]"]


class WriteError(Error, OSError):
    """A file could not be written. What it held before is untouched."""


def cache_root() -> Path:
    """The cache folder, which may not exist yet."""
    chosen = os.environ.get("TRTRUN_CACHE")
    if chosen:
        return Path(os.path.expanduser(chosen))
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")) / "trtrun"


def write_atomically(path: PathLike, data: bytes) -> None:
    """Leave either the old file or all of `data`, whenever the process or the power stops."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # a pipe or a device must not be replaced by a file
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise WriteError(f"cannot write {os.fspath(path)}: {error.strerror or error}.") from None


@contextlib.contextmanager
def claim(path: Path, on_wait: Optional[Callable[[], None]] = None) -> Iterator[int]:
    """Create `path`, hold it against other processes and threads, and remove it afterwards.

    Gives its descriptor. `on_wait` is called before waiting for another holder, and may raise.
    The claim of a killed process ends with it, and the next one takes its file over.
    """
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            _lock(descriptor, on_wait)
            if _is_at(descriptor, path):  # else the holder before us removed or renamed it
                try:
                    yield descriptor
                finally:
                    with contextlib.suppress(OSError):
                        if _is_at(descriptor, path):
                            path.unlink()
                return
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork since then would keep it locked
            os.close(descriptor)


def _replace(target: Path, data: bytes) -> None:
    partial = target.with_name(f".{target.name[:60]}.part")
    with claim(partial) as descriptor:
        with open(descriptor, "wb", closefd=False) as file:
            file.truncate()
            file.write(data)
        with contextlib.suppress(OSError):
            shutil.copymode(str(target), str(partial))
        os.fsync(descriptor)
        os.replace(partial, target)


def _lock(descriptor: int, on_wait: Optional[Callable[[], None]]) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        if on_wait:
            on_wait()
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:
        pass  # some network file systems have no locks; a lone writer needs none


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
