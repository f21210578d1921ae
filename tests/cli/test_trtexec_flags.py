"""trtexec's flags that trtrun has no option for."""

import argparse

import pytest

from trtrun.cli import build, trtexec_flags

# The options that trtexec parses, in any release from 8.0 to 10.3.
REAL_FLAGS = """
allocationStrategy allowGPUFallback allowWeightStreaming avgRuns avgTiming batch best bf16
buildDLAStandalone buildOnly builderOptimizationLevel calib calibProfile consistency deploy
device directIO dumpLayerInfo dumpOptimizationProfile dumpOutput dumpProfile
dumpRawBindingsToFile dumpRefit duration dynamicPlugins errorOnTimingCacheMiss
excludeLeanRuntime explicitBatch explicitPrecision exportLayerInfo exportOutput exportProfile
exportTimes exposeDMA fp16 fp8 getPlanVersionOnly hardwareCompatibilityLevel heuristic idleTime
ignoreParsedPluginLibs infStreams inputIOFormats int4 int8 iterations layerDeviceTypes
layerOutputTypes layerPrecisions leanDLLPath loadEngine loadInputs markDebug maxAuxStreams
maxBatch maxShapes maxShapesCalib memPoolSize minShapes minShapesCalib minTiming model
nativeInstanceNorm ni noBuilderCache noCompilationCache noDataTransfers noTF32 nvtxMode onnx
optShapes optShapesCalib output outputIOFormats percentile persistentCacheRatio pi
pluginInstanceNorm plugins precisionConstraints preview profile profilingVerbosity refit
restricted runtimePlatform safe saveDebugTensors saveEngine separateProfileRun
setPluginsToSerialize shapes skipInference sleepTime sparsity staticPlugins streams
stripAllWeights stripWeights stronglyTyped tacticSources tempdir tempfileControls threads
timeDeserialize timeRefit timingCacheFile uff uffInput uffNHWC useCudaGraph useDLACore
useManagedMemory useProfile useRuntime useSpinWait vc verbose versionCompatible warmUp
weightStreamingBudget weightless workspace
"""
LINE = ("--onnx=relu.onnx", "--shapes=data:1x3x2x2")


def test_every_real_flag_is_known_and_no_other():
    parser = argparse.ArgumentParser()
    build.add_arguments(parser)
    tables = [trtexec_flags._NO_EFFECT, trtexec_flags._RUN_DATA, trtexec_flags._REFUSED]
    listed = [flag for table in tables for flag in table]
    real = {f"--{name}" for name in REAL_FLAGS.split()}
    assert len(listed) == len(set(listed))
    assert set(listed) <= real <= {*listed, *parser._option_string_actions, "--verbose"}


@pytest.mark.parametrize(
    "flag",
    [
        "--nvtxMode=verbose",
        "--explicitBatch=4",
        "--timingCacheFile=t.cache",
        "--sparsity=disable",
        "--outputIOFormats=fp32:chw,fp32:chw",
        "--exportTimes=t.json",
    ],
)
def test_a_flag_without_effect_gives_the_same_plan(flag, use_standin, folder, run_cli):
    use_standin("8.2")
    assert run_cli("build", *LINE, "--saveEngine=plain")[0] == 0
    code, _, err = run_cli("build", flag, *LINE, "--saveEngine=flagged")
    assert code == 0 and err.startswith(f"warning: {flag} has no effect: ")
    assert (folder / "flagged").read_bytes() == (folder / "plain").read_bytes()


@pytest.mark.parametrize(
    "command, flag, advice",
    [
        ("build", "--sparsity=enable", "build the plan with trtexec"),
        ("build", "--inputIOFormats=fp32:chw,fp16:chw", "own types"),
        ("build", "--layerPrecisions=*:fp32", "--keep-fp32"),
        ("build", "--maxBatch=8", "--max-batch"),
        ("build", "--device=1", "CUDA_VISIBLE_DEVICES"),
        ("verify", "--loadInputs=data:x.bin", "-i FILE.npy"),
        ("bench", "--saveEngine=plan", "trtrun build"),
        ("imagenet", "--refit", "holds its weights"),
    ],
)
def test_a_flag_that_asks_for_more_is_refused_by_name(command, flag, advice, folder, run_cli):
    code, _, err = run_cli(command, flag)
    assert code == 2 and f"trtexec's {flag} is not supported" in err and advice in err


def test_a_commands_own_flag_wins_and_a_switch_takes_no_argument(folder, run_cli):
    line = "bench --useCudaGraph relu.onnx --shape 1x3x2x2 --backend=cpu --warmUp=0 --duration=0"
    code, _, err = run_cli(*line.split())
    assert code == 0 and "warning: --useCudaGraph has no effect" in err and "warmUp" not in err


def test_a_switch_may_be_set_to_true_only(use_standin, folder, run_cli, jobs):
    use_standin("8.2")
    assert run_cli("build", *LINE, "--fp16=false")[0] == 2  # trtexec takes that for fp16 too
    assert run_cli("build", *LINE, "--fp16=true")[0] == 0
    assert [job.precision for job in jobs] == ["fp16"]
