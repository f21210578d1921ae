import logging
import shutil
import sys

import pytest

from tests.conftest import STANDINS
from tests.media.conftest import no_display, publishers, server  # noqa: F401
from tests.samples.conftest import no_real_downloads, scene  # noqa: F401
from trtrun.compat import video
from trtrun.compat.log import Log


@pytest.fixture(autouse=True)
def leave_no_trace():
    """`install` and `Log` change the whole process."""
    logger = logging.getLogger("trtrun")
    level, handlers = logger.level, list(logger.handlers)
    yield
    video._sources.clear()  # pytest's tracebacks keep some alive
    Log.SetFilename("stdout")
    Log.SetLevel("verbose")
    logger.setLevel(level)
    logger.handlers[:] = handlers
    for name in [name for name in sys.modules if name.lower().startswith("jetson")]:
        del sys.modules[name]


@pytest.fixture(params=["cpu", *STANDINS[-1:], pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request, use_standin):
    """No GPU, a simulated Jetson, or a real GPU. A program names no back end."""
    if request.param == "cpu":
        return request.getfixturevalue("no_tensorrt")
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    if not shutil.which("g++"):
        pytest.skip("the stand-ins run the kernels with g++")
    return use_standin(request.param, integrated=True)
