"""Each rewrite keeps the model's meaning, as the parser that it is for reads the result."""

import numpy as np
import pytest

import trtrun
from tests.onnx.rewriting.cases import CASES
from tests.onnx.rewriting.common import (
    Graph,
    differences,
    floats,
    has_opset,
    ints,
    needs_opset,
    node_cases,
    rewritten,
    run,
    run_as_parsed,
    with_constants,
)
from tests.standins.releases import RELEASES
from trtrun.backends.tensorrt.operators import NEWEST, NEWEST_OPSET
from trtrun.building import recipe
from trtrun.onnx.edit import prepare_for_parser
from trtrun.onnx.model import read_model
from trtrun.onnx.rewriting.older_opset import in_older_opset
from trtrun.onnx.rewriting.rewriter import rewrite
from trtrun.onnx.rewriting.rules import RULES

SEEDS = 8
NUMBERS = {
    key: NEWEST if r.is_rtx else r.numbers[:2] for key, r in RELEASES.items() if key != "7.1"
}


def needing(case):
    return [key for key in NUMBERS if RELEASES[key].has(case.releases)]


def draw(case, count=1):
    graph = Graph(label=case.name)
    for _ in range(count):
        case.make(graph)
    return graph


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_random_graphs_keep_their_meaning(case, use_standin):
    needs_opset(case.needs)
    graph = draw(case, SEEDS)
    data, expected = graph.model(case.opset), graph.reference(case.opset)
    versions = [key for key in needing(case) if key != "rtx"]
    last = [key for key in versions if has_opset(case.opset) or key.startswith("8")][-1]
    for version in {versions[0], last}:
        use_standin(version)
        model, _ = rewritten(data).result()
        assert differences(run_as_parsed(model, graph.feed), expected) == [], version


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_only_the_releases_that_need_a_rewrite_get_it(case):
    model = read_model(draw(case).model(case.opset))
    found = {key: rewrite(model, [], release) for key, release in NUMBERS.items()}
    assert [key for key in found if found[key].rewrites] == needing(case)
    assert [key for key in needing(case) if found[key].refusals or found[key].missing] == []


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_model_in_the_older_opset_means_the_same(case):
    needs_opset(case.needs)
    graph = draw(case, SEEDS)
    data = graph.model(max(case.opset, 15))
    older = in_older_opset(read_model(data), [])
    if rewritten(data, (8, 2)).missing:
        assert older is None
    else:
        got = run(prepare_for_parser(older, []), graph.feed)
        assert differences(got, graph.reference(case.opset)) == []


def test_no_rewrite_is_taken_for_a_form_of_the_future():
    for case in CASES:
        assert rewritten(draw(case).model(NEWEST_OPSET + 1), (8, 0)).refusals == [], case.name


def test_the_cases_leave_out_no_kind_of_rewrite():
    seen = {
        finding.fault if finding.fault != "lacks the operator" else finding.operator
        for case in CASES
        for release in ((8, 0), (8, 5), (8, 6))
        for finding in rewritten(draw(case).model(case.opset), release).rewrites
    }
    left = [r for r in RULES if r.rewrite and r.fault not in seen and r.operators not in seen]
    assert [rule.operators for rule in left] == ["QuantizeLinear DequantizeLinear"]  # it is next


def test_scales_per_channel_get_their_axis(use_standin):
    graph, scales, zeros = Graph(), floats([0.1, 0.2]), np.int8([0, 0])
    levels = graph.add("QuantizeLinear", graph.x([2, 2]), scales, zeros)
    graph.out(graph.add("DequantizeLinear", levels, scales, zeros))
    use_standin("8.5")
    model, _ = rewritten(graph.model(13)).result()
    assert [node.integers.get("axis") for node in model.nodes] == [1, 1]
    assert differences(run_as_parsed(model, graph.feed), graph.reference(13)) == []


def pack(version):
    """Return one graph with every rewrite that a release needs, and its right outputs."""
    whole, expected = Graph(), {}
    for case in CASES:
        if version in needing(case):
            part = draw(case)
            expected.update(part.reference(case.opset))
            whole.feed.update(part.feed)
            for field in ("nodes", "weights", "inputs", "outputs", "functions"):
                getattr(whole, field).extend(getattr(part, field))
    return whole, expected


@pytest.mark.parametrize("version", ["8.0", "8.5"])
def test_every_rewrite_runs_in_one_plan(xavier, monkeypatch, version):
    """TensorRT 8.5 also runs what is written for the oldest parser, which covers the rest."""
    needs_opset(19)
    monkeypatch.setattr(recipe, "release_of", lambda library: NUMBERS[version])
    graph, expected = pack(version)
    with trtrun.Engine(graph.model(NEWEST_OPSET), backend="tensorrt", tf32=False) as engine:
        assert differences(engine.infer(graph.feed), expected, 2e-3) == []


def test_rewrites_follow_dynamic_sizes_and_hold_statistics_in_fp32(xavier):
    needs_opset(18)

    def sized(width):
        g = Graph()
        x = g.given(g.noise([2, 4, width], -1000, 1000), ["n", 4, "w"])
        turned = g.add("Transpose", x, perm=[0, 2, 1])
        y = g.add("LayerNormalization", turned, *Graph().noise([2, 4]))  # its squares pass 65504
        g.out(g.add("Split", y, outputs=3, axis=-2, num_outputs=3))
        g.out(g.add("Pad", g.add("ReduceMax", y, ints([-1])), ints([1, 2]), "", ints([1])))
        return g

    profile = trtrun.Profile({"t1": ((2, 4, 7), (2, 4, 8), (2, 4, 12))})
    options = {"backend": "tensorrt", "precision": "fp16", "profiles": [profile]}
    with trtrun.Engine(sized(7).model(18), **options) as engine:
        for graph in map(sized, (7, 9, 11)):
            assert differences(engine.infer(graph.feed), graph.reference(18), 5e-3) == []


MODULES = """
    castlike gelu gridsample groupnormalization gru hardswish isinf isnan layernormalization
    lstm meanvariancenormalization mish mod pad reduce_log_sum reduce_log_sum_exp
    reducel1 reducel2 reducemax reducemean reducemin reduceprod reducesum reducesumsquare reshape
    resize rmsnormalization rnn shape sign spacetodepth split swish topk trilu xor
"""
LEFT_OUT = (
    "test_mod_float_edge",  # a remainder by infinity is NaN here, as in TensorRT's own Mod
    "test_reduce_max_bool",  # TensorRT 8 refuses to reduce bools
    "test_reduce_max_empty_set_bool",
    "test_reduce_min_bool",
    "test_gridsample_volumetric",  # TensorRT samples images only
    "test_resize_downsample_scales_cubic_align",  # its answer differs between releases of onnx
)


def is_for_tensorrt(array):
    return np.asarray(array).dtype.name in ("float16", "float32", "int32", "int64", "bool")


@pytest.mark.parametrize(
    "version, operators",
    [
        ("8.0", "IsNaN Sign Pad"),
        ("8.2", "Gelu GroupNormalization HardSwish IsInf LayerNormalization Mish Mod Xor"),
        ("8.2", "MeanVarianceNormalization Reshape Resize RMSNormalization Swish TopK Trilu"),
        ("8.5", "CastLike GridSample GRU LSTM RNN Shape SpaceToDepth Split"),
        ("8.5", "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin"),
        ("8.5", "ReduceProd ReduceSum ReduceSumSquare"),
    ],
)
def test_onnxs_own_cases(use_standin, version, operators):
    """All inputs but the first are constants, as in an export."""
    use_standin(version)
    wrong, tried = [], set()
    for name, model, feed, expected in node_cases(MODULES):
        operator = model.graph.node[0].op_type
        is_wanted = operator in operators.split() and not name.startswith(LEFT_OUT)
        is_wanted &= "empty_set" not in name or has_opset(26)  # an older ONNX Runtime errs there
        if is_wanted and all(map(is_for_tensorrt, feed.values())):
            found = rewritten(with_constants(model, dict(list(feed.items())[1:])))
            if found.rewrites and not found.refusals:
                tried.add(operator)
                got = run_as_parsed(found.result()[0], feed)
                wrong += [name] if differences(got, expected, 1e-3) else []
    assert wrong == []
    assert tried == set(operators.split()) or not has_opset(26)  # an older onnx has fewer cases
