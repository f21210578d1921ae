"""`quick=True`: one profile that spans the declared shapes."""

import json
import logging

import pytest

import trtrun
from tests.runtime.common import RANGE, A, B, C, D, bound, serve

SPAN = trtrun.Profile({"x": ((1, 1, 8, 8), A, (2, 1, 16, 16))})


def test_each_declared_shape_has_a_context_on_one_profile(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B, C], profiles=None, quick=True)
    engine.warmup()
    serve(engine, conv, fresh, [A, B, C, A, D])
    assert engine.profiles == (SPAN,) and bound(engine) == {A, B, C}
    assert (engine.stats().hits, engine.stats().misses) == (4, 1)


@pytest.mark.parametrize("version, streams, count", [("8.2", 1, 1), ("8.5", 2, 2), ("10.3", 2, 1)])
def test_the_range_is_built_once_for_each_stream_that_needs_it(
    use_standin, conv, jobs, version, streams, count, caplog
):
    use_standin(version)
    caplog.set_level(logging.INFO)
    options = {"shapes": [A, B, C], "streams": streams, "quick": True}
    trtrun.build(conv, **options)
    trtrun.Engine(conv, **options).close()
    assert [job.profiles for job in jobs] == [(SPAN,) * count]
    assert "--quick" not in caplog.text


def test_a_build_of_several_profiles_tells_of_it(use_standin, conv, cache_folder, caplog):
    use_standin("8.5")
    caplog.set_level(logging.INFO)
    for _ in range(2):
        trtrun.build(conv, shapes=[A, B], profiles=[RANGE])
    assert caplog.text.count("has 5 profiles") == caplog.text.count("--quick") == 1


def test_the_command_shows_what_it_built(standin, conv, run_cli):
    shapes = ["--shape", "1x1x8x16", "--shape", "2x1x16x8"]
    code, out, _ = run_cli("build", conv, *shapes, "--quick", "--json")
    (profile,) = json.loads(out)["profiles"]
    assert (code, profile["shapes"]["x"]["max"]) == (0, [2, 1, 16, 16])


def test_mistakes(standin, conv):
    with pytest.raises(trtrun.InputError, match="quick is 'no'"):
        trtrun.Engine(conv, shapes=[A], quick="no")
    with pytest.raises(trtrun.InputError, match="quick= cannot change it"):
        trtrun.Engine(trtrun.build(conv, shapes=[A]), quick=True)
