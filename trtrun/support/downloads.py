"""Downloads that are checked, and either arrive whole or leave nothing behind."""

import contextlib
import hashlib
import logging
import os
import uuid
from pathlib import Path
from typing import Dict, Iterator, Optional, Union

from trtrun.errors import Error
from trtrun.support.terminal import printable
from trtrun.support.units import format_bytes

logger = logging.getLogger("trtrun.downloads")

_CHUNK_BYTES = 1 << 16
_STEPS = 5  # how many times a download logs its progress


class DownloadError(Error):
    """A file could not be fetched, or is not the file that was expected."""


def download(
    url: str,
    target: Union[str, Path],
    sha256: Optional[str],
    headers: Optional[Dict[str, str]] = None,
    *,
    timeout: float = 30,
    progress: bool = True,
) -> Path:
    """Fetch `url` to `target`, unless it is there already.

    `sha256` is the expected digest, or None if none is known. `headers` go with the first request
    only. `timeout` is the seconds to wait for data. `progress` logs how much has arrived.
    """
    target = Path(target)
    if target.is_file() and sha256 in (None, sha256_of(target)):
        return target
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            for chunk in _fetch(url, headers or {}, target, timeout, progress):
                file.write(chunk)
            file.flush()
            os.fsync(file.fileno())
        if sha256 not in (None, sha256_of(partial)):
            raise DownloadError(
                f"{url} gave a file with SHA-256 {sha256_of(partial)}, not {sha256}, so it was "
                "thrown away. A proxy or a login page may have answered in its place."
            )
        partial.replace(target)
    except OSError as error:
        raise DownloadError(f"Cannot write {target}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    return target


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for chunk in iter(lambda: file.read(_CHUNK_BYTES), b""):
            digest.update(chunk)
    return digest.hexdigest()


def _fetch(
    url: str, headers: Dict[str, str], target: Path, timeout: float, progress: bool
) -> Iterator[bytes]:
    import http.client  # these are slow to import, and most starts download nothing
    import urllib.error
    import urllib.request

    by_hand = f"You can also fetch it on another machine and copy it to {target}."
    request = urllib.request.Request(url)
    for name, value in headers.items():
        request.add_unredirected_header(name, value)  # a token must not follow a redirect
    received = 0
    try:
        with urllib.request.urlopen(request, timeout=timeout) as response:
            length = response.headers.get("Content-Length", "")
            total = int(length) if length.isdecimal() else None
            logger.info(
                "Downloading %s (%s)", url, format_bytes(total) if total else "size unknown"
            )
            for chunk in iter(lambda: response.read(_CHUNK_BYTES), b""):
                before, received = received, received + len(chunk)
                if progress and total and _STEPS * received // total > _STEPS * before // total:
                    logger.info("%s: %d%%", printable(target.name), 100 * received // total)
                yield chunk
    except urllib.error.HTTPError as error:
        error.close()
        raise DownloadError(f"{url} answered {error.code} {error.reason}. {by_hand}") from error
    except (OSError, http.client.HTTPException) as error:
        raise DownloadError(
            f"Cannot download {url}: {getattr(error, 'reason', error)}. Either there is no "
            f"network, or the server is down. {by_hand}"
        ) from error
    if total is not None and received != total:
        raise DownloadError(f"{url} broke off after {received} of {total} bytes. Try again.")
