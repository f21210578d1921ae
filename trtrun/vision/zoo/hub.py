"""Files from huggingface.co, under the HF_* variables that its own client obeys.

That client's last release for Python 3.6 can no longer follow the site's redirects.
"""

import contextlib
import os
from pathlib import Path
from typing import Dict, NamedTuple

from trtrun.errors import InputError
from trtrun.support import downloads, files

_DEFAULT_TIMEOUT_SECONDS = 30
_LONGEST_TIMEOUT_SECONDS = 86400  # sockets overflow on the huge values that mean "for ever"


class HubFile(NamedTuple):
    repository: str
    revision: str
    name: str
    sha256: str


def fetch(file: HubFile) -> Path:
    """A checked copy: from trtrun's cache, from Hugging Face's, or else downloaded."""
    folder = file.repository.replace("/", "--")
    target = files.cache_root() / "demo" / f"{folder}--{file.name}"
    for path in (target, *_hub_cache().glob(f"models--{folder}/snapshots/*/{file.name}")):
        with contextlib.suppress(OSError):
            if downloads.sha256_of(path) == file.sha256:
                return path
    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    if not endpoint.startswith(("https://", "http://")):
        raise InputError(f"HF_ENDPOINT is '{endpoint}', but it takes an https:// address.")
    url = f"{endpoint}/{file.repository}/resolve/{file.revision}/{file.name}"
    if _is_on("HF_HUB_OFFLINE"):
        raise downloads.DownloadError(
            f"HF_HUB_OFFLINE is set, and no sound copy of {url} is cached. Unset it, or fetch the "
            f"file on another machine and copy it to {target}."
        )
    return downloads.download(
        url,
        target,
        file.sha256,
        headers=_authorization(),
        timeout=_timeout(),
        progress=not _is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
    )


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")


def _hub_cache() -> Path:
    home = os.environ.get("HF_HOME") or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"
    )
    return Path(os.path.expanduser(os.environ.get("HF_HUB_CACHE") or os.path.join(home, "hub")))


def _authorization() -> Dict[str, str]:
    """The header for HF_TOKEN. The files are public, but a company's mirror may want it."""
    token = os.environ.get("HF_TOKEN", "").strip()
    if not token or _is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return {}
    return {"Authorization": f"Bearer {token}"}


def _timeout() -> float:
    text = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or _DEFAULT_TIMEOUT_SECONDS
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return min(float(text), _LONGEST_TIMEOUT_SECONDS)
    raise InputError(f"HF_HUB_DOWNLOAD_TIMEOUT is '{text}', but it takes a number of seconds.")
