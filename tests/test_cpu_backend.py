import numpy as np
import pytest

import trtrun
from tests.models import node, save_model


def first_above(folder, threshold):
    """x N -> its first value above `threshold`. It fails where there is none."""
    nodes = [
        node("Greater", ["x", "threshold"], ["above"]),
        node("Compress", ["x", "above"], ["kept"]),
        node("Gather", ["kept", "first"], ["y"]),
    ]
    weights = {"threshold": np.float32(threshold), "first": np.zeros(1, np.int64)}
    return save_model(folder / "first.onnx", nodes, {"x": ["N"]}, {"y": [1]}, weights)


def test_a_model_that_fails_on_a_blank_input_runs(tmp_path):
    with trtrun.Engine(first_above(tmp_path, 2), shapes=[(4,)], backend="cpu") as engine:
        with pytest.raises(trtrun.InputError, match="on this data"):
            engine.infer(np.float32([0, 1, 2, 1]))
        assert engine.infer(np.float32([1, 2, 5, 3]))["y"].tolist() == [5]


def test_an_error_says_when_made_up_data_may_be_its_cause(tmp_path):
    engine = trtrun.Engine(first_above(tmp_path, 1e6), shapes=[(4,)], backend="cpu")
    with engine, pytest.raises(trtrun.ShapeError, match="made-up data"):
        engine.warmup()


def test_a_lone_shape_that_cannot_run_is_blamed(shared):
    with pytest.raises(trtrun.Error, match="multiples of a stride"):
        trtrun.Engine(shared / "cases/multiple_of_32.onnx", shapes=[(1, 3, 33, 33)], backend="cpu")
