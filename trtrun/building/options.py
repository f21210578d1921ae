"""The options of a build, checked as soon as they are given."""

import difflib
import functools
import os
from collections import abc
from typing import Any, Dict, Mapping, NamedTuple, Optional, Sequence, Tuple

from trtrun.errors import InputError
from trtrun.support.checks import check_choice, check_count, option_error
from trtrun.support.units import MIB, parse_bytes

PRECISIONS = ("fp32", "fp16", "int8")
_OTHER_ARGUMENTS = ("shapes", "profiles", "max_batch", "quick", "streams")  # of build
_LIBRARIES = ("CUBLAS", "CUBLAS_LT", "CUDNN")
_TACTIC_SOURCES = (*_LIBRARIES, "EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS")
WITHOUT_LIBRARIES = dict.fromkeys(_LIBRARIES, False)


class BuildOptions(NamedTuple):
    """The options that `trtrun.build` documents. Their order and form are part of a plan's cache
    key, so a change here makes every user rebuild."""

    precision: str = "fp32"
    keep_fp32: Tuple[str, ...] = ()
    tf32: bool = True
    calibration: Any = None
    workspace: Optional[int] = None
    tactic_sources: Optional[Dict[str, bool]] = None  # changes to TensorRT's own choice
    plugins: Tuple[str, ...] = ()
    dla_core: Optional[int] = None
    gpu_fallback: bool = True


def given_options(options: Mapping[str, Any], others: Sequence[str] = ()) -> Dict[str, Any]:
    """Return the options that are not None, and refuse unknown names.

    `others` are the caller's own keywords, which the error may suggest for a misspelt name.
    """
    for name in options:
        if name not in BuildOptions._fields:
            close = difflib.get_close_matches(
                name, [*BuildOptions._fields, *_OTHER_ARGUMENTS, *others], n=1
            )
            hint = f"Did you mean {close[0]}=? " if close else ""
            if name in PRECISIONS:
                hint = f"Pass precision='{name}'. "
            raise InputError(
                f"there is no option {name}=. {hint}"
                f"The build options are {', '.join(BuildOptions._fields)}."
            )
    return {name: value for name, value in options.items() if value is not None}


def read_options(options: Mapping[str, Any]) -> BuildOptions:
    """Check each option by itself, and convert it to the form that `BuildOptions` holds."""
    return BuildOptions(
        **{name: _READERS[name](value, name) for name, value in given_options(options).items()}
    )


def read_build_options(options: Mapping[str, Any]) -> BuildOptions:
    """Check the options, and that they make sense together in a build."""
    result = read_options(options)
    if result.calibration is not None and result.precision != "int8":
        raise InputError(
            f"calibration= serves int8, but the precision is {result.precision}. "
            "Add precision='int8' (--int8)."
        )
    if result.keep_fp32 and result.precision == "fp32":
        raise InputError(
            "keep_fp32= names the nodes that a lower precision leaves alone, but the precision "
            "is fp32. Add precision='fp16' (--fp16), or leave keep_fp32= out."
        )
    if result.dla_core is not None and result.precision == "fp32":
        raise InputError("a DLA core cannot run fp32. Add precision='fp16' (--fp16), or 'int8'.")
    if result.dla_core is None and not result.gpu_fallback:
        raise InputError("gpu_fallback=False serves a DLA build. Add dla_core=0, or leave it out.")
    return result


def _strings(value: Any, name: str) -> Tuple[str, ...]:
    several = isinstance(value, abc.Iterable) and not isinstance(value, (str, bytes, abc.Mapping))
    items = [
        os.fspath(v) if isinstance(v, os.PathLike) else v for v in (value if several else [value])
    ]
    if not all(isinstance(item, str) for item in items):
        raise option_error(value, name, "a string or a list of strings")
    return tuple(items)


def _workspace(value: Any, name: str) -> int:
    count = parse_bytes(value, name)
    if count < MIB:
        raise InputError(
            f"{name} is {count} bytes, too little to build with. "
            f"Unlike trtexec's, it counts bytes: for MiB, pass '{count}MiB'."
        )
    return count


def _tactic_sources(value: Any, name: str) -> Dict[str, bool]:
    """Read tactic sources as {source: whether it is enabled}.

    Names with + or - change TensorRT's defaults, as in trtexec. Plain names list the only libraries
    to use.
    """
    words = [word.strip().upper() for text in _strings(value, name) for word in text.split(",")]
    words = [word for word in words if word not in ("", "NONE")]
    only_changes = words and all(word[0] in "+-" for word in words)
    changes = {} if only_changes else dict(WITHOUT_LIBRARIES)
    for word in words:
        source = word.lstrip("+-").replace("CUBLASLT", "CUBLAS_LT")
        if source not in _TACTIC_SOURCES:
            raise InputError(
                f"{name} names {word!r:.200}, but it takes 'none', or any of "
                f"{', '.join(_TACTIC_SOURCES)}, with '-' before those to leave out."
            )
        changes[source] = word[0] != "-"
    return changes


def _plugins(value: Any, name: str) -> Tuple[str, ...]:
    paths = tuple(os.path.abspath(os.path.expanduser(path)) for path in _strings(value, name))
    for path in paths:
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            raise InputError(f"{name} takes the paths of .so files, but {path} cannot be read.")
    return paths


_READERS: Dict[str, Any] = {
    "precision": functools.partial(check_choice, choices=PRECISIONS),
    "keep_fp32": _strings,
    "tf32": functools.partial(check_choice, choices=(True, False)),
    "calibration": lambda value, name: value,  # CalibrationData checks it against the model
    "workspace": _workspace,
    "tactic_sources": _tactic_sources,
    "plugins": _plugins,
    "dla_core": functools.partial(check_count, low=0),
    "gpu_fallback": functools.partial(check_choice, choices=(True, False)),
}
