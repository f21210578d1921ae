"""Every model in ../shared/cases, through Engine and the commands, against ONNX Runtime."""

import json
import re

import numpy as np
import onnxruntime
import pytest

import trtrun
from trtrun.backends.tensorrt import library
from trtrun.shapes.grammar import format_spec

CASES = """
    matlab_deeplab keras_unet_nhwc colon_name custom_vision conv_crop free_hw multiple_of_32
    dynamic_channel video_5d shared_dim shape_input scalar_io int64_bool_io uint8_image
    fp16_overflow external_weights nonzero
""".split()  # noqa: SIM905


class Case:
    def __init__(self, shared, name):
        self.name = name
        self.path = shared / "cases" / f"{name}.onnx"
        self.spec = json.loads((shared / "cases" / "cases.json").read_text())[name]
        self.profile = trtrun.Profile(self.spec["profile"], self.spec.get("profile_values"))
        ranges = {**self.profile.shapes, **self.profile.values}
        self.flags = ["--shape", format_spec(ranges)] if ranges else []
        self.session = onnxruntime.InferenceSession(
            str(self.path), providers=["CPUExecutionProvider"]
        )

    def check(self, feed, results, backend):
        names = [output.name for output in self.session.get_outputs()]
        assert list(results) == names
        tolerance = 1e-2 if backend.is_real_gpu or self.name == "custom_vision" else 1e-4
        for name, expected in zip(names, self.session.run(None, feed)):
            result = results[name]
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                assert np.linalg.norm(result - expected) <= tolerance * np.linalg.norm(expected)
            else:
                np.testing.assert_array_equal(result, expected)

    def obstacle(self, backend):
        """What the error must name, where this TensorRT cannot run the model."""
        if backend.option == "cpu":
            return None
        trt = library.load()
        if self.name == "nonzero" and (trt.is_rtx or not trt.has_name_api):
            return "NonZero"
        return None


def make_feed(call, seed):
    rng, feed = np.random.RandomState(seed), {}
    for name, spec in call.items():
        if "values" in spec:
            data = np.reshape(spec["values"], spec["shape"])
        else:
            data = rng.uniform(spec.get("low", 0), spec.get("high", 1), spec["shape"])
        feed[name] = np.asarray(data > 0.5 if spec["dtype"] == "bool" else data, spec["dtype"])
    return feed


def test_no_case_is_left_out(shared):
    assert sorted(CASES) == sorted(json.loads((shared / "cases" / "cases.json").read_text()))


@pytest.mark.parametrize("name", CASES)
def test_through_engine(name, backend, shared):
    case = Case(shared, name)
    if case.obstacle(backend):
        with pytest.raises((trtrun.BuildError, trtrun.PlanError), match=case.obstacle(backend)):
            trtrun.Engine(case.path, profiles=[case.profile], backend=backend.option)
        return
    calls = case.spec["calls"]
    with trtrun.Engine(case.path, profiles=[case.profile], backend=backend.option) as engine:
        assert [i.name for i in engine.inputs] == [i.name for i in case.session.get_inputs()]
        for seed, (call, shapes) in enumerate(zip(calls, case.spec["output_shapes"])):
            feed = make_feed(call, seed)
            case.check(feed, engine.infer(feed), backend)
            entry = {n: a if n in case.profile.values else a.shape for n, a in feed.items()}
            assert engine.output_shapes(entry) == {
                n: tuple(-1 if dim is None else dim for dim in dims) for n, dims in shapes.items()
            }
        for seed, invalid in enumerate(case.spec.get("invalid_calls", []), len(calls)):
            with pytest.raises((trtrun.ShapeError, trtrun.InputError)):
                engine.infer(make_feed(invalid["inputs"], seed))
            feed = make_feed(calls[1], seed)
            case.check(feed, engine.infer(feed), backend)


@pytest.mark.parametrize("name", CASES)
def test_through_the_commands(name, backend, shared, run_cli, tmp_path):
    """The profile is the Engine test's, so a plan and its kernels are made once for both."""
    case = Case(shared, name)
    plan, profiles = tmp_path / "plan.engine", tmp_path / "profiles.json"
    code, out, _ = run_cli("inspect", case.path, "--json")
    assert code == 0
    assert [t["name"] for t in json.loads(out)["inputs"]] == list(case.spec["calls"][0])

    if backend.option == "cpu":
        assert run_cli("build", case.path, *case.flags, "--save-profiles", profiles)[0] == 0
        model = [case.path, "--profiles", profiles, "--backend", "cpu"]
    else:
        code, _, err = run_cli("build", case.path, *case.flags, "-o", plan)
        if case.obstacle(backend):
            assert (code, plan.exists()) == (2, False)
            assert re.search(case.obstacle(backend), err)
            return
        assert code == 0, err
        model = [case.path, *case.flags, "--backend", "tensorrt"]

    feed = make_feed(case.spec["calls"][1], 1)
    np.savez(str(tmp_path / "in.npz"), **feed)
    code, _, err = run_cli("run", *model, tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert code == 0, err
    with np.load(str(tmp_path / "out.npz")) as results:
        case.check(feed, dict(results), backend)
    if backend.is_real_gpu:
        return
    if name != "colon_name":  # its largest corner takes seconds
        code, out, err = run_cli("verify", *model, "-i", tmp_path / "in.npz")
        assert code == 0, out + err
    for invalid in case.spec.get("invalid_calls", [])[:1]:
        np.savez(str(tmp_path / "in.npz"), **make_feed(invalid["inputs"], 0))
        assert run_cli("run", *model, tmp_path / "in.npz", "-o", tmp_path / "no.npz")[0] == 2
        assert not (tmp_path / "no.npz").exists()
