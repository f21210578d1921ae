"""The URIs that name sources and sinks."""

import re
from typing import NamedTuple


class SplitUri(NamedTuple):
    scheme: str  # in lower case
    rest: str


def split_scheme(uri: str) -> SplitUri:
    """Split a URI at its "://". A plain path has the scheme "file"."""
    match = re.fullmatch(r"([A-Za-z][A-Za-z0-9]*)://(.*)", uri, re.DOTALL)
    return SplitUri(match.group(1).lower(), match.group(2)) if match else SplitUri("file", uri)


def without_password(uri: str) -> str:
    return re.sub(r"(://[^/:@\s]*:)\S*@", r"\1***@", uri)
