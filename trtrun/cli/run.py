"""trtrun run: one call, from .npy or .npz files to the same."""

import argparse
import io
import logging
import math
import os
import re
import zipfile
from typing import Any, Container, Dict, List, Mapping, Optional, Sequence, Tuple
from urllib.parse import quote

import numpy as np

from trtrun.building.samples import load_sample, name_arrays, shapes_entry
from trtrun.cli import model_flags, output
from trtrun.engine import Engine
from trtrun.errors import InputError
from trtrun.onnx.model import read_if_onnx
from trtrun.profiles import format_shape
from trtrun.support import files
from trtrun.support.tables import format_table
from trtrun.support.terminal import as_typed, printable

NamedFile = Tuple[Optional[str], str]

_log = logging.getLogger(__name__)

# A leading slash stays: torch names its tensors so, and unzipping drops it.
_LEAVES_ITS_FOLDER = re.compile(r"(^|[/\\:])\.\.[/\\]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_flags.add_model_flags(parser)
    parser.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="x.npy, NAME=x.npy, or an .npz of named arrays"
    )
    parser.add_argument(
        "-i", "--input", action="append", default=[], metavar="INPUT", help="one more INPUT"
    )
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help="an .npz for every output, an .npy for a lone one, or NAME=y.npy; repeat it for more",
    )
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    words = args.inputs + args.input
    if args.model is not None and (args.onnx or args.load_engine):
        words, args.model = [args.model, *words], None
    path = model_flags.source(args)
    if not words:
        raise InputError("no input is given. Add x.npy, NAME=x.npy, or an .npz of named arrays.")
    options = model_flags.engine_options(args)
    sources = [_split_name(word, is_input=True) for word in words]
    targets = [_split_name(word, is_input=False) for word in args.output]
    arrays = _load(sources)

    model = read_if_onnx(path)
    kept = [path, args.profiles, args.calibration, *(file for _, file in sources)]
    output.check_targets(
        [f for _, f in targets], kept + list(model.external_files if model else ())
    )
    if model:
        _check_outputs(targets, [info.name for info in model.outputs])
        named = name_arrays(arrays, model.inputs, " and ".join(words))
        if "shapes" not in options and "profiles" not in options:
            options["shapes"] = [shapes_entry(named, model.shape_inputs)]
    del model  # a build needs the memory
    with Engine(path, **options) as engine:
        results = engine.infer(arrays)  # as they came, so that Engine's rules for types hold
        backend, description = engine.backend, engine.description
    _check_outputs(targets, list(results))  # a plan's are known only now
    for name, file in targets:
        _save(file, results if name is None else {name: results[name]})

    summaries = [_summarize(name, array) for name, array in results.items()]
    saved = [file for _, file in targets]
    if args.json:
        output.print_json({"backend": backend, "outputs": summaries, "files": saved})
        return 0
    rows = [
        [row["name"], row["dtype"], format_shape(row["shape"])]
        + ["-" if row[key] is None else f"{row[key]:.6g}" for key in ("min", "max", "mean")]
        + [f"{row['not_finite']} NaN or Inf" if row["not_finite"] else ""]
        for row in summaries
    ]
    print(f"Ran with {description}.")
    heading = ["output", "type", "shape", "min", "max", "mean", ""]
    print("\n".join(format_table([heading, *rows])))
    print(f"Wrote {', '.join(saved)}." if saved else "Add -o FILE.npz to keep the outputs.")
    return 0


def _split_name(word: str, is_input: bool) -> NamedFile:
    """NAME=file, where both may hold an equals sign: the file is the longest end that fits."""

    def can_be_file(text: str) -> bool:
        full = os.path.expanduser(text)
        return os.path.exists(full) if is_input else os.path.isdir(os.path.dirname(full))

    if "=" not in word or can_be_file(word):
        return None, os.path.expanduser(word)
    cuts = [index for index, letter in enumerate(word) if letter == "="]
    cut = next((index for index in cuts if can_be_file(word[index + 1 :])), cuts[-1])
    return as_typed(word[:cut]), os.path.expanduser(word[cut + 1 :])


def _load(sources: Sequence[NamedFile]) -> Any:
    """A lone array, or arrays by name."""
    arrays: Dict[str, np.ndarray] = {}
    for name, file in sources:
        sample = load_sample(file)
        if name is None and len(sources) == 1:
            return sample
        if isinstance(sample, np.ndarray):
            if name is None:
                raise InputError(
                    f"{file} is one of several inputs, so name it: NAME={file}. "
                    "An output file takes -o before it."
                )
            sample = {name: sample}
        elif name is not None:
            if name not in sample and len(sample) != 1:
                raise InputError(f"{file} holds {', '.join(sample)}, but no array '{name}'.")
            sample = {name: sample.get(name, next(iter(sample.values())))}
        for repeated in set(sample) & set(arrays):
            raise InputError(f"input '{repeated}' is given twice. Give it once.")
        arrays.update(sample)
    return arrays


def _check_outputs(targets: Sequence[NamedFile], names: Sequence[str]) -> None:
    listed = ", ".join(f"'{name}'" for name in names)
    for name, file in targets:
        if name is not None and name not in names:
            raise InputError(f"the model has no output '{name}'. Its outputs are {listed}.")
        if not file.lower().endswith((".npy", ".npz")):
            raise InputError(f"outputs are saved as .npy or .npz, but {file} ends in neither.")
        if name is None and len(names) > 1 and file.lower().endswith(".npy"):
            raise InputError(
                f"{file} can hold one array, but the outputs are {listed}. "
                f"Save them all to an .npz, or choose one: -o NAME={file}."
            )


def _save(file: str, arrays: Mapping[str, np.ndarray]) -> None:
    def encode(array: np.ndarray) -> bytes:
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        return buffer.getvalue()

    if file.lower().endswith(".npy"):
        files.write_atomically(file, encode(*arrays.values()))
        return
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # np.savez cannot name an array "file"
        for name, array in arrays.items():
            archive.writestr(_member_name(name, arrays) + ".npy", encode(array))
    files.write_atomically(file, buffer.getvalue())


def _member_name(name: str, taken: Container[str]) -> str:
    """An .npz is a zip file, so a name that would be an unsafe path there is percent-encoded."""
    if printable(name) == name and not _LEAVES_ITS_FOLDER.search(name):
        return name
    member = quote(name, safe="")
    while member in taken:
        member += "%"  # no encoded name ends so
    _log.warning("Output '%s' is saved as '%s', since its name is no safe path.", name, member)
    return member


def _summarize(name: str, array: np.ndarray) -> Dict[str, Any]:
    finite = array[np.isfinite(array)]
    figures: List[Optional[float]] = [None] * 3
    if finite.size:
        with np.errstate(over="ignore"):
            mean = float(finite.mean(dtype=np.float64))
        figures = [finite.min().item(), finite.max().item(), mean if math.isfinite(mean) else None]
    return {
        "name": name,
        "dtype": str(array.dtype),
        "shape": array.shape,
        **dict(zip(("min", "max", "mean"), figures)),
        "not_finite": array.size - finite.size,
    }
