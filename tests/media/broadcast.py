"""Renders 854x480 frames, red beside blue, to the URIs given. It reads commands on stdin."""

import json
import logging
import os
import select
import sys

import numpy as np

from trtrun.media import addresses
from trtrun.vision import VideoOutput

logging.basicConfig()
addresses.SECONDS_TO_ASK = float(os.environ.get("SECONDS_TO_ASK", 120))
picture = np.zeros((480, 854, 3), np.uint8)
picture[:, :427, 0] = picture[:, 427:, 2] = 250
noise = np.random.RandomState(0).randint(0, 256, (7, 480, 854, 3), np.uint8)
options = json.loads(os.environ.get("OPTIONS", "{}"))
outputs = [VideoOutput(uri, headless=True, **options) for uri in sys.argv[1:]]
mode, count = os.environ.get("MODE", "picture"), 0
print(count, flush=True)
while True:
    if select.select([sys.stdin], [], [], 0.02)[0]:
        command = sys.stdin.readline().strip()
        if not command:
            break
        if command == "close":
            outputs.pop().close()
        elif command != "count":
            mode = command
        print(count, flush=True)
    if mode != "pause":
        for output in outputs:
            output.render(noise[count % 7] if mode == "noise" else picture, "<b>30 FPS</b> \xe9")
        count += 1
