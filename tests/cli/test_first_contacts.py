"""The five hard exports of docs/recipes.md, end to end."""

import json

import numpy as np
import pytest

import trtrun
from tests.test_cases import Case, make_feed


def feed_of(case, shape):
    [(name, spec)] = case.spec["calls"][0].items()
    return make_feed({name: {**spec, "shape": shape}}, sum(shape))


def test_matlab_deeplab_just_runs_and_its_profiles_round_trip(backend, shared, run_cli, tmp_path):
    case, path = Case(shared, "matlab_deeplab"), tmp_path / "profiles.json"
    assert "dynamic: BatchSize (axis 0)" in run_cli("inspect", case.path)[1]
    assert run_cli("build", case.path, "--save-profiles", path)[0] == 0
    for options in ({}, {"profiles": path}):
        with trtrun.Engine(case.path, backend=backend.option, **options) as engine:
            assert list(map(str, engine.profiles)) == ["data:1x3x224x224"]
            feed = feed_of(case, (1, 3, 224, 224))
            case.check(feed, engine.infer(feed["data"]), backend)


@pytest.mark.parametrize(
    ("name", "corners"),
    [
        ("keras_unet_nhwc", "1x64x120x3 1x64x120x3 1x64x120x3 2x64x120x3 4x64x120x3 8x64x120x3"),
        ("free_hw", "1x1x16x64 1x1x32x64 1x1x32x128 1x1x64x16 1x1x64x32 2x1x128x32"),
        ("video_5d", "1x3x2x16x16 1x3x4x16x16 1x3x4x32x32 1x3x8x16x16 2x3x8x32x32 2x3x16x32x32"),
    ],
    ids=lambda value: value.split()[0],
)
def test_trtexec_flags_put_several_profiles_in_one_plan(
    name, corners, backend, shared, run_cli, tmp_path
):
    case, target, corners = Case(shared, name), tmp_path / "built", corners.split()
    [tensor] = case.profile.shapes
    flags = [f"--onnx={case.path}"]
    for index, (corner, dims) in enumerate(zip(("min", "opt", "max") * 2, corners)):
        flags += [f"--profile={index // 3}"] if corner == "min" else []
        flags += [f"--{corner}Shapes={tensor}:{dims}"]
    on_cpu = backend.option == "cpu"
    code, _, err = run_cli("build", *flags, "--save-profiles" if on_cpu else "--saveEngine", target)
    assert code == 0, err

    shapes = [tuple(map(int, dims.split("x"))) for dims in corners]
    source, options = (case.path, {"profiles": target}) if on_cpu else (target, {})
    with trtrun.Engine(source, backend=backend.option, **options) as engine:
        assert [tuple(p.shapes[tensor]) for p in engine.profiles] == [
            tuple(shapes[:3]),
            tuple(shapes[3:]),
        ]
        for profile, shape in ((0, shapes[1]), (1, shapes[5]), (0, shapes[1])):
            feed = feed_of(case, shape)
            case.check(feed, engine.infer(feed), backend)
            assert engine.stats().last_call.profile == profile


def test_colon_name_builds_for_its_rows(standin, shared, run_cli, tmp_path):
    model, plan = shared / "cases/colon_name.onnx", tmp_path / "plan"
    spec = "onnx::MaxPool_1635:1..1000..9999x128x32"
    assert run_cli("build", model, "--shape", spec, "-o", plan)[0] == 0
    assert spec in run_cli("inspect", plan)[1]
    np.save(str(tmp_path / "x.npy"), np.ones((7, 128, 32), np.float32))
    _, out, _ = run_cli("run", plan, f"onnx::MaxPool_1635={tmp_path / 'x.npy'}", "--json")
    assert [(row["name"], row["shape"]) for row in json.loads(out)["outputs"]] == [("1650", [7, 1])]


@pytest.mark.parametrize(
    ("name", "corners", "as_values", "message"),
    [
        (None, [(-1, 128, 32), (1000, 128, 32), (9999, 128, 32)], False, "never -1"),
        (None, [(2000, 128, 32), (1000, 128, 32), (9999, 128, 32)], False, "min is above opt"),
        (None, [(1, 64, 32), (1000, 128, 32), (9999, 128, 32)], False, "axis 1 is fixed at 128"),
        ("MaxPool_1635", [(1, 128, 32)] * 3, False, "Did you mean 'onnx::MaxPool_1635'"),
        (None, [(1, 128, 32), (1000, 128, 32), (9999, 128, 32)], True, "is no shape tensor"),
    ],
)
def test_colon_names_mistakes_are_named_before_tensorrt_is_called(
    name, corners, as_values, message, use_standin, shared
):
    standin = use_standin("8.2")
    ranges = {name or "onnx::MaxPool_1635": corners}
    with pytest.raises(trtrun.ShapeError, match=message):
        profile = trtrun.Profile(values=ranges) if as_values else trtrun.Profile(ranges)
        trtrun.Engine(shared / "cases/colon_name.onnx", profiles=[profile], backend="tensorrt")
    assert standin.builds == []


def test_custom_vision_loads_with_its_dynamic_batch(backend, shared):
    case = Case(shared, "custom_vision")
    with trtrun.Engine(case.path, max_batch=2, backend=backend.option) as engine:
        assert engine.inputs == (("data", np.float32, (-1, 3, 416, 416)),)
        for batch in (1, 2):
            feed = feed_of(case, (batch, 3, 416, 416))
            case.check(feed, engine.infer(feed), backend)


def test_conv_crop_is_50x50_and_a_parser_that_disagrees_is_caught(
    use_standin, shared, run_cli, tmp_path, monkeypatch
):
    model, plan = shared / "cases/conv_crop.onnx", tmp_path / "plan"
    use_standin("8.2")
    assert run_cli("build", model, "-o", plan)[0] == 0
    assert json.loads(run_cli("inspect", plan, "--json")[1])["outputs"][0]["shape"] == [
        1,
        1,
        50,
        50,
    ]
    good = plan.read_bytes()

    monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path / "cache"))
    use_standin("8.2", wrong_output_dims=True)
    code, _, err = run_cli("build", model, "-o", plan)
    assert (code, plan.read_bytes()) == (2, good)
    assert "'output'" in err
    assert "1x1x50x50" in err
