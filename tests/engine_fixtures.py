import numpy as np
import pytest

import trtrun
from tests import models
from tests.runtime.common import RANGE


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def conv(folder):
    return models.conv(folder)


@pytest.fixture
def fresh():
    """Makes new data for each call, so that an old output cannot pass for a new one."""
    random = np.random.RandomState(0)
    return lambda shape: random.rand(*shape).astype(np.float32)


@pytest.fixture
def open_engine(backend, conv):
    """Opens `conv` on RANGE unless told otherwise. In the end, nothing may be left allocated."""
    engines = []

    def open_one(source=conv, **options):
        if source is conv:
            options.setdefault("profiles", [RANGE])
        engines.append(trtrun.Engine(source, backend=backend.option, **options))
        return engines[-1]

    yield open_one
    while engines:
        engines.pop().close()
    if backend.standin:
        assert not any(backend.standin.live().values()), backend.standin.live()


@pytest.fixture
def on_gpu(backend):
    if backend.name == "cpu":
        pytest.skip("the CPU back end has no device")
