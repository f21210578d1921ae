"""ONNX Runtime in another Python, so that the suite can run on a NumPy too old to import it.

Put this folder on sys.path, and name that Python in $TRTRUN_TEST_ONNXRUNTIME_PYTHON.
"""

import contextlib
import functools
import glob
import os
import pickle
import subprocess
import sys
import threading
from types import SimpleNamespace

__version__ = "in another process"

# Its subpackages that are plain Python, such as the fp16 converter, are the real ones.
_PREFIX = os.path.dirname(os.path.dirname(os.environ["TRTRUN_TEST_ONNXRUNTIME_PYTHON"]))
__path__ = glob.glob(os.path.join(_PREFIX, "lib", "python*", "site-packages", "onnxruntime"))

SessionOptions = SimpleNamespace  # ignored: the other process never optimises
GraphOptimizationLevel = SimpleNamespace(ORT_DISABLE_ALL=0)

_lock = threading.Lock()


class InferenceSession:
    def __init__(self, model, options=None, providers=None):
        model = model if isinstance(model, bytes) else os.path.abspath(model)
        self._key, self._inputs, self._outputs = _ask(None, model)

    def get_inputs(self):
        return self._inputs

    def get_outputs(self):
        return self._outputs

    def run(self, names, feed):
        return _ask(self._key, names, dict(feed))


@functools.lru_cache(maxsize=None)
def _server(pid):
    command = [os.environ["TRTRUN_TEST_ONNXRUNTIME_PYTHON"], "-I", __file__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _ask(*request):
    with _lock:
        server = _server(os.getpid())
        server.stdin.write(pickle.dumps(request))
        server.stdin.flush()
        error, answer = pickle.load(server.stdout)
    if error is not None:
        raise RuntimeError(error)
    return answer


def _serve():
    import onnxruntime  # the real one: -I keeps this folder off the path

    def describe(tensors):
        return [SimpleNamespace(name=t.name, shape=t.shape, type=t.type) for t in tensors]

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    sessions = []
    while True:
        key, *arguments = pickle.load(sys.stdin.buffer)
        try:
            if key is None:
                session = onnxruntime.InferenceSession(arguments[0], options)
                answer = (
                    len(sessions),
                    describe(session.get_inputs()),
                    describe(session.get_outputs()),
                )
                sessions.append(session)
            else:
                answer = sessions[key].run(*arguments)
            reply = None, answer
        except Exception as error:
            reply = str(error), None
        sys.stdout.buffer.write(pickle.dumps(reply))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        _serve()
