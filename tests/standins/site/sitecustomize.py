"""Gives a child process its parent's stand-in, at the first use of TensorRT or CUDA."""

import ctypes
import json
import os
import sys


def _arm(config):
    def activate():
        if config["root"] not in sys.path:
            sys.path.append(config["root"])
        from tests.standins.standin import adopt

        return adopt(config)

    class Finder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            if name not in config["offered"]:
                return None
            return activate().modules[name].__spec__

    class CDLL(ctypes.CDLL):
        def __new__(cls, name, *args, **kwargs):
            file_name = os.path.basename(str(name))
            plugins = config["options"]["plugin_libraries"]
            if file_name.startswith(("libcuda", "libnv")) or file_name in plugins:
                library = activate().open_library(name)
                if library is not None:
                    return library
            return super().__new__(cls)

    sys.modules.update(dict.fromkeys(config["hidden"]))
    sys.meta_path.insert(0, Finder)
    ctypes.CDLL = CDLL


if os.environ.get("TRTRUN_TEST_STANDIN_CONFIG"):
    _arm(json.loads(os.environ["TRTRUN_TEST_STANDIN_CONFIG"]))
