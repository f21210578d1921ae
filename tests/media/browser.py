"""Headless Chromium, driven through its DevTools pipe. It can reach only 127.0.0.1."""

import base64
import contextlib
import io
import json
import os
import signal
import subprocess

import numpy as np
from PIL import Image

from tests.media.programs import environment

FLAGS = [
    "--headless",
    "--no-sandbox",  # which root must give
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=900,700",
    "--remote-debugging-pipe",
]


class Tab:
    def __init__(self, process, url):
        self._process, self._session = process, {}
        target = self._call("Target.createTarget", url=url)
        self._session = self._call("Target.attachToTarget", flatten=True, **target)

    def text(self):
        script = "document.body?.innerText.trim() ?? ''"
        return self._call("Runtime.evaluate", expression=script).get("result", {}).get("value", "")

    def screenshot(self):
        png = base64.b64decode(self._call("Page.captureScreenshot")["data"])
        return np.array(Image.open(io.BytesIO(png)).convert("RGB"))

    def _call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            message = bytearray()
            while not message.endswith(b"\0"):
                message.append(self._process.stdout.read(1)[0])
            answer = json.loads(message[:-1].decode())
            if "id" in answer:
                return answer.get("result", {})


@contextlib.contextmanager
def opened(url, folder):
    pipes = 'exec chromium "$@" 3<&0 4>&1 >/dev/null'  # it talks on descriptors 3 and 4
    with subprocess.Popen(
        ["sh", "-c", pipes, "sh", *FLAGS, f"--user-data-dir={folder}", "about:blank"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment(),
        start_new_session=True,
    ) as process:
        try:
            yield Tab(process, url)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
