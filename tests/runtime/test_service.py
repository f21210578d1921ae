"""What a long-running program uses: plain statistics, shared streams, and swapping a model."""

import json
import re
import threading
import time

import numpy as np
import pytest

import trtrun
from tests.conftest import ROOT
from tests.models import node, save_model
from tests.runtime.common import ODD, A, serve
from tests.vision.helpers import RAW, brightest, open_net, stripes
from trtrun.vision import SegNet


def test_statistics_as_plain_values(open_engine, conv, fresh):
    engine = open_engine(shapes=[A])
    assert engine.stats().as_dict()["last_call"] is None
    serve(engine, conv, fresh, [A, A, ODD])
    stats = engine.stats()
    plain = stats.as_dict()
    assert repr(json.loads(json.dumps(plain, allow_nan=False))) == repr(plain)
    assert list(plain) == list(stats._fields)
    assert plain["hits"] + plain["misses"] == 3
    assert plain["shapes"][0] == {**stats.shapes[0]._asdict(), "shapes": {"x": list(A)}, "calls": 2}
    assert plain["last_call"]["shapes"] == {"x": list(ODD)}


def test_share_with_takes_a_network(open_engine, backend, conv, fresh, tmp_path):
    model, (image, classes) = brightest(tmp_path), stripes(24, 48)
    options = {"sizes": [(24, 48)], **RAW}
    with open_net(SegNet, model, backend, **options) as first:
        serve(open_engine(share_with=first), conv, fresh, [A])
        second = open_net(SegNet, model, backend, share_with=first, **options)
        assert second.engine._runtime.pools[0].lane is first.engine._runtime.pools[0].lane
        assert np.array_equal(first.segment(image).classes, classes)
    with second:
        assert np.array_equal(second.segment(image).classes, classes)
    with pytest.raises(trtrun.ClosedError):
        open_engine(share_with=first)


def test_the_recipe_for_swapping_a_model(open_engine, tmp_path, caplog):
    page = (ROOT / "docs" / "robots.md").read_text("utf-8")
    recipe = {}
    exec(re.search(r"```python\n(import logging.*?)\n\n\nshape =", page, re.S).group(1), recipe)
    for operator in ("Abs", "Neg"):
        save_model(tmp_path / operator, [node(operator, ["x"], ["y"])], {"x": [2]}, {"y": [2]})
    (tmp_path / "cut").write_bytes((tmp_path / "Neg").read_bytes()[:30])
    may_open = threading.Semaphore(2)

    def open_model(name):
        assert may_open.acquire(timeout=120)
        return open_engine(tmp_path / name)

    def answer():
        time.sleep(0.01)
        return model.current().infer(np.float32([1, 2]))["y"].tolist()

    model = recipe["Swappable"](open_model, "Abs")
    old = model.current()
    model.swap("cut")
    model.swap("Neg")
    while "Keeping the running model" not in caplog.text:
        assert answer() == [1, 2]
    assert answer() == [1, 2]  # while the next one is held up
    may_open.release()
    while answer() == [1, 2]:
        assert model._loading, "the new model failed to open"
    model._loader.shutdown()
    assert answer() == [-1, -2]
    with pytest.raises(trtrun.ClosedError):
        old.infer(np.float32([1, 2]))
