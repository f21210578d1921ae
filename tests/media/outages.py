"""outages.py PYTHON PORT RESTARTS: reads an RTSP camera that is killed again and again.

It reports what this process holds after the first outages, and after the last.
"""

import ctypes
import gc
import json
import logging
import os
import subprocess
import sys
import threading
import time

from trtrun.vision import VideoSource

SERVER = os.path.join(os.path.dirname(__file__), "rtsp_server.py")
WARM_UP = 2


class MallInfo(ctypes.Structure):
    _fields_ = [(f"field_{index}", ctypes.c_int) for index in range(10)]


def held():
    """The least over a second, as tries to reconnect come and go meanwhile."""
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = MallInfo
    gc.collect()
    samples = []
    for _ in range(20):
        time.sleep(0.05)
        heap = mallinfo()
        counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")]
        samples.append([*counts, heap.field_4 + heap.field_7])  # mapped, and in use
    return dict(zip(("threads", "descriptors", "bytes"), map(min, zip(*samples))))


def main(python, port, restarts):
    report = {"colors": [], "warnings": []}
    told = threading.Semaphore(0)

    def note(record):
        report["warnings"].append(record.getMessage())
        told.release()

    logging.getLogger("trtrun.vision").addFilter(note)
    environment = {name: x for name, x in os.environ.items() if name != "LD_LIBRARY_PATH"}
    uri = f"rtsp://me:secret@127.0.0.1:{port}/red"
    with VideoSource(uri, latency=20, timeout=60, reconnect=True) as source:
        told.acquire()
        for count in range(int(restarts) + 1):
            if count == WARM_UP:
                report["early"] = held()
            start = time.time()
            with subprocess.Popen(
                [python, SERVER, port], stdout=subprocess.DEVNULL, env=environment
            ) as camera:
                try:
                    frame = next(frame for frame in source.frames() if frame.time > start)
                    report["colors"].append((frame.image[24, 32] // 128).tolist())
                finally:
                    camera.kill()
            told.acquire()
        report["late"] = held()
    print(json.dumps({**report, "python_threads": threading.active_count()}))


main(*sys.argv[1:])
