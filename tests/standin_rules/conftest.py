import pytest

from tests import standins
from tests.standins.by_hand import Bench


@pytest.fixture
def start():
    """Installs a stand-in and returns a Bench on it. No violation may be left unclaimed."""
    benches = []

    def install(version, **options):
        benches.append(Bench(standins.install(version, **options)))
        return benches[-1].open() if options.get("driver", "pycuda") == "pycuda" else benches[-1]

    yield install
    for bench in reversed(benches):
        if bench.cuda:
            bench.close()
        bench.standin.uninstall()
    assert [bench.standin.violations for bench in benches] == [[]] * len(benches)
