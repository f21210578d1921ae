import contextlib
import gc
import itertools

import pytest

import trtrun
from tests.models import assert_matches
from tests.runtime.common import ODD, RANGE, A, B, C, row, serve
from tests.standins.standin import FAIL_POINTS


def session(conv, fresh, errors):
    """A bit of everything. A step may raise one of `errors` once, and must then work."""

    def twice(step):
        with contextlib.suppress(errors):
            return step()
        return step()

    def submit():
        x = fresh(A)
        assert_matches(engine.submit(x).result(), conv, x)

    with twice(lambda: trtrun.Engine(conv, shapes=[A, B], profiles=[RANGE])) as engine:
        for shape in [A, C, ODD, C, C, C, A]:
            twice(lambda shape=shape: serve(engine, conv, fresh, [shape]))
        twice(submit)
        twice(engine.close)


@pytest.mark.parametrize("interrupt", [False, True], ids=["failure", "ctrl-c"])
@pytest.mark.parametrize("point", sorted(FAIL_POINTS))
def test_each_step_fails_in_turn(standin, conv, fresh, point, interrupt):
    session(conv, fresh, ())
    for nth in itertools.count(1):
        failure = standin.fail(point, nth, KeyboardInterrupt() if interrupt else None)
        session(conv, fresh, KeyboardInterrupt if interrupt else trtrun.Error)
        if standin.live()["streams"]:
            gc.collect()  # pycuda frees a stream with its last reference, which a traceback has
        assert not any(standin.live().values()), (nth, standin.live())
        if not failure.fired:
            failure.cancel()
            break
    assert nth > 1


@pytest.mark.parametrize(
    "fault, reason", [("uncapturable", "capture failed"), ("corrupt_replay", "replay differed")]
)
def test_a_graph_that_cannot_be_trusted_is_not_used(standin, conv, fresh, fault, reason):
    standin.configure(**{fault: True})
    with trtrun.Engine(conv, shapes=[A, B], profiles=[RANGE]) as engine:
        serve(engine, conv, fresh, [A, B, A])
        assert not row(engine, A).graph
        assert reason in row(engine, A).why_no_graph
        assert reason in str(engine.stats())


def test_scratch_that_cannot_be_attached(use_standin, conv, fresh, caplog):
    use_standin("8.2", scratch_setter_raises=True)
    with trtrun.Engine(conv, shapes=[A, B], profiles=[RANGE]) as engine:
        serve(engine, conv, fresh, [A, B, ODD, A])
        assert row(engine, A).graph
    assert caplog.text.count("each context has its own") == 1
