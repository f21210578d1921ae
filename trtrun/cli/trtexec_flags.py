"""The flags of trtexec 8.0 to 10.3 that a command does not define itself.

One that changes nothing here is dropped with a note. One that asks for another plan is refused.
"""

import argparse
import re
from typing import Dict, List, Tuple

_TIMED_RUN = "trtexec's timed run is not made here. See `trtrun bench --help`"


def _table(*rows: Tuple[str, str]) -> Dict[str, str]:
    return {f"--{name}": text for names, text in rows for name in names.split()}


_NO_EFFECT = _table(
    ("explicitBatch", "an ONNX model's batch is always explicit"),
    ("explicitPrecision stronglyTyped", "a model's own types are always kept"),
    ("precisionConstraints", "--keep-fp32 is always obeyed"),
    ("nvtxMode profilingVerbosity dumpLayerInfo exportLayerInfo", "see `trtrun bench --layers`"),
    ("dumpOptimizationProfile", "see `trtrun inspect`"),
    ("avgTiming minTiming", "the builder times each kernel as often as TensorRT chooses"),
    ("timingCacheFile noBuilderCache noCompilationCache", "trtrun's cache keeps the timings"),
    ("minShapesCalib optShapesCalib maxShapesCalib calibProfile", "the samples give that shape"),
    ("tempdir tempfileControls", "it serves plans that hold host code"),
    (
        "allocationStrategy avgRuns dumpProfile duration exposeDMA idleTime iterations "
        "noDataTransfers percentile persistentCacheRatio separateProfileRun sleepTime threads "
        "timeDeserialize useCudaGraph useManagedMemory useProfile useSpinWait warmUp",
        _TIMED_RUN,
    ),
)

# `build` runs nothing, so it drops these too. In a command that runs, the user would miss them.
_RUN_DATA = _table(
    ("loadInputs", "`trtrun run` and `trtrun verify` take inputs as -i FILE.npy"),
    ("dumpOutput exportOutput dumpRawBindingsToFile", "`trtrun run` saves outputs with -o FILE"),
    ("exportTimes exportProfile", "`trtrun bench` takes --json and --csv"),
)

_REFUSED = _table(
    ("buildOnly skipInference saveEngine", "use `trtrun build`"),
    ("getPlanVersionOnly", "use `trtrun inspect`"),
    ("deploy model output uff uffInput uffNHWC", "it is for Caffe or UFF. Give an ONNX file"),
    ("batch maxBatch", "it is for implicit-batch plans. Use --max-batch, or --shapes"),
    ("device", "choose the GPU with the variable CUDA_VISIBLE_DEVICES"),
    ("inputIOFormats outputIOFormats directIO", "inputs and outputs keep the model's own types"),
    ("layerPrecisions layerOutputTypes", "name the nodes to leave in fp32 with --keep-fp32"),
    ("layerDeviceTypes", "--dla-core puts every layer on the DLA that can run there"),
    ("bf16 fp8 int4", "the precisions are fp32, fp16 and int8"),
    ("dynamicPlugins setPluginsToSerialize", "load the library with --plugins each time"),
    (
        "builderOptimizationLevel heuristic sparsity preview maxAuxStreams errorOnTimingCacheMiss "
        "ni nativeInstanceNorm pi pluginInstanceNorm",
        "trtrun leaves that setting at its default. Drop the flag, or build the plan with trtexec "
        "and give trtrun the plan",
    ),
    (
        "versionCompatible vc excludeLeanRuntime leanDLLPath useRuntime ignoreParsedPluginLibs "
        "hardwareCompatibilityLevel runtimePlatform",
        "a plan is for this TensorRT and this GPU. `trtrun cache export` serves like boards",
    ),
    (
        "refit dumpRefit timeRefit stripWeights stripAllWeights weightless allowWeightStreaming "
        "weightStreamingBudget",
        "a plan holds its weights, and they cannot be changed or streamed",
    ),
    ("safe restricted consistency buildDLAStandalone", "plans are for the standard runtime"),
    ("markDebug saveDebugTensors", "make the tensor an output of the model"),
)

# With these values, a refused flag asks for what trtrun does anyway.
_DEFAULTS = _table(
    ("batch maxBatch", "1"),
    ("device", "0"),
    ("inputIOFormats outputIOFormats", "fp32:chw(,fp32:chw)*"),
    ("builderOptimizationLevel", "3"),
    ("sparsity", "disable"),
    ("useRuntime", "full"),
    ("hardwareCompatibilityLevel", "none"),
    ("runtimePlatform", "SameAsBuild"),
)


def sift(parser: argparse.ArgumentParser, argv: List[str]) -> Tuple[List[str], List[str]]:
    """Return the words for `parser`, and notes on those left out. A refusal ends the program.

    trtexec joins every value to its flag with '=', so each of its flags is one word.
    """
    own = parser._option_string_actions
    if "--explicitBatch" not in own:  # the command builds nothing
        return argv, []
    builds_only = "--buildOnly" in own
    kept: List[str] = []
    dropped: Dict[str, List[str]] = {}
    for word in argv:
        flag, _, value = word.partition("=")
        action = own.get(flag)
        if action and (action.help != argparse.SUPPRESS or flag not in _NO_EFFECT):
            is_switched_on = action.nargs == 0 and value.lower() in ("1", "true")
            kept.append(flag if is_switched_on else word)
        elif flag in _NO_EFFECT or (flag in _RUN_DATA and builds_only):
            dropped.setdefault(_NO_EFFECT.get(flag, _TIMED_RUN), []).append(word)
        elif flag in _DEFAULTS and re.fullmatch(_DEFAULTS[flag], value):
            dropped.setdefault("that is the default", []).append(word)
        elif flag in _REFUSED or flag in _RUN_DATA:
            advice = _REFUSED.get(flag) or _RUN_DATA[flag]
            parser.error(f"trtexec's {word} is not supported: {advice}.")
        else:
            kept.append(word)
    return kept, [
        f"{' '.join(words)} {'has' if len(words) == 1 else 'have'} no effect: {why}."
        for why, words in dropped.items()
    ]
