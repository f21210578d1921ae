"""Every Python example in the README and docs/ runs, and every link between the pages holds.

An example runs as a new user's would: in an empty folder. A clip stands in for the camera, and
files in the cache for the downloads. It gets no other file, unless its page calls that your own.
"""

import itertools
import re
import shutil
import subprocess
import sys

import onnx
import pytest

from tests.conftest import ROOT
from trtrun.vision import VideoOutput, VideoSource
from trtrun.vision.zoo import resnet_graph

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(page.read_text("utf-8"), code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]
DOWNLOADS = {  # places in the cache, and the test data's copies
    "yolox-nano/yolox_nano.onnx": "yolox_nano.onnx",
    "yolox-nano/coco_classes.txt": "coco_labels.txt",
    "yunet/yunet_n_dynamic.onnx": "yunet_n_dynamic.onnx",
    "FCN-ResNet18-Pascal-VOC-320x320/classes.txt": "voc_labels.txt",
}
USERS_OWN = {  # a user's exports, and the test cases of their kind
    "my_deeplab.onnx": "matlab_deeplab.onnx",
    "my_rows.onnx": "colon_name.onnx",
    "my_custom_vision.onnx": "custom_vision.onnx",
    "my_crop.onnx": "conv_crop.onnx",
}
SAYS_OWN = "`my_...` stands for your own"
CAMERA = re.compile(r'(?<=[Vv]ideoSource\()("csi://\d"|"/dev/video\d"|\d|(?=\)))')
OFFLINE = """
import urllib.request
from trtrun.support.files import cache_root
from trtrun.vision.zoo import resnet

urllib.request.urlopen = lambda request, **_: exit("no stand-in for " + request.full_url)
resnet.fetch_model = lambda: cache_root() / "resnet18.onnx"
resnet.fetch_labels = lambda: cache_root() / "resnet18_labels.txt"
"""


@pytest.fixture(scope="module")
def cache(shared, tmp_path_factory):
    """A cache with the named networks. The ResNets have their graph, and small random weights."""
    folder = tmp_path_factory.mktemp("downloads")
    for place, name in DOWNLOADS.items():
        (folder / "networks" / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(shared / "models" / name, folder / "networks" / place)
    weights = resnet_graph.random_weights(21, width=2)
    (folder / "resnet18.onnx").write_bytes(resnet_graph.write_classifier(weights))
    shutil.copyfile(shared / "models" / "voc_labels.txt", folder / "resnet18_labels.txt")

    fcn = onnx.load_from_string(resnet_graph.write_fcn(weights))
    for dim, size in zip(fcn.graph.input[0].type.tensor_type.shape.dim, (1, 3, 320, 320)):
        dim.dim_value = size
    archive = folder / "networks" / "FCN-ResNet18-Pascal-VOC-320x320"
    (archive / "fcn_resnet18.onnx").write_bytes(fcn.SerializeToString())
    (archive / "colors.txt").write_text("".join(f"{12 * n} 0 255\n" for n in range(21)))
    return folder


@pytest.fixture(scope="module")
def camera(shared, tmp_path_factory):
    """A few frames with a person in them."""
    clip = tmp_path_factory.mktemp("camera") / "clip.mp4"
    source = VideoSource(shared / "models" / "walk.mp4")
    with source, VideoOutput(clip, source, headless=True) as output:
        for image in itertools.islice(source, 3):
            output.render(image)
    return clip


@pytest.fixture
def paste(shared, cache, camera, tmp_path, monkeypatch):
    """Runs code from a page, and gives the exit status and stderr."""

    def run(page, code):
        if SAYS_OWN in " ".join(page.split()):
            for name, case in USERS_OWN.items():
                shutil.copyfile(shared / "cases" / case, tmp_path / name)
        monkeypatch.setenv("TRTRUN_CACHE", str(cache))
        monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
        monkeypatch.delenv("DISPLAY", raising=False)
        code = CAMERA.sub(repr(str(camera)), code)
        command = [sys.executable, "-c", f"exec({OFFLINE!r}, {{}})\n{code}"]
        child = subprocess.run(command, cwd=str(tmp_path), stderr=subprocess.PIPE)
        return child.returncode, child.stderr.decode(errors="replace")

    return run


@pytest.mark.parametrize("page, code", EXAMPLES)
def test_an_example_runs(page, code, paste, use_standin):
    if "trtrun.build(" in code:  # the one call that has no CPU form
        use_standin("10.3")
    status, errors = paste(page, code)
    assert status == 0, errors


@pytest.mark.parametrize("page, name", [(SAYS_OWN, "conv_crop.onnx"), ("", "my_crop.onnx")])
def test_an_example_gets_no_file_that_a_user_lacks(page, name, paste):
    status, errors = paste(page, f"import trtrun; trtrun.Engine({name!r})")
    assert status != 0 and "ModelError" in errors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_hold(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
