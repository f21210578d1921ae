"""The rtsp:// output, on GStreamer's RTSP server. It encodes only while somebody is connected."""

import collections
import contextlib
import functools
import logging
import socket
import threading
import time
from typing import Any, Deque, Dict, Optional, Set, Tuple

import numpy as np

from trtrun.errors import InputError
from trtrun.media import addresses, gstreamer
from trtrun.media.addresses import Address
from trtrun.media.sink import Sink, SinkOptions
from trtrun.media.video_pipeline import Feeder, appsrc, describe_error, describe_rtp, need_binding

logger = logging.getLogger("trtrun.vision")

_ROLE = "viewer"
_SECONDS_TO_POLL = 0.05
_SECONDS_TO_STOP = 5.0

_servers: Dict[Tuple[str, int], "_Server"] = {}  # outputs on one port share a server
_servers_lock = threading.RLock()  # the collector may close one output while another opens


class RtspStream(Sink):
    """One name on a server. Its viewers share a pipeline, which the first of them starts."""

    def __init__(self, uri: str, options: SinkOptions) -> None:
        self._address = address = addresses.parse_address(uri)
        need_binding(address.name, "GstRtsp", "GstRtspServer")
        self._rate = options.video_rate
        self._feeder: Optional[Feeder] = None
        self._held: Any = None  # the media, once it has had a frame
        self._lock = threading.Lock()
        self._failure = ""
        self._is_closed = False
        self._factory = factory = _factory_class()()
        factory.set_launch(f"( {appsrc(is_live=True)} ! {describe_rtp(address.name, options)} )")
        factory.set_shared(True)
        # UDP would open more ports, on every interface.
        factory.set_protocols(gstreamer.load("GstRtsp").RTSPLowerTrans.TCP)
        self._handler = factory.connect("media-configure", self._configure)
        with _servers_lock:
            self._server = _servers.get((address.ip, address.port)) or _Server(address)
            self._server.mount(address, factory)
        address.announce()

    def write(self, image: np.ndarray, title: str) -> None:
        if self._failure:
            self._start_anew()
        feeder = self._feeder
        if feeder and self._server.has_clients and not feeder.is_full:
            feeder.push(image)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            held, feeder = self._held, self._feeder
            self._held = self._feeder = None
        if feeder and held:
            feeder.element.emit("end-of-stream")  # for viewers, if the server lives on
        elif feeder:
            _abort(feeder)
        with _servers_lock:
            self._server.unmount(self._address)
        self._factory.disconnect(self._handler)
        if held:
            held.unprepare()

    def _start_anew(self) -> None:
        """Drop a pipeline that failed. It raises nothing, or a viewer could end the program."""
        logger.warning("Cannot stream %s: %s.", self._address.name, self._failure)
        with self._lock:
            held, self._held, self._failure = self._held, None, ""
        if held:
            self._server.drop_clients()
            held.unprepare()

    def _configure(self, factory: Any, media: Any) -> None:
        pipeline = media.get_element().get_parent()
        feeder, bus = Feeder(pipeline, self._rate), pipeline.get_bus()
        bus.enable_sync_message_emission()
        bus.connect("sync-message::error", self._note_failure)
        media.connect("prepared", self._hold)
        with self._lock:
            if self._is_closed:
                _abort(feeder)
            else:
                self._feeder, self._held = feeder, None  # 1.14 ends even a held one

    def _hold(self, media: Any) -> None:
        """Keep the pipeline between viewers. One who came while it was torn down would fail."""
        with self._lock:
            if not (self._held or self._is_closed):
                self._held = media
                media.prepare(None)

    def _note_failure(self, bus: Any, message: Any) -> None:
        self._failure = self._failure or describe_error(message)


@functools.lru_cache(maxsize=None)
def _factory_class() -> Any:
    base: Any = gstreamer.load("GstRtspServer").RTSPMediaFactory

    class Factory(base):
        def do_gen_key(self, url: Any) -> str:
            """One pipeline for all. By default, a query or a tunnel's port starts another."""
            return "all"

    return Factory


def _abort(feeder: Feeder) -> None:
    """Fail a pipeline, which frees the clients that wait for its first frame."""
    error = gstreamer.load("GLib").Error("The output is closed")
    feeder.element.post_message(gstreamer.load().Message.new_error(feeder.element, error, ""))


class _Server:
    """Listens on one port, in a thread of its own, for as long as a name is mounted."""

    def __init__(self, address: Address) -> None:
        self._glib, rtsp = gstreamer.load("GLib"), gstreamer.load("GstRtspServer")
        self._login = address.login
        self._paths: Set[str] = set()
        self._clients: Dict[Any, Tuple[Any, float]] = {}  # its socket, and when it needs a session
        # GStreamer 1.14 touches a session for each packet that was under way when it ended.
        self._ended: Deque[Any] = collections.deque(maxlen=addresses.MOST_CONNECTIONS)
        self._server = server = rtsp.RTSPServer(address=address.ip, service=str(address.port))
        server.set_backlog(addresses.MOST_CONNECTIONS)
        server.get_session_pool().set_max_sessions(addresses.MOST_VIEWERS)
        # A thread each, since a client that waits for the first frame holds its thread.
        server.get_thread_pool().set_max_threads(addresses.MOST_CONNECTIONS)
        if address.login:
            server.set_auth(_authentication(*address.login))
        try:
            server.create_socket(None).close()  # `attach` would fail without a reason
        except self._glib.Error as error:
            raise address.cannot_listen(error.message.rpartition(": ")[2]) from None
        self._context = self._glib.MainContext()
        self._listener = server.attach(self._context)
        if not self._listener:
            raise address.cannot_listen("the port was just taken")
        self._handler = server.connect("client-connected", self._admit)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="trtrun-rtsp", daemon=True)
        self._thread.start()

    @property
    def has_clients(self) -> bool:
        return bool(self._clients)

    def mount(self, address: Address, factory: Any) -> None:
        if address.path in self._paths:
            raise InputError(f"{address.name} is another output already. Choose another name.")
        if address.login != self._login:
            raise InputError(f"{address.name} shares its port, so it needs the same password too.")
        permissions = gstreamer.load("GstRtspServer").RTSPPermissions()
        for permission in ("media.factory.access", "media.factory.construct"):
            permissions.add_permission_for_role(_ROLE, permission, True)
        factory.set_permissions(permissions)
        self._server.get_mount_points().add_factory(address.path, factory)
        self._paths.add(address.path)
        _servers[address.ip, address.port] = self

    def unmount(self, address: Address) -> None:
        self._server.get_mount_points().remove_factory(address.path)
        self._paths.remove(address.path)
        if not self._paths:
            del _servers[address.ip, address.port]
            self._stopping.set()
            if threading.current_thread() is not self._thread:
                self._thread.join()

    def drop_clients(self) -> None:
        for connection, _ in self._clients.copy().values():
            self._hang_up(connection)

    def _run(self) -> None:
        # Not GLib's MainLoop, which takes Ctrl-C from Python in JetPack 4's PyGObject.
        while not self._stopping.wait(0 if self._context.iteration(False) else _SECONDS_TO_POLL):
            self._drop_idle_clients()
        self._context.find_source_by_id(self._listener).destroy()
        self._server.disconnect(self._handler)
        self.drop_clients()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while self._clients and time.monotonic() < deadline:
            time.sleep(0.01)

    def _drop_idle_clients(self) -> None:
        self._server.get_session_pool().cleanup()
        for client, (connection, deadline) in self._clients.copy().items():
            if time.monotonic() > deadline and not client.session_filter(None):
                self._hang_up(connection)

    def _admit(self, server: Any, client: Any) -> None:
        connection = client.get_connection().get_read_socket()
        if len(self._clients) >= addresses.MOST_CONNECTIONS:
            self._hang_up(connection)
            return
        milliseconds = int(1000 * addresses.SECONDS_TO_SEND)
        connection.set_option(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        self._clients[client] = connection, time.monotonic() + addresses.SECONDS_TO_ASK
        sessions: Deque[Any] = collections.deque(maxlen=addresses.MOST_VIEWERS)
        client.connect("new-session", lambda _, session: sessions.append(session))
        client.connect("closed", self._forget, sessions)

    def _forget(self, client: Any, sessions: Deque[Any]) -> None:
        """Free a viewer's place now. The pool would keep it for a minute."""
        for session in sessions:
            for media in session.filter(None):
                media.set_state(gstreamer.load().State.NULL)
                session.release_media(media)
            self._server.get_session_pool().remove(session)
        self._ended.extend(sessions)
        del self._clients[client]

    def _hang_up(self, connection: Any) -> None:
        """The client's thread then cleans up. `RTSPClient.close` is not safe from any other."""
        with contextlib.suppress(self._glib.Error):
            connection.shutdown(True, True)


def _authentication(user: str, password: str) -> Any:
    rtsp, methods = gstreamer.load("GstRtspServer"), gstreamer.load("GstRtsp").RTSPAuthMethod
    token = rtsp.RTSPToken()
    token.set_string("media.factory.role", _ROLE)
    auth = rtsp.RTSPAuth()
    auth.set_supported_methods(methods.DIGEST)  # which keeps the password off the wire
    auth.add_digest(user, password, token)
    return auth
