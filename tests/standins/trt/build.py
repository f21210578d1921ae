"""What a build checks, and the plan that it describes."""

import hashlib
import os
import signal
import time

from onnx import helper

from tests.standins.releases import BINDING_API, TEN_ON
from tests.standins.status import Refused
from tests.standins.trt import graph as graphs
from tests.standins.trt import plan_file, precision
from tests.standins.trt.calibration import calibrate
from tests.standins.trt.config import DLA_OPERATORS, LIBRARY_TACTICS
from tests.standins.trt.over_ort import Network
from tests.standins.trt.values import ILogger, names_in_mask

CONSTRAINT_FLAGS = {"STRICT_TYPES", "OBEY_PRECISION_CONSTRAINTS", "PREFER_PRECISION_CONSTRAINTS"}
INVALID = "4: [network.cpp::validate] Error Code 4: Internal Error "


def build_plan(standin, network, config):
    flags = set(config._flag_names())
    record = {
        "pid": os.getpid(),
        "flags": sorted(flags),
        "strongly_typed": network._strongly_typed,
        "workspace": config._pools["WORKSPACE"],
        "tactic_sources": names_in_mask(standin.trt.TacticSource, config._tactics),
        "preview_features": sorted(config._previews),
        "profiles": [{"shapes": p._shapes, "values": p._values} for p in config._profiles],
        "fp32_layers": [layer.name for layer in network._layers if layer._precision == "FLOAT"],
        "dla_core": None,
        "calibration_batches": 0,
        "timing_cache_hit": bool(config._timing_cache and config._timing_cache._entries),
    }
    try:
        if network._model is None or not network._outputs:
            raise Refused(INVALID + "(Network must have at least one output)")
        _check_precision(standin.release, network, flags)
        profiles = _read_profiles(network, config._profiles)
        record["dla_core"] = _dla_core(standin, network, config, flags, profiles)
        quantized = any(layer._operator == "DequantizeLinear" for layer in network._layers)
        if "INT8" in flags and not quantized:
            record["calibration_batches"] = calibrate(standin, network, config)
    finally:
        standin.log("builds", record)
    for _ in network._layers if standin.options["layer_warning"] else ():
        config._logger.log(ILogger.WARNING, standin.options["layer_warning"])
    _take_time(standin.options, config._progress_monitor, record["tactic_sources"])
    if standin.options["needs_cudnn"] and "CUDNN" not in record["tactic_sources"]:
        raise Refused(
            "10: [optimizer.cpp::computeCosts] Error Code 10: Internal Error (Could not find any "
            f"implementation for node {network._layers[0].name}.)"
        )
    if len(network.name.encode()) > (128 if standin.release.has("-8.0") else 4095):
        standin.violate("the network's name is longer than NvInfer.h allows")
    model = _executable_model(network, flags)
    spec = _describe(standin, network, config, model, profiles)
    spec.update(flags=record["flags"], dla_core=record["dla_core"], name=network.name)
    payload = model.SerializeToString()
    if config._timing_cache and not standin.release.is_rtx:
        config._timing_cache._entries.add(spec["digest"])
    return plan_file.pack(standin, spec, payload)


def _take_time(options, monitor, tactics):
    if monitor:
        monitor.phase_start("Building engine", None, 2)
    for step in range(2):
        time.sleep(options["build_seconds"] / 2)
        if monitor and not monitor.step_complete("Building engine", step):
            monitor.phase_finish("Building engine")
            raise Refused("Build was cancelled by the progress monitor.")
    killed = options["build_killed"]
    if killed and (killed != "libraries" or set(tactics) & set(LIBRARY_TACTICS)):
        os.kill(os.getpid(), signal.SIGKILL)
    if monitor:
        monitor.phase_finish("Building engine")


def _check_precision(release, network, flags):
    lowering = sorted(flags & {"FP16", "INT8"})
    if network._strongly_typed and (lowering or any(x._precision for x in network._layers)):
        raise Refused(
            "Error Code 3: API Usage Error (Parameter check failed, condition: "
            f"!config.getFlag(BuilderFlag::k{(lowering or ['FP16'])[0]}). Precision flags and "
            "layer precisions cannot be set on a strongly typed network.)"
        )
    for layer in network._layers:
        if release.is_rtx and layer._operator in graphs.DATA_DEPENDENT:
            raise Refused(
                f"Assertion !layerImpls.empty() failed. {layer.name} has no runners that "
                "implement it"
            )
        casts_to_half = layer._operator == "Cast" and layer._outputs[0]._dtype == "HALF"
        if casts_to_half and release.has(BINDING_API) and "FP16" not in flags:
            raise Refused(
                f"{INVALID}(fp16 precision has been set for a layer or layer output, but fp16 is "
                "not configured in the builder)"
            )
        if (
            layer._operator == "DequantizeLinear"
            and not network._strongly_typed
            and "INT8" not in flags
        ):
            raise Refused(
                f"{INVALID}(Int8 precision has been set for a layer or layer output, but int8 is "
                "not configured in the builder)"
            )
        if layer._precision in ("FLOAT", "HALF") and any(t._is_shape for t in layer._outputs):
            raise Refused(
                f"{INVALID}({layer.name}: cannot use precision Float for a layer that "
                "computes shapes)"
            )


def _read_profiles(network, given):
    """Each profile's [min, opt, max] for every input."""
    if not given and any(-1 in t._shape or t._is_shape for t in network._inputs):
        raise Refused(
            INVALID + "(Network has dynamic or shape inputs, but no optimization profile has been "
            "defined.)"
        )
    late = graphs.data_dependent_shapes(network._model.graph)
    if not given and late and network._standin.release.has("8.5-8.6"):
        raise Refused(
            "4: [memoryComputation.cpp::computeEngineAuxMemorySizes::203] Error Code 4: Internal "
            "Error (Profile kOPT values are not self-consistent. Assertion profile != nullptr "
            "failed. need profile)"
        )
    return [_read_profile(network, p, index) for index, p in enumerate(given or [None])]


def _read_profile(network, profile, index):
    shapes, values = {}, {}
    for tensor in network._inputs:
        name, declared = tensor.name, tensor._shape
        corners = profile._shapes.get(name) if profile is not None else None
        if corners is None and -1 in declared:
            raise Refused(
                f"{INVALID}({name}: dynamic input is missing dimensions in profile {index}.)"
            )
        shapes[name] = corners = corners or [declared] * 3
        for corner in corners:
            fits = all(fixed in (-1, size) for fixed, size in zip(declared, corner))
            if len(corner) != len(declared) or not fits:
                raise Refused(
                    f"{INVALID}({name}: profile {index} has dimensions {list(corner)}, which do "
                    f"not match the network's {list(declared)}.)"
                )
        if tensor._is_shape:
            values[name] = profile._values.get(name)
            if values[name] is None or len(values[name][0]) != graphs.volume(corners[0]):
                raise Refused(
                    f"{INVALID}({name}: optimization profile {index} is missing values for shape "
                    "input)"
                )
    return {"shapes": shapes, "values": values}


def _dla_core(standin, network, config, flags, profiles):
    layers = [layer for layer in network._layers if config.get_device_type(layer).name == "DLA"]
    if not layers:
        return None
    core = max(config._DLA_core, 0)
    if core >= standin.dla_cores:
        raise Refused(f"Cannot use DLA core {core}: there are {standin.dla_cores} DLA cores.")
    if not flags & {"FP16", "INT8"}:
        raise Refused(INVALID + "(DLA requires FP16 or INT8 to be enabled.)")
    static = all(low == high for p in profiles for low, _, high in p["shapes"].values())
    unfit = [layer for layer in layers if layer._operator not in DLA_OPERATORS or not static]
    for layer in unfit:
        if "GPU_FALLBACK" not in flags:
            raise Refused(
                f"Default DLA is enabled but layer {layer.name} is not supported on DLA and "
                "falling back to GPU is not enabled."
            )
        config._logger.log(
            ILogger.WARNING,
            f"Default DLA is enabled but layer {layer.name} is not supported on DLA, falling back "
            "to GPU.",
        )
    return core if len(unfit) < len(layers) else None


def _executable_model(network, flags):
    model = graphs.copied(network._model)
    graph = model.graph
    for value, tensor in zip(graph.input, network._inputs):
        graphs.set_dims(value, tensor._shape)
    outputs = [(t.name, network._types.get(t.name, (0,))[0] or 1) for t in network._outputs]
    graphs.replace(graph.output, [helper.make_tensor_value_info(*each, None) for each in outputs])
    if "FP16" in flags:
        kept = [x for x in network._layers if x._precision == "FLOAT" and flags & CONSTRAINT_FLAGS]
        precision.lower_to_fp16(
            graph,
            network._types,
            graphs.computed_from(graph, [t.name for t in network._inputs if not t._is_shape]),
            {layer._node_index for layer in kept},
            {t.name for x in kept for t in x._outputs if x._output_types.get(t.name) != "HALF"},
        )
    return model


def _describe(standin, network, config, model, profiles):
    late = graphs.data_dependent_shapes(network._model.graph)
    names = {}
    for tensor in network._inputs if standin.release.has("8.5- rtx") else ():
        for axis, name in enumerate(tensor._dim_names):
            if name and tensor._shape[axis] == -1:
                names.setdefault(name, []).append([tensor.name, axis])
    tensors = [
        {
            "name": tensor.name,
            "input": is_input,
            "dtype": tensor._dtype,
            "shape_tensor": is_input and tensor._is_shape,
            "execution": tensor._is_execution,
            "late": not is_input and tensor.name in late,
            "declared": tensor._shape,
        }
        for is_input, side in ((True, network._inputs), (False, network._outputs))
        for tensor in reversed(side)  # TensorRT promises no order
    ]
    dynamic = len(profiles) > 1 or any(-1 in t._shape or t._is_shape for t in network._inputs)
    sharing = standin.release.has(TEN_ON) or "PROFILE_SHARING_0806" in config._previews
    loops = {"Loop", "If", "Scan"} & {layer._operator for layer in network._layers}
    data = model.SerializeToString()
    spec = {
        "digest": hashlib.sha256(data).hexdigest(),
        "tensors": tensors,
        "profiles": profiles,
        "equal_axes": [axes for axes in names.values() if len(axes) > 1],
        "dynamic": dynamic,
        "exclusive_profiles": dynamic and not sharing,
        "capturable": not (loops or late),
        "plugins": network._plugins,
        "layers": [layer.name for layer in network._layers],
        "wrong_output_dims": standin.options["wrong_output_dims"],
    }
    runnable = Network(spec, data)
    for index, profile in enumerate(profiles):
        usual = _corner(runnable, profile, index, 1)
        profile["outputs"] = [usual] * 3
        for corner in 0, 2:
            try:
                profile["outputs"][corner] = _corner(runnable, profile, index, corner)
            except Refused:
                if not standin.release.has(BINDING_API):  # which checks opt alone
                    raise
                profile["outputs"][corner] = {name: (-1,) * len(s) for name, s in usual.items()}
                profile.setdefault("invalid", []).append(corner)
    return spec


def _corner(runnable, profile, index, corner):
    shapes, values = (
        {name: tuple(corners[corner]) for name, corners in profile[part].items()}
        for part in ("shapes", "values")
    )
    try:
        return runnable.output_shapes(shapes, values)
    except Refused as reason:
        which = ("kMIN", "kOPT", "kMAX")[corner]
        raise Refused(
            f"4: [graphShapeAnalyzer.cpp] Error Code 4: Internal Error ({which} values for profile "
            f"{index} violate shape constraints: {reason})"
        ) from None
