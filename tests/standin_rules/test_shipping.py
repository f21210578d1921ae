"""What a plan and a timing cache keep, on the 8.5 stand-in and on the real library."""

import string

import pytest

from tests.standin_rules.common import ADD, DOUBLE, RANGE
from trtrun import cuda
from trtrun.backends.tensorrt.timings import merge_timings

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_a_plan_keeps_the_longest_name_and_takes_no_other_bytes(bench):
    name = ((string.ascii_letters + string.digits + " +/=") * 70)[:4095]
    plan = bench.build(DOUBLE, [RANGE], edit=lambda network, _: setattr(network, "name", name))
    assert bench.load(plan).name == name
    assert bench.load(plan + b"more") is None


def test_timing_caches_join(bench):
    def build(model, ranges, timings):
        caches = []

        def attach(_, config):
            caches.append(config.create_timing_cache(timings))
            assert config.set_timing_cache(caches[0], False)

        assert bench.build(model, [ranges], edit=attach)
        return bytes(memoryview(caches[0].serialize()))

    first, second = build(DOUBLE, RANGE, b""), build(ADD, dict(RANGE, z=RANGE["x"]), b"")
    merged = merge_timings(first, second, cuda.open_gpu())
    assert len(merged) >= max(len(first), len(second))
    assert len(build(DOUBLE, RANGE, merged)) == len(merged)  # nothing was timed again
