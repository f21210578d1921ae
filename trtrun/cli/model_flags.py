"""The flags that name a model and set its options, the same in every command."""

import argparse
import re
from typing import Any, Dict, Optional

from trtrun.backends.selection import BACKENDS
from trtrun.building.options import PRECISIONS
from trtrun.cli.shape_flags import add_shape_flags, shape_options
from trtrun.errors import InputError
from trtrun.onnx.model import read_if_onnx
from trtrun.support.terminal import as_typed

# Options whose flag's value passes through as it is.
_PLAIN_OPTIONS = (
    "max_batch", "streams", "calibration", "keep_fp32", "tf32", "tactic_sources", "plugins",
    "dla_core", "gpu_fallback", "backend", "max_contexts", "memory_limit", "graphs",
    "share_scratch", "memory", "quick",
)  # fmt: skip


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    """The source, its shapes, and the options of `Engine`."""
    add_source_flags(parser)
    add_shape_flags(parser)
    add_engine_flags(parser)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="an ONNX file, or a plan")
    parser.add_argument("--onnx", metavar="FILE", help="trtexec's way to give an ONNX MODEL")
    parser.add_argument(
        "--loadEngine", dest="load_engine", metavar="FILE", help="trtexec's way to give a plan"
    )


def add_build_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("building").add_argument
    add("--max-batch", type=int, metavar="N", help="serve every batch from 1 to N")
    add("--quick", help="build one profile that spans all the shapes", **_switch(True))
    add("--streams", "--infStreams", type=int, metavar="N", help="let N calls overlap")
    add("--precision", type=str.lower, choices=PRECISIONS, help="the lowest precision to use")
    add("--fp16", action="store_true", help="the same as --precision fp16")
    add("--int8", action="store_true", help="the same as --precision int8")
    add("--best", action="store_true", help="int8 if there is --calibration, else fp16")
    add(
        "--calibration",
        "--calib",
        metavar="PATH",
        help="for int8: a folder of .npy or .npz inputs, or a calibration cache; a vision "
        "command also takes a folder of photos, or a video",
    )
    add(
        "--keep-fp32",
        action="append",
        type=as_typed,
        metavar="NODE",
        help="a node, operator or pattern to leave in fp32; repeat it, or use commas",
    )
    add("--no-tf32", "--noTF32", dest="tf32", help="forbid TF32 in fp32", **_switch(False))
    add("--workspace", metavar="SIZE", help="memory for building, in MiB or as 1.5GiB")
    add("--memPoolSize", dest="pools", metavar="workspace:SIZE", help="the same as --workspace")
    add(
        "--tactic-sources",
        "--tacticSources",
        metavar="LIST",
        help="kernel libraries: none, or changes such as --tactic-sources=-CUDNN,-CUBLAS",
    )
    add(
        "--plugins",
        "--staticPlugins",
        action="append",
        metavar="FILE",
        help="a plugin library to load; repeat it for more",
    )
    add("--dla-core", type=int, metavar="N", help="run on DLA core N, and the rest on the GPU")
    add("--no-gpu-fallback", dest="gpu_fallback", help="run only on the DLA", **_switch(False))
    add(
        "--useDLACore",
        dest="trtexec_dla_core",
        type=int,
        metavar="N",
        help="as in trtexec: run only on DLA core N, unless --allowGPUFallback",
    )
    add("--allowGPUFallback", dest="gpu_fallback", help="see --useDLACore", **_switch(True))
    # trtexec_flags.sift drops these two. They are defined for programs that parse by themselves.
    add("--timingCacheFile", dest="timing_cache_file", help=argparse.SUPPRESS)
    add("--explicitBatch", action="store_true", help=argparse.SUPPRESS)


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    """The options of `Engine`, but for those of its queue: a command makes one call at a time."""
    add_build_flags(parser)
    add = parser.add_argument_group("running").add_argument
    add("--backend", choices=BACKENDS, help="what runs the model (auto)")
    add("--max-contexts", type=int, metavar="N", help="keep at most N execution contexts")
    add("--memory-limit", metavar="SIZE", help="keep the contexts within SIZE, such as 512MiB")
    add("--memory", choices=("auto", "mapped", "device"), help="where the buffers live (auto)")
    add("--no-graphs", dest="graphs", help="capture no CUDA graphs", **_switch(False))
    add(
        "--no-share-scratch",
        dest="share_scratch",
        help="give each context scratch memory of its own",
        **_switch(False),
    )


def source(args: argparse.Namespace) -> str:
    """The path of the model or plan."""
    given = [path for path in (args.model, args.onnx, args.load_engine) if path is not None]
    if not given:
        raise InputError("no model is given. Name an ONNX file or a plan, such as model.onnx.")
    if len(given) > 1:
        raise InputError(f"one model is needed, but {' and '.join(given)} are given.")
    return given[0]


def engine_options(args: argparse.Namespace) -> Dict[str, Any]:
    """Keyword arguments for `Engine` or `build`: only those that the flags gave."""
    options = {name: getattr(args, name, None) for name in _PLAIN_OPTIONS}
    options.update(precision=_precision(args), workspace=_workspace(args))
    if args.keep_fp32:
        options["keep_fp32"] = [name for text in args.keep_fp32 for name in text.split(",")]
    has_source = hasattr(args, "corner_flags")
    if args.trtexec_dla_core is not None:
        if args.dla_core not in (None, args.trtexec_dla_core):
            raise InputError("--dla-core and --useDLACore name different cores. Give one.")
        options["dla_core"] = args.trtexec_dla_core
        is_plan = has_source and read_if_onnx(source(args)) is None
        options["gpu_fallback"] = None if is_plan else bool(args.gpu_fallback)
    if has_source:
        options.update(shape_options(args, source(args)))
    return {name: value for name, value in options.items() if value is not None}


def _switch(value: bool) -> Dict[str, Any]:
    return {"action": "store_const", "const": value}


def _precision(args: argparse.Namespace) -> Optional[str]:
    implied = None
    if args.int8 or (args.best and args.calibration):
        implied = "int8"  # also with --fp16, as in trtexec
    elif args.fp16 or args.best:
        implied = "fp16"
    if implied and args.precision not in (None, implied):
        raise InputError(f"--precision is {args.precision}, but another flag asks for {implied}.")
    return implied or args.precision


def _workspace(args: argparse.Namespace) -> Optional[str]:
    sizes = [] if args.workspace is None else [args.workspace]
    for pool in args.pools.split(",") if args.pools is not None else ():
        name, _, size = pool.partition(":")
        if name.strip() != "workspace":
            raise InputError(f"--memPoolSize names '{name}', but it takes only workspace:SIZE.")
        sizes.append(size)
    if len(sizes) > 1:
        raise InputError(f"the workspace is given as {' and as '.join(sizes)}. Give one size.")
    if sizes and re.fullmatch(r"\s*[0-9.]+\s*", sizes[0]):
        return sizes[0].strip() + "MiB"
    return sizes[0] if sizes else None
