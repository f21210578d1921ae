import importlib.util

import pytest

from trtrun.building import child, parent


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache, so that the test sees every build."""
    monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def jobs(cache_folder, monkeypatch):
    """Builds in this process, which saves starting Python, and lists what was built."""
    seen = []

    def build(job, samples):
        seen.append(job)
        remaining = iter(samples)
        return child.run(job, lambda: next(remaining, None), lambda stage: None)

    monkeypatch.setattr(parent, "build_in_child", build)
    return seen


@pytest.fixture
def real_rtx():
    if not importlib.util.find_spec("tensorrt_rtx") or importlib.util.find_spec("tensorrt"):
        pytest.skip("needs tensorrt_rtx, which builds plans without a GPU")
