#!/usr/bin/env python3
"""Time an ONNX model or a plan on this board. It is `trtrun bench`, and takes the same flags.

python3 samples/benchmark.py model.onnx --shape 1x3x256x512 --shape 1x3x512x256 --fp16 --compare
"""

import sys

from trtrun.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["bench", *sys.argv[1:]]))
