"""The process that builds. `trtrun.building.parent` starts it and reads what it sends.

Each message is a pair: "log", "stage", "sample" (answered with the next one), "built" or "error",
and its content.
"""

import logging
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any, Callable

from trtrun.backends.tensorrt import builder, library, precision
from trtrun.backends.tensorrt.calibrator import NextSample
from trtrun.backends.tensorrt.job import Built, Job
from trtrun.errors import BuildError, Error
from trtrun.support.processes import die_first_without_memory


class _Channel(logging.Handler):
    """Sends messages and log records to the parent. TensorRT logs from several threads."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.connection = connection
        self._sending = threading.RLock()

    def send(self, kind: str, content: Any = None) -> None:
        with self._sending:
            self.connection.send((kind, content))

    def emit(self, record: logging.LogRecord) -> None:
        self.send("log", (record.name, record.levelno, record.getMessage()))

    def next_sample(self) -> Any:
        self.send("sample")
        return self.connection.recv()


def main(connection: Connection) -> None:
    die_first_without_memory()
    channel = _Channel(connection)
    log_level, job = connection.recv()
    logging.getLogger("trtrun").setLevel(log_level)
    logging.getLogger("trtrun").addHandler(channel)
    logging.getLogger("trtrun").propagate = False
    try:
        built = run(job, channel.next_sample, lambda stage: channel.send("stage", stage))
        channel.send("built", built)
    except Error as error:
        channel.send("error", error)
    except MemoryError:
        channel.send("error", MemoryError())
    except Exception:
        text = traceback.format_exc()
        channel.send("error", BuildError(f"the build of {job.label} failed:\n{text}"))


def run(job: Job, next_sample: NextSample, report: Callable[[str], None]) -> Built:
    if job.precision == "fp16" and precision.is_strongly_typed(library.load()):
        report("converting to fp16")
        try:
            from trtrun.onnx.half import to_fp16
        except ImportError as error:
            raise BuildError(
                "this TensorRT takes its precision from the model, and converting the model to "
                f"fp16 needs two packages ({error}): pip install onnx onnxruntime"
            ) from None
        job = job._replace(onnx=to_fp16(job.onnx, job.keep_fp32))
    return builder.build_plan(job, next_sample, report)
