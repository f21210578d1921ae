"""The host, port and password in the URI of a network output."""

import ipaddress
import logging
import re
import socket
from typing import NamedTuple, Optional, Tuple
from urllib.parse import unquote

from trtrun.errors import InputError
from trtrun.media.reader import VideoError
from trtrun.media.uris import split_scheme

logger = logging.getLogger("trtrun.vision")

# The limits of each server.
MOST_VIEWERS = 8
MOST_CONNECTIONS = 32  # viewers, and those that have yet to ask for the picture
SECONDS_TO_ASK = 10.0
SECONDS_TO_SEND = 10.0  # a viewer that takes nothing for this long is dropped

_FORMS = {
    "http": "http://HOST:PORT, http://@:PORT or http://USER:PASSWORD@HOST:PORT",
    "rtp": "rtp://HOST:PORT, the viewer's address, with no password",
    "rtsp": "rtsp://HOST:PORT/NAME, rtsp://@:PORT/NAME or rtsp://USER:PASSWORD@HOST:PORT/NAME",
}
_PATHS = {"http": "/?", "rtp": "/?", "rtsp": r"(/[A-Za-z0-9_.~-]+)+/?"}
# Up to the last @, all is the login, so a password may hold any character.
_PARTS = re.compile(
    r"(?:(?P<login>.*?)@@?)?(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]*):(?P<port>[0-9]{1,5})"
    r"(?P<path>/[^@]*)?",
    re.DOTALL,
)


class Address(NamedTuple):
    name: str  # the URI with no password, for messages
    ip: str
    port: int
    path: str
    login: Optional[Tuple[str, str]]  # user and password

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.ip).is_loopback

    def announce(self) -> None:
        """Log that a server listens here, and warn if anybody may watch."""
        logger.info("The picture is at %s", self.name)
        if not (self.login or self.is_loopback):
            logger.warning(
                "%s has no password, so anyone on the network can watch. Put USER:PASSWORD@ before "
                "the host, or listen on 127.0.0.1.",
                self.name,
            )

    def cannot_listen(self, reason: object) -> VideoError:
        return VideoError(
            f"Cannot listen at {self.name}: {reason}. It takes an address of this machine, or @ "
            "for all of them, and a free port from 1024 up."
        )


def parse_address(uri: str) -> Address:
    scheme, rest = split_scheme(uri)
    # The URI is not repeated: in a malformed one, any part may be the password.
    malformed = InputError(f"The {scheme}:// output is malformed. It takes {_FORMS[scheme]}.")
    parts = _PARTS.fullmatch(rest)
    if not parts:
        raise malformed
    host, port, path = parts["host"], int(parts["port"]), parts["path"] or ""
    user, _, password = (unquote(part) for part in (parts["login"] or "").partition(":"))
    has_login = bool(parts["login"])
    if (
        not 0 < port < 65536
        or not re.fullmatch(_PATHS[scheme], path)
        or not (host or "@" in rest)  # or an unset $HOST would open every interface
        or (has_login and not (user and password and (user + password).isprintable()))
        or (scheme == "rtp" and (has_login or not host))
    ):
        raise malformed
    host, path = host or "0.0.0.0", path.rstrip("/")
    name = f"{scheme}://{user + ':***@' if has_login else ''}{host}:{port}{path}"
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise VideoError(f"Cannot find the host of {name}: {error}.") from None
    ip = min(found, key=lambda each: each[0] != socket.AF_INET)[4][0]  # IPv4 if there is one
    return Address(name, str(ip), port, path, (user, password) if has_login else None)
