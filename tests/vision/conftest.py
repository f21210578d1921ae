import shutil
from pathlib import Path

import pytest

from tests.conftest import STANDINS

# Each plan takes a child process to build, so only these tests, which depend on the version of
# TensorRT or NVRTC, run on every stand-in. The rest run on the last.
ON_EVERY_VERSION = (
    "test_network.py",
    "test_compiled_once",
    "test_class_ids",
    "test_classifier",
    "misses_the_pool",
)
OTHER_VERSIONS = STANDINS[:-1]


def chosen_backend(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("backend") or parameters.get("standin")


def pytest_collection_modifyitems(items):
    items[:] = [
        item
        for item in items
        if Path(__file__).parent not in Path(str(item.fspath)).parents
        or chosen_backend(item) not in OTHER_VERSIONS
        or any(part in item.nodeid for part in ON_EVERY_VERSION)
    ]


@pytest.fixture(autouse=True)
def stand_ins_need_a_compiler(request):
    on_standin = "use_standin" in request.fixturenames
    if (
        on_standin
        and chosen_backend(request.node) not in ("cpu", "gpu")
        and not shutil.which("g++")
    ):
        pytest.skip("the stand-ins run the kernels with g++")
