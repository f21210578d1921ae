"""The http:// output: a page with the live picture, which is a stream of JPEGs."""

import base64
import contextlib
import hmac
import http.server
import json
import select
import socket
import socketserver
import threading
import time
from typing import Any, Dict, Optional, Tuple

import numpy as np

from trtrun.media import addresses, opencv
from trtrun.media.images import to_opencv_order
from trtrun.media.sink import Sink, SinkOptions

_JPEG_QUALITY = 80
_SECONDS_TO_REPEAT = 1.0
_SEND_BUFFER_BYTES = 1 << 17  # small, or a slow link would show a backlog and not the present
_MOST_REQUEST_BYTES = 1 << 15
# The script asks for the title each second, and so notices when the program stops or starts again.
_PAGE = b"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>trtrun</title>
<link rel="icon" href="data:,">
<style>
  body { margin: 0; height: 100vh; display: flex; flex-direction: column;
         background: #111; color: #eee; font: 16px sans-serif }
  p { margin: 0; padding: 8px 12px; overflow-wrap: anywhere }
  img { flex: 1; min-height: 0; width: 100%; object-fit: contain }
  img:not([src]) { display: none }
  .stale p { background: #a11 }
  .stale img { opacity: 0.4 }
</style>
<p role="status">trtrun</p>
<noscript><img src="stream.mjpg" alt=""></noscript>
<img alt="">
<script>
  const line = document.querySelector("p"), picture = document.querySelector("img");
  const folder = location.origin + location.pathname;  // fetch refuses a URL with a password
  const viewer = Math.random().toString(36).slice(2);
  let attempt = 0;
  picture.src = `stream.mjpg?${viewer}`;
  async function check() {
    const abort = new AbortController();
    setTimeout(() => abort.abort(), 5000);
    let fault = "";
    try {
      const answer = await fetch(`${folder}status?${viewer}`, {signal: abort.signal});
      const status = await answer.json();
      document.title = status.title;
      if (!status.watching) picture.src = `stream.mjpg?${viewer}&${++attempt}`;
      if (!status.watching && status.full) fault = "Too many viewers. Waiting for a place.";
      else if (status.age === null) fault = "Waiting for the first frame.";
      else if (status.age > 3) fault = `No new frame for ${Math.round(status.age)} s.`;
    } catch (error) {
      fault = "No connection. Trying again.";
    }
    line.textContent = fault || document.title;
    document.body.className = fault ? "stale" : "";
    setTimeout(check, 1000);
  }
  setTimeout(check, 500);
</script>
</html>
"""


class _Picture:
    """The newest frame. The first viewer that wants it encodes it, for all."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.is_closed = False
        self.title = "trtrun"
        self.time: Optional[float] = None
        self._frame: Optional[np.ndarray] = None
        self._number = 0
        self._encoding = threading.Lock()
        self._encoded = (0, b"")

    def replace(self, frame: np.ndarray, title: str) -> None:
        with self.changed:
            self._frame, self.title, self.time = frame, title, time.monotonic()
            self._number += 1
            self.changed.notify_all()

    def after(self, number: int) -> Tuple[int, bytes]:
        """The next frame's number and JPEG, or after a while the last one's again."""
        with self.changed:
            self.changed.wait_for(
                lambda: self._number > number or self.is_closed, _SECONDS_TO_REPEAT
            )
            number, frame = self._number, self._frame
        with self._encoding:
            if number > self._encoded[0]:
                cv2 = opencv.load()
                jpeg = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
                self._encoded = number, jpeg.tobytes()
            return self._encoded


class WebPage(Sink):
    """Serves the page. `write` only copies the frame; each viewer has a thread of its own."""

    def __init__(self, uri: str, options: SinkOptions) -> None:
        options.refuse_encoding()
        opencv.load()
        address = addresses.parse_address(uri)
        try:
            self._server = _Server(address)
        except OSError as error:
            raise address.cannot_listen(error.strerror) from None
        self._thread = threading.Thread(
            target=self._server.serve_forever, args=(0.1,), name="trtrun-http", daemon=True
        )
        self._thread.start()
        address.announce()

    def write(self, image: np.ndarray, title: str) -> None:
        frame = to_opencv_order(image) if image.ndim == 3 else image.copy()
        self._server.picture.replace(frame, str(title))

    def close(self) -> None:
        if not self._thread.is_alive():  # in a forked child, where `shutdown` would never return
            return
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        self._server.drop_connections()


class _Server(socketserver.TCPServer):
    allow_reuse_address = True
    request_queue_size = addresses.MOST_CONNECTIONS

    def __init__(self, address: addresses.Address) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.ip else socket.AF_INET
        super().__init__((address.ip, address.port), _Handler)
        self.login = ":".join(address.login).encode("utf-8") if address.login else None
        self.picture = _Picture()
        self.lock = threading.Lock()
        self.viewers: Dict[socket.socket, str] = {}  # the name that each one's page gave itself
        self._connections: Dict[socket.socket, Tuple[threading.Thread, float]] = {}

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return len(self._connections) < addresses.MOST_CONNECTIONS

    def process_request(self, request: Any, client_address: Any) -> None:
        thread = threading.Thread(
            target=self._serve, args=(request, client_address), name="trtrun-viewer", daemon=True
        )
        with self.lock:
            thread.start()
            self._connections[request] = thread, time.monotonic() + addresses.SECONDS_TO_ASK

    def service_actions(self) -> None:
        with self.lock:
            for connection, (_, deadline) in self._connections.items():
                if connection not in self.viewers and time.monotonic() > deadline:
                    _hang_up(connection)

    def drop_connections(self) -> None:
        with self.picture.changed:
            self.picture.is_closed = True
            self.picture.changed.notify_all()
        with self.lock:
            threads = [thread for thread, _ in self._connections.values()]
            for connection in self._connections:
                _hang_up(connection)
        for thread in threads:
            thread.join()

    def _serve(self, connection: socket.socket, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):  # the viewer has left
                self.finish_request(connection, client_address)
        finally:
            with self.lock:
                del self._connections[connection]
                self.viewers.pop(connection, None)
                self.shutdown_request(connection)


class _Request:
    """Reads a request's lines up to a limit. http.server alone would take 6 MiB of headers."""

    def __init__(self, file: Any) -> None:
        self._file, self._left = file, _MOST_REQUEST_BYTES
        self.close = file.close

    def readline(self, most: int) -> bytes:
        line: bytes = self._file.readline(min(most, self._left))
        self._left -= len(line)
        if not self._left:
            raise ConnectionAbortedError("the request is too long")
        return line


class _Handler(http.server.BaseHTTPRequestHandler):
    server: _Server
    timeout = addresses.SECONDS_TO_SEND
    disable_nagle_algorithm = True

    def setup(self) -> None:
        super().setup()
        self.rfile: Any = _Request(self.rfile)

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        viewer = query.partition("&")[0]
        if not self._is_allowed():
            challenge = ("WWW-Authenticate", 'Basic realm="trtrun", charset="UTF-8"')
            self._answer(401, "text/plain", b"This needs a user and a password.\n", challenge)
        elif path == "/":
            self._answer(200, "text/html; charset=utf-8", _PAGE)
        elif path == "/status":
            self._answer(200, "application/json", self._status(viewer))
        elif path == "/stream.mjpg":
            self._stream(viewer)
        else:
            self._answer(404, "text/plain", b"The picture is at / and /stream.mjpg.\n")

    def log_message(self, *arguments: Any) -> None:
        """A request is a stranger's text, and the page makes one every second."""

    def _is_allowed(self) -> bool:
        if not self.server.login:
            return True
        scheme, _, given = str(self.headers.get("Authorization", "")).partition(" ")
        expected = base64.b64encode(self.server.login)
        is_right = hmac.compare_digest(given.strip().encode("utf-8", "replace"), expected)
        return is_right and scheme.lower() == "basic"

    def _status(self, viewer: str) -> bytes:
        picture = self.server.picture
        with self.server.lock:
            viewers = list(self.server.viewers.values())
        status = {
            "title": picture.title,
            "age": picture.time and time.monotonic() - picture.time,
            "watching": viewer in viewers,
            "full": len(viewers) >= addresses.MOST_VIEWERS,
        }
        return json.dumps(status).encode()

    def _stream(self, viewer: str) -> None:
        server, picture = self.server, self.server.picture
        with server.lock:
            if len(server.viewers) < addresses.MOST_VIEWERS:
                server.viewers[self.connection] = viewer
        if self.connection not in server.viewers:
            self._answer(503, "text/plain", b"There are too many viewers.\n")
            return
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self._answer(200, "multipart/x-mixed-replace; boundary=frame", b"--frame\r\n")
        left = select.poll()
        left.register(self.connection, select.POLLIN)
        number = 0
        while not (picture.is_closed or left.poll(0)):
            number, jpeg = picture.after(number)
            if jpeg:  # with the boundary after it, which is when a player shows it
                head = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                self.connection.sendall(head + jpeg + b"\r\n--frame\r\n")

    def _answer(self, status: int, kind: str, body: bytes, *headers: Tuple[str, str]) -> None:
        self.send_response(status)
        for header in (("Content-Type", kind), ("Cache-Control", "no-store"), *headers):
            self.send_header(*header)
        self.end_headers()
        self.connection.sendall(body)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
