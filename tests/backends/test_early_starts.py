"""TensorRT-RTX starts kernels early, and then they can go wrong. No caller may see it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtrun
from tests.runtime.common import RANGE, A, B, C, D, row, serve
from trtrun.backends.tensorrt import rtx
from trtrun.engine import run_bound, source_of
from trtrun.runtime.context import Context
from trtrun.runtime.graphs import OutputCheck
from trtrun.vision.zoo import resnet_graph

FRAME = (1, 3, 256, 512)


def profiled(engine):
    contexts = [account.context for account in engine._runtime.pools[0].accounts]
    return {context.key[0] for context in contexts if context._execution._context.profiler}


@pytest.mark.parametrize("way", ["graphs", "graphs=False", "uncapturable", "nested_graphs"])
def test_answers_are_right_where_early_starts_fail(use_standin, conv, fresh, way):
    faults = {fault: fault == way for fault in ("uncapturable", "nested_graphs")}
    standin = use_standin("rtx", early_starts_fail=True, **faults)
    options = {"graphs": way != "graphs=False", "max_contexts": 3}
    with trtrun.Engine(conv, shapes=[A], profiles=[RANGE], **options) as engine:
        serve(engine, conv, fresh, [A, B, A] + [C] * 5 + [D] * 8)
        assert engine.stats().evictions == 1
        assert row(engine, A).graph == row(engine, D).graph == (way == "graphs")
    assert not any(standin.live().values())


@pytest.mark.parametrize("use_graphs", [True, False])
def test_the_stand_in_is_wrong_without_that(use_standin, conv, fresh, monkeypatch, use_graphs):
    use_standin("rtx", early_starts_fail=True)
    monkeypatch.setattr(rtx, "_EARLY_STARTS", (99, 0))
    engine = trtrun.Engine(conv, shapes=[A], graphs=use_graphs)
    with engine, pytest.raises(AssertionError):
        serve(engine, conv, fresh, [A])


@pytest.mark.parametrize(
    "version, sm, slowed", [("rtx", (9, 0), {B}), ("rtx", (8, 9), set()), ("11", (11, 0), set())]
)
def test_only_plain_runs_at_risk_are_profiled(use_standin, conv, fresh, version, sm, slowed):
    use_standin(version, sm=sm)
    with trtrun.Engine(conv, shapes=[A], profiles=[RANGE]) as engine:
        serve(engine, conv, fresh, [A, B] + [C] * 5)
        serve(engine, conv, fresh, [B])
        assert profiled(engine) == slowed


def test_a_profiled_context_is_not_reused_for_a_graph(use_standin, conv, fresh):
    standin = use_standin("rtx", early_starts_fail=True)
    with trtrun.Engine(conv, profiles=[RANGE], max_contexts=2) as engine:
        serve(engine, conv, fresh, [A] * 5)
        assert A in profiled(engine) and row(engine, A).graph
        standin.configure(early_starts_fail=False)
        serve(engine, conv, fresh, [B] * 8 + [C])
        assert profiled(engine) == {C} and row(engine, B).graph


def test_layers_are_timed_after_plain_runs(use_standin, conv):
    use_standin("rtx")
    with trtrun.Engine(conv, shapes=[A], graphs=False) as engine:
        assert run_bound(engine, A, Context.layer_times)


@pytest.fixture(scope="module")
def fcn(gpu, tmp_path_factory):
    path = tmp_path_factory.mktemp("fcn") / "fcn.onnx"
    path.write_bytes(resnet_graph.write_fcn(resnet_graph.random_weights(21, 64)))
    return path


@pytest.mark.slow_build
@pytest.mark.parametrize("use_graphs", [True, False])
def test_calls_on_several_streams_agree_to_the_bit(gpu, fcn, fresh, use_graphs):
    """The frames take turns, since a kernel that starts early sees what the last one left."""
    frames = [fresh(FRAME) for _ in range(5)]
    with trtrun.Engine(fcn, shapes=[FRAME], streams=4, graphs=use_graphs) as engine:
        engine.warmup()
        answers = [engine.infer(x)[resnet_graph.OUTPUT] for x in frames]

        def error(call):
            answer = engine.infer(frames[call % 5])[resnet_graph.OUTPUT]
            return np.abs(answer - answers[call % 5]).max()

        with ThreadPoolExecutor(4) as threads:
            errors = np.array(list(threads.map(error, range(4000))))
    assert not errors.any(), f"{np.count_nonzero(errors)} differ, by up to {errors.max()}"


@pytest.mark.slow_build
def test_a_graph_outlives_a_wrong_first_run(gpu, fcn, fresh, monkeypatch):
    with trtrun.Engine(fcn, shapes=[FRAME]) as engine:
        frames = [fresh(FRAME) for _ in range(2)]
        answers = [engine.infer(x)[resnet_graph.OUTPUT] for x in frames]
        if not source_of(engine).plan.has_racy_kernels:
            pytest.skip("needs TensorRT-RTX on compute capability 9.0 or newer")
    read, errors = OutputCheck.read, [1]
    monkeypatch.setattr(
        OutputCheck, "read", lambda *given: [read(*given)[0] + (errors.pop() if errors else 0)]
    )
    with trtrun.Engine(fcn, shapes=[FRAME]) as engine:
        for x, answer in zip(frames, answers):
            assert np.array_equal(engine.infer(x)[resnet_graph.OUTPUT], answer)
        assert engine.stats().shapes[0].graph and profiled(engine) == {FRAME}
