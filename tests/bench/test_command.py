import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import trtrun
from tests.bench.conftest import write_convolution
from tests.bench.test_telemetry import NANO
from tests.conftest import ROOT
from trtrun.bench import measure, report, startup
from trtrun.support import board
from trtrun.vision.zoo import networks

BRIEF = ("--warmUp=0", "--duration=0", "--iterations=3")
SHAPES = ("--shape", "1x1x16x32", "--shape", "1x1x32x16")


@pytest.fixture
def bench(run_cli, monkeypatch):
    """The command's JSON report. Its second start stays in this process, to save the time."""
    monkeypatch.setattr(startup, "start_new_process", lambda *a: startup._start_and_close(*a, None))

    def run(*arguments, code=0):
        result = run_cli("bench", *BRIEF, "--json", *arguments)
        assert result[0] == code, result[2]
        return json.loads(result[1])

    return run


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_each_shape_then_the_shapes_mixed(backend, bench, model):
    found = bench(model, *SHAPES, "--backend", backend.option, "--compare", "--layers")
    (run,) = found["runs"]
    assert (found["version"], run["backend"]) == (1, backend.option)
    first, second, mixed = run["shapes"]
    assert [(row["shapes"], row["calls"]) for row in run["shapes"]] == [
        ("input:1x1x16x32", 3),
        ("input:1x1x32x16", 3),
        ("mixed", 6),
    ]
    assert 0 < mixed["median_ms"] <= mixed["p90_ms"] <= mixed["p99_ms"] <= mixed["worst_ms"]
    for row in (second, mixed):
        assert all(row[key] >= 0 for _, key in report.STAGES) and row["host_copy_ms"] > 0
    assert board.is_jetson() or (found["board"] is None and "watts" not in first)
    assert run["memory"]["pool_bytes"] >= first["context_bytes"] + second["context_bytes"] > 0
    timed = [way["way"] for way in run["compare"] if "median_ms" in way]
    if backend.name == "cpu":
        assert timed == ["one rebound context", "the pool"]
        assert "Layer times come from TensorRT, so a CPU run has none." in run["warnings"]
    else:
        assert timed == ["one rebound context", "the pool without graphs", "the pool"]
        assert first["context"] == "graph"
        assert sum(layer["share"] for layer in first["layers"]) == pytest.approx(1)
    if backend.is_simulated:
        assert not any(backend.standin.live().values())


def test_a_start_is_cold_only_if_it_built_the_plan(standin, bench, model, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path))
    starts = [bench(model, *SHAPES, *flags)["runs"][0]["start"] for flags in ([], [], ["--cold"])]
    assert [start["cold_seconds"] is not None for start in starts] == [True, False, True]
    assert all(start["warm_seconds"] for start in starts)
    assert len(standin.builds) == 2
    assert os.environ["TRTRUN_CACHE"] == str(tmp_path)


def test_sweeps_of_batch_and_precision(standin, bench, model):
    runs = bench(model, *SHAPES[:2], "--batches=1,4", "--precisions", "FP32, fp16")["runs"]
    assert [run["precision"] for run in runs] == ["fp32", "fp16"]
    one, four, mixed = runs[1]["shapes"]
    assert (one["shapes"], four["shapes"]) == ("input:1x1x16x32", "input:4x1x16x32")
    assert four["items_per_second"] == 4 * four["per_second"]
    assert mixed["items_per_second"] == 2.5 * mixed["per_second"]


def test_a_fixed_batch_cannot_be_swept(run_cli, tmp_path):
    model = write_convolution(tmp_path / "fixed.onnx", batch=1, size=(8, 8))
    code, _, error = run_cli("bench", model, "--batches=1,4")
    assert code == 2 and "--batches needs a dynamic batch" in error


def test_the_cpu_is_timed_once_in_a_sweep_of_precisions(bench, model):
    (run,) = bench(model, *SHAPES[:2], "--backend=cpu", "--precisions=fp32,fp16")["runs"]
    assert "no precision sweep" in run["warnings"][-1]


def test_a_late_failure_keeps_the_timings(use_standin, bench, model, monkeypatch):
    def run_out(*arguments):
        raise trtrun.DeviceError("out of memory")

    use_standin("8.2")
    monkeypatch.setattr(measure.stages, "time_layers", run_out)
    (run,) = bench(model, *SHAPES[:2], "--layers")["runs"]
    assert run["shapes"][0]["calls"] == 3
    assert "Timing the layers failed: out of memory" in run["warnings"]


def test_a_closed_pipe_does_not_cost_the_csv(run_cli, bench, model, tmp_path, monkeypatch):
    def hang_up(report):
        raise BrokenPipeError

    monkeypatch.setattr("trtrun.cli.output.print_json", hang_up)
    flags = ("--backend=cpu", "--json", "--compare", "--csv", tmp_path / "out.csv")
    assert run_cli("bench", model, *BRIEF, *SHAPES[:2], *flags)[0] == 141
    rows = [(row["way"], row["shapes"]) for row in read_csv(tmp_path / "out.csv")]
    assert rows == [("", "input:1x1x16x32"), ("the pool", "input:1x1x16x32")]


def test_a_sweep_keeps_its_other_results_when_one_fails(standin, bench, model):
    found = bench(model, *SHAPES, "--precisions=int8,fp32", code=2)
    assert [run["precision"] for run in found["runs"]] == ["fp32"]
    assert found["failures"][0].startswith("conv.onnx in int8: ")


def test_ctrl_c_in_a_sweep_keeps_what_is_done(use_standin, bench, model, monkeypatch):
    def interrupt_the_second(source, options):
        if options["precision"] == "fp16":
            raise KeyboardInterrupt
        return startup.Start(1.0, [], 0, {})

    use_standin("8.2")
    monkeypatch.setattr(startup, "start_new_process", interrupt_the_second)
    found = bench(model, *SHAPES[:2], "--precisions=fp32,fp16", code=130)
    assert [run["start"]["warm_seconds"] for run in found["runs"]] == [1.0]


def test_a_plan_is_timed_at_its_opt_or_at_each_batch(standin, bench, run_cli, model, tmp_path):
    plan = tmp_path / "conv.engine"
    corners = [(batch, 1, 16, 16) for batch in (1, 2, 4)]
    trtrun.build(model, plan, profiles=[trtrun.Profile({"input": corners})])
    (row,) = bench(f"--loadEngine={plan}")["runs"][0]["shapes"]
    assert (row["shapes"], row["context"]) == ("input:2x1x16x16", "graph")
    rows = bench(plan, "--batches=1,3")["runs"][0]["shapes"]
    assert [row["shapes"] for row in rows] == ["input:1x1x16x16", "input:3x1x16x16", "mixed"]
    code, _, error = run_cli("bench", plan, "--precisions=fp32,fp16")
    assert code == 2 and "a plan" in error


@pytest.mark.parametrize("case", ["shape_input", "int64_bool_io", "scalar_io", "nonzero"])
def test_unusual_inputs_and_outputs(use_standin, bench, shared, tmp_path, case):
    use_standin("10.3")
    profile = json.loads((shared / "cases/cases.json").read_text(encoding="utf-8"))[case]
    flags = []
    for index, flag in enumerate(("--minShapes", "--optShapes", "--maxShapes")):
        ranges = {**(profile.get("profile") or {}), **profile.get("profile_values", {})}
        spec = [f"{name}:{'x'.join(map(str, r[index]))}" for name, r in ranges.items()]
        flags += [flag, ",".join(spec)] if spec else []
    (row,) = bench(shared / f"cases/{case}.onnx", *flags)["runs"][0]["shapes"]
    assert row["calls"] == 3


def test_on_a_jetson_the_board_and_its_power_are_shown(standin, bench, model, jetson, tmp_path):
    jetson.add_tegrastats(NANO)
    found = bench(model, *SHAPES[:2], "--duration=0.7", "--csv", tmp_path / "out.csv")
    assert found["board"]["jetpack"] == "4.6"
    (row,) = found["runs"][0]["shapes"]
    assert (row["gpu_percent"], row["gpu_mhz"], row["gpu_celsius"]) == (88, 921, 41.5)
    assert row["millijoules"] == pytest.approx(5000 / row["per_second"])
    (line,) = read_csv(tmp_path / "out.csv")
    assert line["board"].startswith("NVIDIA Jetson Nano") and line["watts"] == "5.0"


@pytest.mark.parametrize(
    "file, tensor, model_cell, shapes_cell",
    [
        ("=1+1.onnx", "@SUM(A1)", "'=1+1.onnx", "'@SUM(A1):1x1x8x8"),
        ("2024-01-02", "-1", "'2024-01-02", "'-1:1x1x8x8"),
        ("MARCH1", "12", "'MARCH1", "'12:1x1x8x8"),
        ('a,"b".onnx', "gr\u00f6\u00dfe", 'a,"b".onnx', "gr\u00f6\u00dfe:1x1x8x8"),
    ],
)
def test_names_stay_text_in_a_spreadsheet(bench, tmp_path, file, tensor, model_cell, shapes_cell):
    model = write_convolution(tmp_path / file, name=tensor, size=(8, 8))
    bench(model, "--backend=cpu", "--csv", tmp_path / "out.csv")
    (row,) = read_csv(tmp_path / "out.csv")
    assert (row["model"], row["shapes"]) == (model_cell, shapes_cell)
    assert (row["backend"], row["precision"]) == ("cpu", "fp32")


def test_the_chart_names_a_cpu_run_and_takes_names_literally(bench, tmp_path):
    pytest.importorskip("matplotlib")
    model = write_convolution(tmp_path / "a$^$b.onnx")
    bench(model, *SHAPES, "--backend=cpu", "--compare", "--plot", tmp_path / "chart.svg")
    chart = (tmp_path / "chart.svg").read_text(encoding="utf-8")
    assert all(text in chart for text in ("(CPU run)", "input:1x1x32x16", "one rebound context"))


def test_jetson_inference_networks_beside_their_figures(standin, bench, tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "ARCHIVE_URLS", ())
    monkeypatch.setattr(networks, "JETSON_INFERENCE_FOLDERS", (str(tmp_path),))
    folder = tmp_path / "FCN-ResNet18-Pascal-VOC-320x320"
    folder.mkdir()
    write_convolution(folder / "fcn_resnet18.onnx", 3, batch=1, size=(32, 32))
    for name in ("classes.txt", "colors.txt"):
        (folder / name).touch()
    found = bench("--jetson-inference", code=2)
    assert len(found["failures"]) == 10
    (run,) = found["runs"]
    assert run["precision"] == "fp16"
    row = report.as_text([run], None).splitlines()[-2].replace(" ", "").split("|")
    assert (row[1], row[4], row[5]) == ("fcn-resnet18-voc-320x320", "45", "508")
    assert bench("--jetson-inference", "fcn_resnet18_voc")["failures"] == []


@pytest.mark.parametrize("last_quarter, warned", [(1.05, False), (1.3, True)])
def test_drifting_timings_are_warned_of(bench, model, monkeypatch, last_quarter, warned):
    seconds = np.array([[1.0]] * 30 + [[last_quarter]] * 10)
    monkeypatch.setattr(measure.timing, "race", lambda contenders: {"": seconds})
    warnings = bench(model, *SHAPES[:2], "--backend=cpu")["runs"][0]["warnings"]
    assert ["moved by 30%" in warning for warning in warnings] == [True] * warned


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--iterations=0"], "'0' is not a whole number from 1 up"),
        (["--duration=inf"], "'inf' is not a number from 0 up"),
        (["--warmUp=nan"], "'nan' is not a number"),
        (["--batches=1,,2"], "'' is not a whole number"),
        (["--precisions=fp64"], "none of fp32, fp16, int8"),
        (["--precisions=fp32", "--fp16"], "Keep one"),
        (["--plot=chart.txt"], ".png, .svg or .pdf"),
        (["--csv=no/such/folder/out.csv"], "cannot write"),
        (["--csv={model}"], "which is being read"),
        (["--csv=same.svg", "--plot=same.svg"], "another of the outputs"),
        (["--jetson-inference"], "brings its own models"),
    ],
)
def test_mistakes_are_named_before_anything_runs(run_cli, model, flags, message):
    code, out, error = run_cli("bench", model, *SHAPES, *(f.format(model=model) for f in flags))
    assert (code, out) == (2, "")
    assert message in error and "opening" not in error


def test_the_sample_prints_tables_and_labels_a_cpu_run(model):
    command = [sys.executable, str(ROOT / "samples/benchmark.py"), str(model), "--backend=cpu"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "LC_ALL": "C"}
    text = subprocess.check_output([*command, *SHAPES, *BRIEF], env=environment).decode()
    assert "conv.onnx (CPU run): ONNX Runtime" in text
    assert " s warm\n" in text and "| mixed " in text and ("Board" in text) == board.is_jetson()


def test_int8_without_samples_is_named_before_a_sweep_begins(run_cli, model):
    flags = ["--precisions=fp32,int8", "--backend=cpu", "--duration=0", "--warmUp=0"]
    assert "no --calibration" in run_cli("bench", model, *SHAPES, *flags)[2].splitlines()[0]
