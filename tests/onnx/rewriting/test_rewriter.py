"""The pass itself: scopes, names, the cache's key, and its cost."""

import logging
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import trtrun
from tests.onnx.rewriting.common import (
    Graph,
    declare,
    differences,
    ints,
    needs_opset,
    rewritten,
    run_as_parsed,
)
from trtrun.building import recipe
from trtrun.onnx.model import read_model

node = helper.make_node
pytestmark = pytest.mark.usefixtures("jobs")


def normalized():
    g = Graph()
    g.out(g.add("HardSwish", g.add("LayerNormalization", g.x([2, 4]), *g.noise([2, 4]))))
    g.nodes[0].name, g.nodes[1].name = "norm", "act"
    return g


def test_rewrites_are_logged_and_keep_fp32_takes_the_users_names(use_standin, jobs, caplog):
    use_standin("8.2")
    caplog.set_level(logging.INFO, "trtrun.building")
    data = normalized().model(17)
    for kept in ([], ["act"]):
        trtrun.build(data, precision="fp16", keep_fp32=kept)
        held = {n.origin for n in jobs[-1].nodes if n.name in jobs[-1].keep_fp32}
        assert held == {("norm", "LayerNormalization"), *((name, "HardSwish") for name in kept)}
    assert "At node 'act' (HardSwish), it lacks the operator" in caplog.text
    assert "no layer" not in caplog.text
    with pytest.raises(trtrun.InputError, match="no such node"):
        trtrun.build(data, precision="fp16", keep_fp32=["HardSigmoid"])


def test_a_parser_error_after_a_rewrite_names_the_users_node(use_standin):
    use_standin("8.2")
    g = normalized()
    g.functions.append(
        helper.make_function("local", "F", ["a"], ["b"], [node("Det", "a", "b")], [])
    )
    g.out(g.add("F", g.outputs[0].name, domain="local"))
    g.nodes[-1].name = "mine"
    with pytest.raises(trtrun.BuildError, match=r"operator Det \(node 'mine'\)"):
        trtrun.build(g.model(17))


def test_a_plan_that_was_built_without_its_rewrite_is_not_served(use_standin, monkeypatch, jobs):
    use_standin("8.5")
    g = Graph()
    x = g.x([2, 3])
    g.out(g.add("Sub", x, g.add("ReduceMean", x, ints([1]))))
    array = g.feed[x]
    for release, mean in (((10, 0), array.mean()), ((8, 5), array.mean(1, keepdims=True))):
        monkeypatch.setattr(recipe, "release_of", lambda library, release=release: release)
        for _ in range(2):
            with trtrun.Engine(g.model(18)) as engine:
                (y,) = engine.infer(array).values()
                np.testing.assert_allclose(y, array - mean, atol=1e-6)
    assert len(jobs) == 2


def test_it_needs_no_onnx_package(monkeypatch):
    data = normalized().model(17)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert rewritten(data, (8, 2)).result()[0].nodes[-1].op_type == "Mul"


def test_axes_and_weights_may_lie_in_another_file(use_standin, tmp_path):
    needs_opset(18)
    use_standin("8.5")
    g = Graph()
    g.out(g.add("ReduceMax", g.add("Mul", g.x([2, 3]), g.noise([3])), ints([1])))
    path = tmp_path / "m.onnx"
    onnx.save(
        onnx.load_from_string(g.model(18)), str(path), save_as_external_data=True, size_threshold=0
    )
    with trtrun.Engine(path) as engine:
        assert differences(engine.infer(g.feed), g.reference(18)) == []


def test_branches_that_the_data_chooses_keep_their_own_tensors(use_standin):
    use_standin("8.2")
    g = Graph()
    x, flag = g.x([3]), g.given(np.array(True))

    def branch(factor):
        nodes = [node("HardSwish", [x], ["t"]), node("Mul", ["t", "w"], ["y"])]
        weight = onnx.numpy_helper.from_array(np.float32(factor), "w")
        return helper.make_graph(nodes, "branch", [], [declare("y")], [weight])

    g.out(g.add("If", flag, then_branch=branch(2), else_branch=branch(3)))
    found = rewritten(g.model(14))
    assert [f.where for f in found.rewrites] == [
        "node 'HardSwish_0' (HardSwish) inside 'node_t3' (If)"
    ] * 2
    for value in (True, False):
        g.feed[flag] = np.array(value)
        assert differences(run_as_parsed(found.result()[0], g.feed), g.reference(14)) == []


def test_an_if_is_folded_only_where_every_profile_agrees():
    g = Graph()
    x = g.given(g.noise([1, 3]), ["n", 3])
    is_one = g.add("Equal", g.add("Gather", g.add("Shape", x), ints(0)), ints(1))
    branches = [g.body(lambda kind=kind: g.add(kind, x)) for kind in ("Neg", "Abs")]
    g.out(g.add("If", is_one, then_branch=branches[0], else_branch=branches[1]))
    model = read_model(g.model(13))

    def last(*batches):
        profiles = [trtrun.Profile({x: ((n, 3),) * 3}) for n in batches]
        return recipe.rewrite(model, profiles, (8, 5)).result()[0].nodes[-1].op_type

    assert (last(1), last(2), last(1, 2)) == ("Neg", "Abs", "If")


def test_a_function_with_defaults_spare_inputs_and_an_operators_name(use_standin):
    needs_opset(19)
    use_standin("10.3")
    clip = node("Clip", ["a", "", "high"], ["c"])
    leak = node("LeakyRelu", ["c"], ["b"])
    leak.attribute.add(name="alpha", ref_attr_name="slope", type=1)
    function = helper.make_function("local", "Relu", ["a", "high"], ["b", "a"], [clip, leak], [])
    function.attribute_proto.append(helper.make_attribute("slope", 0.5))
    g = Graph()
    g.functions.append(function)
    x = g.x([8])
    array = g.feed[x]
    for names, y in (
        (g.add("Relu", x, outputs=2, domain="local"), np.maximum(array, array / 2)),
        (g.add("Relu", x, np.float32(1), outputs=2, domain="local", slope=0.0), array.clip(0, 1)),
    ):
        g.expect(names[0], y)
        g.expect(names[1], array)
    found = rewritten(g.model(19))
    assert found.rewrites
    assert differences(run_as_parsed(found.result()[0], g.feed), g.expected) == []


@pytest.mark.parametrize("last, words", [("F0", "call themselves"), ("Relu", "more than 1000000")])
def test_functions_without_end_are_refused(last, words):
    g = Graph()
    names = [*(f"F{level}" for level in range(40)), last]
    for name, callee in zip(names, names[1:]):
        calls = [node(callee, a, b, domain="local") for a, b in ("at", "tb")]
        g.functions.append(helper.make_function("local", name, ["a"], ["b"], calls, []))
    g.out(g.add("F0", g.x([2]), domain="local"))
    with pytest.raises(trtrun.ModelError, match=words):
        rewritten(g.model(15), (8, 5))


def test_ten_times_the_nodes_take_ten_times_the_steps():
    def steps(blocks):
        g = Graph()
        x = g.x([2, 3, 5])
        for _ in range(blocks):
            x = g.add("Gelu", g.add("LayerNormalization", x, g.noise([5])))
            x = g.add("Sub", x, g.add("ReduceMean", x, ints([1])))
            x = g.add("Concat", *g.add("Split", x, outputs=2, axis=2, num_outputs=2), axis=2)
        g.out(x)
        model, calls, before = read_model(g.model(20)), [], sys.getprofile()
        sys.setprofile(lambda *_: calls.append(None))
        try:
            recipe.rewrite(model, [], (8, 2)).result()
        finally:
            sys.setprofile(before)
        return len(calls)

    steps(1)  # the tables are filled once
    assert 9 < steps(30) / steps(3) < 10.5
