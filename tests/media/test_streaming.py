"""The network outputs, watched on loopback by GStreamer's clients and by Chromium."""

import base64
import contextlib
import io
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from tests.media import browser
from tests.media.programs import ROOT, environment, free_port, run, run_code, system_python
from trtrun.errors import InputError
from trtrun.media import addresses, video_http, video_pipeline
from trtrun.media.addresses import parse_address
from trtrun.media.images import load_image
from trtrun.vision import VideoError, VideoOutput

PASSWORD = "S3 /C@R:ET"


def wait_until(is_so):
    deadline = time.monotonic() + 100
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def broadcast(*uris, **variables):
    """Runs broadcast.py. What it yields sends a command, and returns the frames rendered so far."""
    process = subprocess.Popen(
        [system_python(), str(ROOT / "tests/media/broadcast.py"), *uris],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment(**variables),
    )

    def tell(command):
        process.stdin.write(command.encode() + b"\n")
        process.stdin.flush()
        return int(process.stdout.readline())

    tell.sockets = lambda: sockets_of(process.pid)
    tell.threads = lambda: len(os.listdir(f"/proc/{process.pid}/task"))
    with process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield tell
            tell.log = process.communicate(timeout=100)[1].decode()
            assert not (process.returncode or re.search("Traceback|CRITICAL", tell.log)), tell.log
        finally:
            process.kill()


def sockets_of(pid):
    """The local address of each of a process's TCP and UDP sockets, as /proc gives it."""
    links = set()
    for name in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            links.add(os.readlink(f"/proc/{pid}/fd/{name}"))
    rows = []
    for table in {"tcp", "tcp6", "udp", "udp6"} & set(os.listdir("/proc/net")):
        with open(f"/proc/net/{table}") as lines:
            rows += [line.split() for line in lines]
    return [row[1] for row in rows if f"socket:[{row[9]}]" in links]


def watch(source, folder):
    """The first picture that gst-launch decodes from `source`, or None if it fails."""
    system_python()
    path = folder / "seen.png"
    tail = ["decodebin", "videoconvert", "pngenc snapshot=true", f"filesink location={path}"]
    with contextlib.suppress(FileNotFoundError):
        path.unlink()
    run("gst-launch-1.0", *" ! ".join([source, *tail]).split(), no_proxy="*")
    return load_image(path) if path.exists() and path.stat().st_size else None


def assert_is_the_picture(image):
    assert image.shape == (480, 854, 3)
    assert np.abs(image[:, :420].astype(int) - (250, 0, 0)).max() < 40
    assert np.abs(image[:, 434:].astype(int) - (0, 0, 250)).max() < 40


def connect(port):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(100)
    client.connect(("127.0.0.1", port))
    return client


def ask(client, *lines):
    """Send a request, and return the answer's status and head."""
    client.sendall("\r\n".join([*lines, "", ""]).encode())
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = client.recv(1)
        assert byte
        head += byte
    return int(head.split()[1]), head.decode()


def join_http(client, port, *headers):
    return ask(client, "GET /stream.mjpg HTTP/1.0", *headers)[0]


def join_rtsp(client, port):
    url = f"rtsp://127.0.0.1:{port}/a"
    transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"
    status, head = ask(client, f"SETUP {url}/stream=0 RTSP/1.0", "CSeq: 1", transport)
    if status == 200:
        session = re.search(r"Session: [^;\r]+", head).group()
        client.sendall(f"PLAY {url} RTSP/1.0\r\nCSeq: 2\r\n{session}\r\n\r\n".encode())
        assert client.recv(1)
    return status


def is_dropped(client):
    with contextlib.suppress(ConnectionError):
        while client.recv(1 << 16):
            pass
    return True


SERVERS = {  # the URI, how a bare socket joins, and GStreamer's client
    "http": (
        "http://127.0.0.1:{}",
        join_http,
        "souphttpsrc location=http://127.0.0.1:{}/stream.mjpg ! multipartdemux",
    ),
    "rtsp": (
        "rtsp://127.0.0.1:{}/a",
        join_rtsp,
        "rtspsrc latency=50 location=rtsp://127.0.0.1:{}/a",
    ),
}


@pytest.mark.parametrize("scheme", sorted(SERVERS))
@pytest.mark.system
def test_a_server_needs_its_password(scheme, tmp_path):
    port = free_port()
    uri, join, client = SERVERS[scheme]
    uri = uri.replace("//", "//me:p%40ss/@:w@").format(port)
    client = client.format(port).replace(" location", " user-id=me user-pw={} location")
    with broadcast(uri) as program:
        with connect(port) as stranger:
            assert join(stranger, port) == 401
        assert watch(client.format("wrong"), tmp_path) is None
        assert_is_the_picture(watch(client.format("p@ss/@:w"), tmp_path))
    assert "ss/" not in program.log


@pytest.mark.parametrize("scheme", sorted(SERVERS))
@pytest.mark.system
def test_viewers_are_bounded_hold_nobody_up_and_leave_nothing(scheme, tmp_path):
    port = free_port()
    uri, join, client = SERVERS[scheme]
    options = json.dumps({"codec": "mjpeg"} if scheme == "rtsp" else {})  # it fills buffers soon
    with broadcast(uri.format(port), OPTIONS=options) as program:
        with contextlib.ExitStack() as stack:
            stalled = [stack.enter_context(connect(port)) for _ in range(9)]
            assert [join(each, port) for each in stalled] == [200] * 8 + [503]
            assert set(program.sockets()) == {f"0100007F:{port:04X}"}
            for each in stalled[2:]:
                each.close()
            first = program("noise")
            wait_until(lambda: program("count") > first + 30)
            program("picture")
            # The first frames may be those that waited for the stalled viewers.
            wait_until(lambda: watch(client.format(port), tmp_path)[:480, :420, 1:].max() < 40)
        wait_until(lambda: len(program.sockets()) == 1)
        with connect(port) as viewer:
            assert join(viewer, port) == 200
            program("close")
            assert is_dropped(viewer)
        wait_until(lambda: not program.sockets())


@pytest.mark.parametrize("scheme", sorted(SERVERS))
@pytest.mark.system
def test_connections_that_ask_for_nothing_are_bounded_and_dropped(scheme):
    port = free_port()
    uri, _, _ = SERVERS[scheme]
    with broadcast(uri.format(port), MODE="pause"), contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(port)) for _ in range(addresses.MOST_CONNECTIONS + 1)]
        assert is_dropped(idle[-1])
        request = "OPTIONS * RTSP/1.0" if scheme == "rtsp" else "GET / HTTP/1.0"
        assert ask(idle[0], request, "CSeq: 1")[0] == 200
    with broadcast(uri.format(port), MODE="pause", SECONDS_TO_ASK="0.1"), connect(port) as idle:
        assert is_dropped(idle)


@pytest.mark.system
def test_two_names_share_an_rtsp_port_and_close_apart(tmp_path):
    port = free_port()
    url = f"rtsp://127.0.0.1:{port}"
    with broadcast(f"{url}/a", f"{url}/b/c") as program:
        assert_is_the_picture(watch(f"rtspsrc latency=50 location={url}/b/c", tmp_path))
        program("close")
        with connect(port) as client:
            assert ask(client, f"DESCRIBE {url}/b/c RTSP/1.0", "CSeq: 1")[0] == 404
        assert_is_the_picture(watch(f"rtspsrc latency=50 location={url}/a", tmp_path))


@pytest.mark.system
def test_an_rtsp_viewer_may_come_back_at_once():
    port = free_port()
    with broadcast(f"rtsp://127.0.0.1:{port}/a") as program:
        for _ in range(20):
            with connect(port) as viewer:
                assert join_rtsp(viewer, port) == 200
        wait_until(lambda: len(program.sockets()) == 1)


@pytest.mark.system
def test_a_viewer_through_a_tunnel_shares_the_others_pipeline():
    port = free_port()
    with broadcast(f"rtsp://127.0.0.1:{port}/a"), connect(port) as first, connect(port) as second:
        answers = []
        for client, url in ((first, f"127.0.0.1:{port}/a"), (second, "127.0.0.1:9/a?x=1")):
            transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"
            url = url.replace("/a", "/a/stream=0")
            answers.append(ask(client, f"SETUP rtsp://{url} RTSP/1.0", "CSeq: 1", transport)[1])
    assert len({re.search(r"ssrc=\w+", answer).group() for answer in answers}) == 1


@pytest.mark.system
def test_an_rtsp_port_or_name_that_is_taken():
    code = """
        import sys
        from trtrun import Error
        from trtrun.vision import VideoOutput
        first, errors = VideoOutput(f"rtsp://127.0.0.1:{sys.argv[1]}/a"), []
        for uri in sys.argv[2:]:
            try:
                VideoOutput(uri)
            except Error as error:
                errors.append(str(error))
        print(errors)
    """
    port, other = free_port(), free_port()
    uris = [f"127.0.0.1:{port}/a", f"me:S3CRET@127.0.0.1:{port}/b", f"127.0.0.1:{other}/a"]
    with VideoOutput(f"http://127.0.0.1:{other}"):
        errors = run_code(system_python(), code, port, *["rtsp://" + uri for uri in uris])
    assert re.search("another name.*same password.*already in use", errors)
    assert "S3CRET" not in errors


@pytest.mark.system
def test_rtsp_closes_while_a_viewer_waits_for_the_first_frame():
    port = free_port()
    with broadcast(f"rtsp://127.0.0.1:{port}/a", MODE="pause") as program, connect(port) as viewer:
        before = program.threads()
        viewer.sendall(f"DESCRIBE rtsp://127.0.0.1:{port}/a RTSP/1.0\r\nCSeq: 1\r\n\r\n".encode())
        wait_until(lambda: program.threads() >= before + 3)  # the client, the media and appsrc
        program("close")
        assert is_dropped(viewer)
        wait_until(lambda: not program.sockets())


@pytest.mark.system
def test_rtp(tmp_path):
    port = free_port()
    caps = "application/x-rtp,media=video,clock-rate=90000,encoding-name=H264,payload=96"
    with broadcast(f"rtp://127.0.0.1:{port}") as program:
        wait_until(lambda: program("count") > 3)  # so the viewer joins in mid-stream
        assert_is_the_picture(watch(f"udpsrc address=127.0.0.1 port={port} caps={caps}", tmp_path))
        assert all(address.startswith("0100007F:") for address in program.sockets())


@pytest.mark.parametrize("host, warnings", [("239.0.0.1", 1), ("[ff02::1]", 1), ("127.0.0.1", 0)])
def test_a_multicast_group_gets_a_warning(monkeypatch, caplog, host, warnings):
    monkeypatch.setattr(video_pipeline, "describe_rtp", mock.Mock())
    monkeypatch.setattr(video_pipeline, "Pipeline", mock.Mock())  # so that no socket opens
    VideoOutput(f"rtp://{host}:5000").close()
    assert caplog.text.count("anyone on the network can watch") == warnings


def test_a_forked_child_can_leave_its_parents_page():
    code = """
        import os, signal, sys, urllib.request
        from trtrun.vision import VideoOutput
        with VideoOutput(sys.argv[1]):
            if not os.fork():
                signal.alarm(100)
                sys.exit()
            print(os.wait()[1], urllib.request.urlopen(sys.argv[1]).status)
    """
    assert run_code(sys.executable, code, f"http://127.0.0.1:{free_port()}") == "0 200"


@pytest.mark.system
def test_a_live_pipeline_that_is_stuck_holds_nothing_up():
    port = free_port()
    with socket.socket() as server:
        server.bind(("127.0.0.1", port))
        server.listen()
        with broadcast(f"gst://tcpclientsink host=127.0.0.1 port={port}") as program:
            wait_until(lambda: program("count") > 30)  # 50 MB, which nobody reads


@pytest.mark.system
def test_the_page_in_chromium(tmp_path):
    system_python()  # Chromium comes with the other system packages
    url, title = f"http://me:secret@127.0.0.1:{free_port()}", "<b>30 FPS</b> \xe9"

    def show(output, left, right):
        frame = np.full((480, 854, 3), left, np.uint8)
        frame[:, 427:] = right
        output.render(frame, title)
        shot = tab.screenshot().astype(int)
        seen = shot[len(shot) // 2, [200, 700]]
        return np.abs(seen - [left, right]).max() < 10 and tab.text() == title

    red, green, blue = np.eye(3, dtype=int) * 250
    with VideoOutput(url) as output, browser.opened(url, tmp_path) as tab:
        wait_until(lambda: tab.text() == "Waiting for the first frame.")
        wait_until(lambda: show(output, red, blue))
        wait_until(lambda: show(output, green, red))
        wait_until(lambda: tab.text().startswith("No new frame for"))
        output.close()
        wait_until(lambda: tab.text().startswith("No connection"))
        with VideoOutput(url) as restarted:
            wait_until(lambda: show(restarted, blue, green))


def test_a_closed_page_leaves_no_thread_and_frees_its_port():
    port, before = free_port(), set(threading.enumerate())
    for _ in range(2):
        with VideoOutput(f"http://localhost:{port}/") as output, connect(port) as viewer:
            with pytest.raises(VideoError, match=r"Cannot listen at http://me:\*\*\*@127.*in use"):
                VideoOutput(f"http://me:{PASSWORD}@127.0.0.1:{port}")
            frame = np.full((8, 8), 200, np.uint8)
            output.render(frame)
            frame[:] = 0  # it is the caller's again
            assert join_http(viewer, port) == 200
            with viewer.makefile("rb") as stream:
                head = [stream.readline() for _ in range(4)]
                jpeg = stream.read(int(head[2].split()[1]))
            assert np.unique(Image.open(io.BytesIO(jpeg))).tolist() == [200]
        assert set(threading.enumerate()) == before


def test_a_forgotten_page_closes_also_from_its_own_thread(monkeypatch):
    before = set(threading.enumerate())
    outputs = [VideoOutput(f"http://127.0.0.1:{free_port()}")]
    monkeypatch.setattr(video_http._Server, "service_actions", lambda _: outputs.clear())
    wait_until(lambda: set(threading.enumerate()) == before)


def test_every_path_of_the_page_needs_the_password():
    port = free_port()
    right = "Authorization: Basic " + base64.b64encode("me:\xe9 x".encode()).decode()
    with VideoOutput(f"http://me:%C3%A9 x@127.0.0.1:{port}"):
        for path, status in (("/", 200), ("/status", 200), ("/stream.mjpg", 200), ("/a", 404)):
            for header, expected in (
                (right, status),
                (right[:-2], 401),
                ("Authorization: \xe9", 401),
            ):
                with connect(port) as client:
                    assert ask(client, f"GET {path} HTTP/1.0", header)[0] == expected
        with connect(port) as client, pytest.raises((AssertionError, ConnectionError)):
            ask(client, "GET / HTTP/1.0", right, "Cookie: " + "x" * 40000)


@pytest.mark.parametrize(
    "uri, name, login, warns",
    [
        ("rtsp://@:8554/my_output", "rtsp://0.0.0.0:8554/my_output", None, True),
        ("rtsp://me:pw@:8554/a/", "rtsp://me:***@0.0.0.0:8554/a", ("me", "pw"), False),
        ("RTSP://me:pw@@:8554/a", "rtsp://me:***@0.0.0.0:8554/a", ("me", "pw"), False),
        ("http://0.0.0.0:80", "http://0.0.0.0:80", None, True),
        ("http://[::]:80", "http://[::]:80", None, True),
        ("http://[::1]:80", "http://[::1]:80", None, False),
        ("http://localhost:80/", "http://localhost:80", None, False),
        ("http://me@site:1/#?@:80", "http://me@site:***@0.0.0.0:80", ("me@site", "1/#?"), False),
    ],
)
def test_an_address_that_is_open_to_all_gets_a_warning(caplog, uri, name, login, warns):
    address = parse_address(uri)  # nothing listens
    address.announce()
    assert (address.name, address.login) == (name, login)
    assert ("anyone on the network" in caplog.text) == warns


@pytest.mark.parametrize(
    "uri",
    [
        "http://me:S3CRET",
        "http://:8080",
        "http://127.0.0.1",
        "http://127.0.0.1:0",
        "http://me:S3CRET@127.0.0.1:65536",
        "http://S3CRET@127.0.0.1:8080",
        "http://me:@127.0.0.1:8080",
        "http://me:S3CRET%00@127.0.0.1:8080",
        "http://127.0.0.1:8080/?password=S3CRET",
        "rtsp://me:S3CRET@127.0.0.1:8554",
        "rtp://me:S3CRET@127.0.0.1:1234",
        "rtp://@:1234",
        "rtp://127.0.0.1 ! fakesink:1234",
        "rtmp://me:S3CRET@127.0.0.1/a",
        ' "rtsp://me:my S3CRET@127.0.0.1:8554/a"',
    ],
)
def test_a_malformed_address_is_refused_without_its_password(uri):
    with pytest.raises(InputError, match=r"takes .*HOST:PORT") as failure:
        VideoOutput(uri)
    assert "S3CRET" not in str(failure.value)
