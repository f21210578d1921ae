import argparse
import inspect
import json
import os
import random
import re
from pathlib import Path

import pytest

import trtrun
from trtrun.building.options import BuildOptions
from trtrun.cli import model_flags
from trtrun.shapes.grammar import format_spec
from trtrun.shapes.profile_file import read_profiles

LOW, MID, HIGH = "data:1x3x2x2", "data:2x3x2x2", "data:4x3x2x2"


def options_of(line):
    parser = argparse.ArgumentParser()
    model_flags.add_model_flags(parser)
    return model_flags.engine_options(parser.parse_args(line.split()))


@pytest.fixture
def saved(folder, run_cli, no_tensorrt):
    def save(line):
        code, _, err = run_cli("build", *line.split(), "--save-profiles", "p.json")
        assert code == 0, err
        return [format_spec(dict(profile.shapes)) for profile in read_profiles("p.json")]

    return save


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"relu.onnx --shape 1..4x3x2x2 --shape {MID}", [MID, "data:1..4x3x2x2"]),
        (f"--onnx=relu.onnx --shapes={LOW} --explicitBatch --buildOnly", [LOW]),
        ("relu.onnx --shape 1x3x2x2 --max-batch 4", [LOW, "data:1..4x3x2x2"]),
        (f"relu.onnx --maxShapes={HIGH} --minShapes={LOW} --optShapes={MID}",
         ["data:1..2..4x3x2x2"]),
        (f"relu.onnx --optShapes={MID}", [MID]),
        (f"relu.onnx --minShapes={LOW} --maxShapes={HIGH}", ["data:1..4x3x2x2"]),
        (f"relu.onnx --minShapes={LOW} --optShapes={MID}", ["data:1..2x3x2x2"]),
        (f"relu.onnx --optShapes={MID} --maxShapes={HIGH}", ["data:2..2..4x3x2x2"]),
        (f"relu.onnx --profile=1 --optShapes={MID} --profile=0 --optShapes={LOW}", [LOW, MID]),
        ("pair.onnx --shape *:1..4", ["a:1..4,b:1..4"]),
        ("pair.onnx --shape a:2 --shape b:2 --shape a:3,b:3", ["a:2,b:2", "a:3,b:3"]),
    ],
)  # fmt: skip
def test_shapes_as_people_type_them(line, expected, saved):
    assert saved(line) == expected


def test_both_grammars_and_the_file_mean_the_same(saved):
    for seed in range(25):
        rng = random.Random(seed)
        native, trtexec = [], []
        for index in range(rng.randint(1, 3)):
            axes = [sorted(rng.sample(range(1, 99), 3)) for _ in range(3)]
            axes.insert(1, [3, 3, 3])
            native.append("--shape data:" + "x".join("..".join(map(str, axis)) for axis in axes))
            flags = [
                f"--{corner}Shapes='data':" + "x".join(map(str, dims))
                for corner, dims in zip(("min", "opt", "max"), zip(*axes))
            ]
            trtexec += [f"--profile={index}", *rng.sample(flags, 3)]
        expected = saved("relu.onnx " + " ".join(native))
        assert len(expected) == len(native)
        assert saved("relu.onnx " + " ".join(trtexec)) == expected
        assert saved("relu.onnx --profiles p.json") == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"--optShapes={LOW} --optShapes={MID}", "--optShapes is given twice"),
        (f"--profile=1 --optShapes={LOW}", "profile 0 has no shapes"),
        (f"--profile=0 --optShapes={LOW} --profile=1", "profile 1 has no shapes"),
        (f"--profile=0 --optShapes={LOW} --profile=0", "profile 0 is given twice"),
        ("--minShapes=data:1..2x3x2x2", "takes single shapes"),
        (f"--minShapes={HIGH} --optShapes={LOW}", "min is above opt"),
        ("--shape data:8..1x3x2x2", "min is above opt"),
        ("--shape data:-1x3x2x2", "never -1"),
        ("--shape image*:1x3x2x2", "no input 'image*'"),
        ("--fp16 --precision fp32", "another flag asks for fp16"),
        ("--memPoolSize=dlaSRAM:1", "takes only workspace:SIZE"),
        ("--workspace 1 --memPoolSize=workspace:2", "Give one size"),
        (f"--shape {LOW} -o relu.onnx", "would replace relu.onnx"),
        (f"--shape {LOW} -o p.json", "another of the outputs"),
        (f"--shape {LOW} -o absent/plan", "there is no folder"),
        (f"--shape {LOW} -o .", "it is a folder"),
    ],
)
def test_build_names_a_mistake_and_writes_nothing(flags, message, folder, run_cli, no_tensorrt):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    code, _, err = run_cli("build", "relu.onnx", *flags.split(), "--save-profiles", "p.json")
    assert code == 2
    assert message in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {}),
        ("--fp16 --int8 --calib=c", {"precision": "int8", "calibration": "c"}),
        ("--best", {"precision": "fp16"}),
        ("--precision FP16 --keep-fp32 a,b --keep-fp32 c",
         {"precision": "fp16", "keep_fp32": ["a", "b", "c"]}),
        ("--workspace=512", {"workspace": "512MiB"}),
        ("--memPoolSize=workspace:2G", {"workspace": "2G"}),
        ("--useDLACore=0", {"dla_core": 0, "gpu_fallback": False}),
        ("--useDLACore=1 --allowGPUFallback", {"dla_core": 1, "gpu_fallback": True}),
        ("--dla-core 0", {"dla_core": 0}),
        ("--tacticSources=-CUDNN --noTF32", {"tactic_sources": "-CUDNN", "tf32": False}),
    ],
)  # fmt: skip
def test_options_hold_only_what_was_given(flags, expected, folder):
    assert options_of("relu.onnx " + flags) == expected


def test_every_option_of_engine_that_a_command_can_use_has_a_flag(folder):
    given = options_of(
        "relu.onnx --shape 1x3x2x2 --shape 1..2x3x2x2 --max-batch 2 --streams 2 --int8 --calib c "
        "--keep-fp32 a --no-tf32 --workspace 1 --tactic-sources none --plugins p.so --dla-core 0 "
        "--no-gpu-fallback --backend cpu --max-contexts 1 --memory-limit 1G --memory device "
        "--no-graphs --no-share-scratch --quick"
    )
    parameters = inspect.signature(trtrun.Engine).parameters.values()
    options = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}
    options -= {"share_with", "queue_size", "when_full", "batch_wait"}
    assert set(given) == options | set(BuildOptions._fields)


def test_the_manual_lists_every_flag_of_these_commands(run_cli):
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
    for command in ("inspect", "build", "run", "tune"):
        flags = set(re.findall(r"--[a-zA-Z][-\w]+", run_cli(command, "--help")[1]))
        assert [flag for flag in flags if flag not in manual] == []


def test_build_flags_reach_tensorrt(use_standin, folder, run_cli):
    standin = use_standin("8.2")
    line = f"build --onnx=relu.onnx --saveEngine=plan --shapes={LOW} --fp16 --workspace=64 --json"
    code, out, err = run_cli(*line.split())
    assert code == 0, err
    assert json.loads(out)["bytes"] == (folder / "plan").stat().st_size
    assert standin.builds[-1]["workspace"] == 64 << 20
    assert "FP16" in standin.builds[-1]["flags"]


def test_flags_that_can_have_no_effect_are_named(folder, run_cli, no_tensorrt):
    line = f"build relu.onnx --shapes={LOW} --save-profiles p.json"
    assert run_cli(*line.split())[2] == ""
    code, _, err = run_cli(*line.split(), "--useCudaGraph", "--fp16", "--warmUp=200")
    assert code == 0
    assert "--useCudaGraph --warmUp=200 have no effect" in err
    assert "no effect: precision." in err


def test_a_tilde_after_an_equals_sign_is_home(use_standin, folder, run_cli, monkeypatch):
    """No shell expands it there, and that is how trtexec's flags are typed."""
    use_standin("8.2")
    monkeypatch.setenv("HOME", str(folder))
    line = f"build --onnx=~/relu.onnx --shapes={LOW} --saveEngine=~/plan --save-profiles=~/p.json"
    assert run_cli(*line.split())[0] == 0
    assert run_cli("inspect", "--loadEngine=~/plan")[0] == 0
    assert len(read_profiles(folder / "p.json")) == 1


def test_a_read_only_folder_is_named_before_the_build(folder, run_cli, no_tensorrt, monkeypatch):
    monkeypatch.setattr(
        os, "access", lambda path, mode: path != str(folder)
    )  # root may write anywhere
    code, _, err = run_cli("build", "relu.onnx", "--shape", LOW, "-o", "plan")
    assert (code, "its folder is read-only" in err) == (2, True)
