"""Files that survive a power cut or a second writer, and where the cache lives."""

import contextlib
import fcntl
import os
import shutil
from pathlib import Path
from typing import BinaryIO, Callable, Iterator, List, Optional, Tuple, Union

from trtrun.errors import Error, InputError

PathLike = Union[str, "os.PathLike[str]"]


class WriteError(Error, OSError):
    """A file could not be written. What it held before is untouched."""


def cache_root() -> Path:
    """The cache folder, which may not exist yet."""
    chosen = os.environ.get("TRTRUN_CACHE")
    if chosen:
        return Path(os.path.expanduser(chosen))
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")) / "trtrun"


def stamp(path: Path) -> List[Tuple[int, int, int]]:
    """A value that changes when the file, or a link on the way to it, is written or replaced."""
    links = [part.lstat() for part in (path, *path.parents) if part.is_symlink()]
    return [(s.st_ino, s.st_size, s.st_ctime_ns) for s in (path.stat(), *links)]


def check_target(path: PathLike) -> None:
    """Find out now, not after minutes of work, that `path` cannot be written."""
    full = os.path.expanduser(path)
    try:
        folder = os.path.dirname(os.path.realpath(full))
        is_special = os.path.exists(full) and not os.path.isfile(full)
        if "\0" in os.fsdecode(full):  # from Python 3.8 on, os.path only answers False
            fault = "its name holds a null character"
        elif os.path.isdir(full) or not os.path.basename(full):
            fault = "it is a folder. Add a file name"
        elif not os.path.isdir(folder):
            fault = f"there is no folder {folder}"
        elif os.path.exists(full) and not os.access(full, os.W_OK):
            fault = "it is read-only"
        elif not is_special and not os.access(folder, os.W_OK):
            fault = "its folder is read-only"
        else:
            return
    except ValueError as error:
        fault = str(error)
    raise InputError(f"cannot write '{os.fspath(path)}': {fault}.")


def write_atomically(path: PathLike, *pieces: bytes) -> None:
    """Leave either the old file or all of `pieces`, whenever the process or the power stops."""
    with open_atomically(path) as file:
        file.writelines(pieces)


@contextlib.contextmanager
def open_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Open a new file that takes the place of `path` if the block ends without an error."""
    full = os.path.expanduser(path)
    try:
        # A pipe or a device must not be replaced by a file.
        is_special = os.path.exists(full) and not os.path.isfile(full)
        with open(full, "wb") if is_special else _replacing(Path(os.path.realpath(full))) as file:
            yield file
    except OSError as error:
        raise WriteError(f"cannot write {os.fspath(path)}: {error.strerror or error}.") from None


@contextlib.contextmanager
def claim(path: Path, on_wait: Optional[Callable[[], None]] = None) -> Iterator[int]:
    """Create `path`, hold it against other processes and threads, and remove it afterwards.

    Gives its descriptor. `on_wait` is called once before waiting for others, and may raise.
    The claim of a killed process ends with it, and the next one takes its file over.
    """
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            if _lock(descriptor, on_wait):
                on_wait = None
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


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    partial = target.with_name(f".{target.name[:60]}.part")
    with claim(partial) as descriptor:
        with open(descriptor, "wb", closefd=False) as file:
            file.truncate()
            yield file
        with contextlib.suppress(OSError):
            shutil.copymode(str(target), str(partial))
        os.fsync(descriptor)
        os.replace(partial, target)


def _lock(descriptor: int, on_wait: Optional[Callable[[], None]]) -> bool:
    """Returns whether it had to wait."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        if on_wait:
            on_wait()
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return True
    except OSError:
        pass  # some network file systems have no locks; a lone writer needs none
    return False


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
