"""trtrun inspect: what a model or a plan takes and gives."""

import argparse
import os
from typing import Any, Dict, List, Optional

from trtrun.cli import model_flags, output, shape_flags
from trtrun.cli.inspection import Description, Tensor, describe
from trtrun.cli.jetpack_report import JetPackReport, report_on
from trtrun.errors import Error, InputError
from trtrun.onnx.model import read_if_onnx
from trtrun.shapes.planning import choose_profiles
from trtrun.shapes.profile_file import encode_profile
from trtrun.support.tables import format_table
from trtrun.support.terminal import printable
from trtrun.support.units import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_flags.add_source_flags(parser)
    parser.add_argument(
        "--plugins", action="append", metavar="FILE", help="a plugin library that the plan needs"
    )
    parser.add_argument(
        "--dla-core", "--useDLACore", type=int, metavar="N", help="the DLA core to load a plan on"
    )
    parser.add_argument(
        "--jetpack",
        metavar="VERSION",
        help="say what this JetPack, such as 4.6.1, will rewrite in a model and what it cannot run",
    )
    output.add_json_flag(parser)
    shape_flags.add_shape_flags(parser)


def run(args: argparse.Namespace) -> int:
    path = model_flags.source(args)
    found = describe(path, plugins=args.plugins, dla_core=args.dla_core)
    board = _jetpack_report(args, path, found)
    if args.json:
        output.print_json(
            {**_as_json(path, found), **({"jetpack": board.as_json()} if board else {})}
        )
    else:
        lines = _as_lines(path, found) + (board.as_lines() if board else [])
        print("\n".join(map(printable, lines)))
    if found.failure:
        raise Error(f"the plan's tensors and profiles cannot be read here: {found.failure}")
    if board and board.obstacles:
        raise Error(f"JetPack {board.jetpack} cannot run {path} as it is.")
    return 0


def _jetpack_report(
    args: argparse.Namespace, path: str, found: Description
) -> Optional[JetPackReport]:
    shapes = shape_flags.shape_options(args, path)
    if args.jetpack is None:
        if shapes:
            raise InputError("shapes matter only to --jetpack. Add that, or leave them out.")
        return None
    model = read_if_onnx(path)
    if model is None:
        raise InputError(
            f"--jetpack takes an ONNX model, but {path} is a plan, which runs only on the "
            "TensorRT and GPU that built it."
        )
    profiles = choose_profiles(model, **shapes) if shapes else found.profiles
    return report_on(model, profiles, args.jetpack)


def _as_json(path: str, found: Description) -> Dict[str, Any]:
    def tensor(item: Tensor) -> Dict[str, Any]:
        return {**item._asdict(), "dtype": str(item.dtype)}

    return {
        "path": path,
        "kind": found.kind,
        "bytes": found.size,
        **found.facts,
        "inputs": list(map(tensor, found.inputs)),
        "outputs": list(map(tensor, found.outputs)),
        "profiles": list(map(encode_profile, found.profiles)),
        "metadata": found.metadata,
        "error": found.failure,
    }


def _as_lines(path: str, found: Description) -> List[str]:
    kind = "ONNX model" if found.kind == "onnx" else "TensorRT plan"
    lines = [f"{os.path.basename(path)}: {kind}, {format_bytes(found.size)}"]
    facts = [[key.replace("_", " "), _brief(value)] for key, value in found.facts.items() if value]
    lines += format_table(facts)
    tensors = format_table([_tensor_row(item) for item in found.inputs + found.outputs])
    profiles = "profiles" if found.kind == "plan" else "profiles when none are given"
    for title, rows in (
        ("inputs", tensors[: len(found.inputs)]),
        ("outputs", tensors[len(found.inputs) :]),
        (profiles, format_table(output.profile_rows(found.profiles))),
        ("metadata", format_table([[k, _brief(v)] for k, v in found.metadata.items()])),
    ):
        lines += [title, *rows] if rows else []
    return lines + ([found.advice] if found.advice else [])


def _tensor_row(item: Tensor) -> List[str]:
    if item.shape is None:
        shape, notes = "unknown", ["declares no shape"]
    else:
        names = [name or "?" for name in item.dim_names]
        dims = [str(dim) if dim >= 0 else name for dim, name in zip(item.shape, names)]
        dynamic = [
            f"{name} (axis {axis})" if name else f"axis {axis}"
            for axis, (dim, name) in enumerate(zip(item.shape, item.dim_names))
            if dim < 0
        ]
        shape = " x ".join(dims) or "scalar"
        notes = ["dynamic: " + ", ".join(dynamic)] if dynamic else []
    if item.is_shape_tensor:
        notes.append("shape tensor: its values decide a shape")
    if item.depends_on_data:
        notes.append("its shape may depend on the data")
    return [item.name, str(item.dtype), shape, "; ".join(notes)]


def _brief(value: Any) -> str:
    text = " ".join((", ".join(map(str, value)) if isinstance(value, list) else str(value)).split())
    return text if len(text) <= 200 else text[:197] + "..."
