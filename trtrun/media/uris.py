"""The URIs that name sources and sinks."""

import re
from typing import NamedTuple

# What comes before a secret, and the secret. A password may hold any character, so where its end
# is not sure, too much is hidden.
_QUOTED = r""""(?:\\.|[^"\\])*"|'[^']*'"""
_KEYS = "pass?|passw(?:or)?d|passphrase|passcode|pwd?|psw?d?|token|secret|auth|key"
_SECRETS = [
    re.compile(pattern, re.DOTALL | re.IGNORECASE)
    for pattern in (
        r"(://[^:/]*:|:(?!//))(.*)(?=@)",  # user:password@host
        rf"(\s[\w-]*(?:{_KEYS})\s*=\s*)({_QUOTED}|.*?(?=\s+!|$))",  # an element's property
        rf"((?:{_KEYS})=)(.*?)(?=&\w+=|\s+!|$)",  # in a path or a query
    )
]


class SplitUri(NamedTuple):
    scheme: str  # in lower case
    rest: str


def split_scheme(uri: str) -> SplitUri:
    """Split a URI at its "://". A plain path has the scheme "file"."""
    match = re.fullmatch(r"([A-Za-z][A-Za-z0-9]*)://(.*)", uri, re.DOTALL)
    return SplitUri(match.group(1).lower(), match.group(2)) if match else SplitUri("file", uri)


def without_password(uri: str) -> str:
    """A URI or a pipeline, however mistyped, with *** for all that may be a password."""
    for pattern in _SECRETS:
        uri = pattern.sub(r"\1***", uri)
    return uri


def without_secrets_of(uri: str, message: str) -> str:
    """Another library's message about `uri`, which may quote any part of it."""
    secrets = [match.group(2) for pattern in _SECRETS for match in pattern.finditer(uri)]
    words = {word for secret in secrets for word in re.findall(r"\w+", secret)}
    return re.sub(r"\w+", lambda word: "***" if word.group() in words else word.group(), message)
