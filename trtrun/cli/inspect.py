"""trtrun inspect: what a model or a plan takes and gives."""

import argparse
import os
from typing import Any, Dict, List

from trtrun.cli import model_flags, output
from trtrun.cli.inspection import Description, Tensor, describe
from trtrun.errors import Error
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
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    path = model_flags.source(args)
    found = describe(path, plugins=args.plugins, dla_core=args.dla_core)
    if args.json:
        output.print_json(_as_json(path, found))
    else:
        print("\n".join(map(printable, _as_lines(path, found))))
    if found.failure:
        raise Error(f"the plan's tensors and profiles cannot be read here: {found.failure}")
    return 0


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
