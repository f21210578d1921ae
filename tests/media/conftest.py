import http.server
import threading

import pytest

from tests.media.frames import red
from trtrun.media.images import save_image
from trtrun.vision.zoo import networks


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "my [photos]"
    folder.mkdir()
    for number in (1, 2, 10):
        save_image(folder / f"{number}.jpg", red(10 * number))
    (folder / "broken.mp4").write_bytes(bytes(100))
    (folder / "notes.txt").write_text("not a photo\n" * 100)
    return folder


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        answer = self.server.files.get(self.path)
        if answer is None:
            self.send_error(404)
        elif callable(answer):
            answer(self)
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """A web server on loopback. `.files` maps a path to bytes, or to a function of the handler."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests = {}, []
    server.url = f"http://127.0.0.1:{server.server_port}"
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    yield server
    server.shutdown()
    server.server_close()
    thread.join()


@pytest.fixture
def publishers(server, monkeypatch, tmp_path):
    """The server stands in for every address of the named networks."""
    urls = (server.url + "/box/{id}.gz", server.url + "/mirror/{folder}.tar.gz")
    monkeypatch.setattr(networks, "ARCHIVE_URLS", urls)
    monkeypatch.setattr(networks, "GITHUB_FILES", server.url)
    monkeypatch.setattr(networks, "JETSON_INFERENCE_FOLDERS", [str(tmp_path / "theirs")])
    monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path / "cache"))
    return server
