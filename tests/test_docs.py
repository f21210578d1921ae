"""Every Python example in the README and docs/ runs, and every link between the pages holds."""

import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from trtrun.vision.zoo import resnet_graph

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]
DOWNLOADS = {  # the test data's copies, and their places in the cache
    "yolox_nano.onnx": "yolox-nano/yolox_nano.onnx",
    "coco_labels.txt": "yolox-nano/coco_classes.txt",
}


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, shared, tmp_path, monkeypatch, use_standin):
    if "trtrun.build(" in code:  # the one call that has no CPU form
        use_standin("10.3")
    if 'find_network("resnet-18").model' in code:  # the same graph, without the download
        weights = resnet_graph.random_weights(3, width=2)
        (tmp_path / "resnet.onnx").write_bytes(resnet_graph.write_classifier(weights))
        code = code.replace('find_network("resnet-18").model', '"resnet.onnx"')
    if "find_network(" in code:
        monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path))
        for name, place in DOWNLOADS.items():
            (tmp_path / "networks" / place).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "networks" / place).write_bytes((shared / "models" / name).read_bytes())
    code = code.replace('VideoSource("csi://0")', 'VideoSource("walk.mp4")')
    monkeypatch.delenv("DISPLAY", raising=False)
    for path in [*(shared / "models").iterdir(), *(shared / "cases").iterdir()]:
        if path.stem in code:
            (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    run = subprocess.run([sys.executable, "-c", code], cwd=str(tmp_path), stderr=subprocess.PIPE)
    assert run.returncode == 0, run.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_hold(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
