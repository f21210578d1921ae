import gc
import logging

import pytest

from tests import standins
from tests.standins.by_hand import Bench
from trtrun.backends.tensorrt import library


@pytest.fixture
def start():
    """Installs a stand-in and returns a Bench on it. No violation may be left unclaimed."""
    benches = []

    def install(version, **options):
        standin = standins.install(version, **options)
        benches.append(Bench(standin.trt, standin))
        return benches[-1].open() if options.get("driver", "pycuda") == "pycuda" else benches[-1]

    yield install
    for bench in reversed(benches):
        if bench.cuda:
            bench.close()
        bench.standin.uninstall()
    assert [bench.standin.violations for bench in benches] == [[]] * len(benches)


@pytest.fixture
def bench(xavier, caplog):
    """A Bench on the 8.5 stand-in, and on the real library. Its log is in `caplog`."""
    if not library.load().has_name_api:
        pytest.skip("needs a GPU with both APIs of TensorRT 8.5")
    caplog.set_level(logging.DEBUG, "trtrun.tensorrt")
    opened = Bench(xavier, logger=library.load().logger).open()  # TensorRT keeps its first logger
    yield opened
    gc.collect()
    opened.close()
