from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from trtrun.cuda import copying


@pytest.mark.parametrize("shape", [(1, 3, 513, 513), (1, 1, 1, 700001), (541, 961, 3), (2, 3)])
def test_every_element_arrives(shape):
    def copy(seed):
        data = np.random.RandomState(seed).rand(*shape).astype(np.float32)
        for source in (data, np.asfortranarray(data), data[..., ::-1]):
            target = np.full(shape, np.nan, np.float32)
            copying.copy_into(target, source)
            assert np.array_equal(target, source)

    copy(0)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(copy, range(3)))


def test_the_caller_copies_what_no_helper_comes_for(monkeypatch):
    monkeypatch.setattr(copying._Crew, "_help", lambda self: None)
    monkeypatch.setattr(copying, "_crew", None)
    source = np.arange(1 << 20)
    target = np.zeros_like(source)
    copying.copy_into(target, source)
    assert np.array_equal(target, source)
