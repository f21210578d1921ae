"""A model on ONNX Runtime: inputs to try it on, its outputs, and the verdict on a plan's."""

import contextlib
from typing import Any, Dict, List, Mapping, Sequence, Tuple

import numpy as np

from trtrun.errors import ModelError
from trtrun.onnx import schema
from trtrun.onnx.edit import output_aliases, prepare_for_parser
from trtrun.onnx.element_types import FLOAT16
from trtrun.onnx.model import Model
from trtrun.onnx.rewriting.older_opset import in_older_opset
from trtrun.onnx.wire import Field, read_fields, write_field
from trtrun.profiles import Profile
from trtrun.verification.report import FAILED, OK, SKIPPED, Comparison, compare
from trtrun.verification.selections import Paired, Selections

Feed = Dict[str, np.ndarray]

DEFAULT_RANGE = (0.0, 1.0)
NO_BOXES = "the NMS keeps no box"
# fp32 leaves room for TF32. A plan that does not tell its precision is held to fp16's.
_TOLERANCES = {"fp32": 1e-2, "fp16": 5e-2, "int8": 2e-1, None: 5e-2}


class Reference:
    """An ONNX Runtime session for a model, with the inner tensors that judging needs.

    `is_rewritten` says that it runs the model in an older opset, made for these `profiles`.
    """

    def __init__(self, model: Model, profiles: Sequence[Profile] = ()) -> None:
        self._model = model
        self._aliases = output_aliases(model)
        self._selections = Selections(model)
        self._session, inner, self.is_rewritten = open_with_tensors(
            model, profiles, self._selections.tensors
        )
        self._names = [info.name for info in model.outputs] + inner
        self._random = np.random.RandomState(0)

    def close(self) -> None:
        self._session.close()

    def random_feed(self, exact: Profile, bounds: Tuple[float, float] = DEFAULT_RANGE) -> Feed:
        """Return seeded random inputs of these shapes. One that `exact` lacks is all zeros."""
        feed = {}
        values: np.ndarray
        for name, dtype, declared in self._model.inputs:
            if name not in exact.shapes:
                values = np.zeros(tuple(map(abs, declared)))
            elif name in exact.values:
                values = np.reshape(exact.values[name].opt, exact.shapes[name].opt)
            elif dtype.kind == "f":
                values = self._random.uniform(*bounds, size=exact.shapes[name].opt)
            else:
                end = 256 if dtype == np.uint8 else 2  # other integers are mostly indices
                values = self._random.randint(end, size=exact.shapes[name].opt, dtype=np.uint8)
            feed[name] = np.asarray(values, dtype)
        return feed

    def run(self, feed: Feed) -> Feed:
        """Return the tensors for `judge`."""
        results = self._session.run([self._aliases.get(name, name) for name in self._names], feed)
        return {**feed, **dict(zip(self._names, results))}

    def is_finite(self, expected: Feed) -> bool:
        return all(np.isfinite(expected[info.name]).all() for info in self._model.outputs)

    def judge(
        self, call: str, outputs: Mapping[str, np.ndarray], expected: Feed, tolerance: float
    ) -> List[Comparison]:
        """Compare each of a plan's outputs with what `run` gave."""
        rows, got = {}, {}
        for name, _, _ in self._model.outputs:
            array = outputs.get(name, outputs.get(self._aliases.get(name, name)))
            if array is None:
                rows[name] = Comparison(call, name, FAILED, remark="the engine has no such output")
            else:
                got[name], is_late = array, name in self._model.late_outputs
                rows[name] = compare(call, name, array, expected[name], tolerance, is_late)
        if any(rows[name].status != OK for name in self._selections.movable):
            for name, paired in self._selections.pair(got, expected, tolerance).items():
                rows[name] = _judge_rows(rows[name], paired, tolerance)
        for name, row in rows.items():
            if row.status == OK and self._selections.is_empty(name, expected):
                rows[name] = row._replace(remark=NO_BOXES)
        return list(rows.values())


def default_tolerance(model: Model, precision: Any) -> float:
    """Allow for the plan's precision and the file's own. ONNX Runtime may widen the latter."""
    own = "fp16" if FLOAT16 in model.element_types.values() else "fp32"
    return max(_TOLERANCES[precision], _TOLERANCES["int8" if model.is_quantized else own])


def is_image(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and array.ndim == 4


def may_be_too_dark(feed: Feed, failures: Sequence[Comparison]) -> bool:
    """Whether rounding could explain failures on random data from 0 to 1.

    To a model that takes raw pixels that is a black picture, on which TF32 moves YOLOX by a tenth.
    """
    are_moderate = all(row.error is not None and row.error < 0.5 for row in failures)
    return are_moderate and any(map(is_image, feed.values()))


def open_with_tensors(
    model: Model, profiles: Sequence[Profile], names: Sequence[str]
) -> Tuple[Any, List[str], bool]:
    """Open an ONNX Runtime session that has inner tensors as further outputs.

    Also returns which of `names` those are, and whether the model had to be put in an older opset.
    """
    try:
        return (*_open(model, names), False)
    except ModelError as error:
        with contextlib.suppress(ModelError):
            older = in_older_opset(model, profiles)
            if older:
                return (*_open(older, names), True)
        raise error from None


def _open(model: Model, wanted: Sequence[str]) -> Tuple[Any, List[str]]:
    from trtrun.backends.cpu_child import ChildSession  # here, to keep `import trtrun` short

    inner = {name for node in model.nodes for name in node.outputs}
    inner.difference_update(info.name for info in model.outputs)
    names = [name for name in wanted if name in inner]
    extra = b"".join(
        write_field(schema.GRAPH_OUTPUT, write_field(schema.VALUE_NAME, name)) for name in names
    )

    def extend(field: Field) -> bytes:
        if field.number != schema.MODEL_GRAPH:
            return bytes(field.encoded)
        return write_field(field.number, bytes(field.block) + extra)

    data = prepare_for_parser(model, [], inline_weights=True)
    if extra:
        data = b"".join(map(extend, read_fields(data)))
    return ChildSession(data), names


def _judge_rows(in_place: Comparison, paired: Paired, tolerance: float) -> Comparison:
    row = compare(in_place.call, in_place.output, paired.got, paired.expected, tolerance, False)
    left_out = f"{paired.left_out} of {paired.rows} left out for near-ties"
    if row.status == OK and 2 * paired.left_out > paired.rows:
        return in_place._replace(status=SKIPPED, error=None, remark=f"too few rows: {left_out}")
    remarks = ["rows paired in any order", left_out if paired.left_out else "", row.remark]
    return row._replace(shape=in_place.shape, remark="; ".join(filter(None, remarks)))
