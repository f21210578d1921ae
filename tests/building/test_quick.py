"""`quick=True`: one profile that spans the declared shapes."""

import json
import logging

import numpy as np
import pytest

import trtrun
from tests.models import assert_matches, node, save_model
from tests.runtime.common import RANGE, A, B, C, D, bound, serve, worker_held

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


def test_verify_runs_every_declared_shape(standin, conv):
    with trtrun.Engine(conv, shapes=[A, B], quick=True) as engine:
        report = trtrun.verify(engine, conv)
    assert report and list(dict.fromkeys(row.call for row in report.comparisons)) == [
        "profile 0 opt: x:1x1x8x16",
        "profile 0 min: x:1x1x8x8",
        "profile 0 max: x:1x1x16x16",
        "declared: x:1x1x16x8",
    ]


def test_batches_are_padded_to_the_declared_sizes(standin, conv, fresh):
    shapes = [(rows, *A[1:]) for rows in (1, 3, 6)]
    with trtrun.Engine(conv, shapes=shapes, quick=True, batch_wait=0) as engine:
        with worker_held(engine, fresh(A)):
            calls = [(x, engine.submit(x)) for x in (fresh(A), fresh(A))]
        for x, future in calls:
            assert_matches(future.result(), conv, x)
        assert engine.stats().last_call.shapes == {"x": shapes[1]}


def test_a_span_that_the_model_cannot_have_is_refused_before_the_build(
    standin, conv, tmp_path, jobs
):
    nodes = [node("Reshape", ["x", "to"], ["y"])]
    tensors = {"x": [1, 1, "H", "W"]}, {"y": [1, 128]}, {"to": np.array([1, 128])}
    flat = save_model(tmp_path / "flat.onnx", nodes, *tensors)
    nodes = [node("Relu", ["a"], ["y"]), node("Relu", ["b"], ["z"])]
    two = save_model(tmp_path / "two.onnx", nodes, {"a": ["N"], "b": ["N"]}, {"y": [-1], "z": [-1]})
    for model, shapes, reason in [
        (flat, [A, B], "baked in"),
        (two, [{"a": (a,), "b": (b,)} for a, b in [(2, 2), (1, 4), (4, 1)]], "shares the dim 'N'"),
        (conv, [(1, 1, 4, 100000), (1, 1, 100000, 4)], "more elements"),
    ]:
        with pytest.raises(trtrun.ShapeError, match=f"quick=True .*Leave it out.*{reason}"):
            trtrun.Engine(model, shapes=shapes, quick=True)
    assert jobs == []


def test_mistakes(standin, conv):
    with pytest.raises(trtrun.InputError, match="quick is 'no'"):
        trtrun.Engine(conv, shapes=[A], quick="no")
    with pytest.raises(trtrun.InputError, match="quick= cannot change it"):
        trtrun.Engine(trtrun.build(conv, shapes=[A]), quick=True)
