"""Photos and videos, for int8 calibration and for verification."""

import json

import numpy as np
import pytest

import trtrun
from tests.conftest import Backend
from tests.models import node, save_model
from tests.vision.helpers import Spy, brightest, echo, noise, planted
from trtrun.backends import cpu
from trtrun.building import parent
from trtrun.vision import DetectNet, SegNet, VideoOutput, load_image, photos, save_image

INT8 = {"precision": "int8"}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    for index in range(5):
        save_image(tmp_path / "photos" / f"{index}.png", noise(10 + index, 30, seed=index))
    (tmp_path / "photos" / "notes.txt").write_text("not a photo")
    return tmp_path / "photos"


@pytest.fixture
def samples(use_standin, jobs, monkeypatch):
    """The samples that the builder was given, on a TensorRT that calibrates."""
    use_standin("8.5")
    seen, build = [], parent.build_in_child

    def record(job, given):
        return build(job, (seen.append(sample) or sample for sample in given))

    monkeypatch.setattr(parent, "build_in_child", record)
    return seen


def test_calibration_gets_what_the_network_is_fed(samples, tmp_path, folder):
    steps = {"mean": 10, "std": 50, "channels": "bgr", "resize": "letterbox"}
    spy = Spy(echo(tmp_path, [1, 3, 8, 12]), Backend("8.5"), calibration=folder, **INT8, **steps)
    with spy.net:
        fed = [spy(load_image(folder / f"{index}.png")) for index in range(5)]
    assert np.allclose([sample["x"][0] for sample in samples], fed, atol=1.1 / 50)


def test_an_int8_network_passes_on_its_photos(xavier, tmp_path, folder):
    with SegNet(brightest(tmp_path), sizes=[(8, 8)], calibration=folder, **INT8) as net:
        report = net.verify(folder)
    assert (report.ok, report.tolerance, len(report.comparisons)) == (True, 0.2, 5)


@pytest.mark.parametrize("has_onnx_runtime", [True, False])
def test_a_detectors_family_sets_the_samples(
    samples, jobs, tmp_path, folder, monkeypatch, has_onnx_runtime
):
    def missing(model):
        raise trtrun.DeviceError("running on the CPU needs ONNX Runtime")

    if not has_onnx_runtime:
        monkeypatch.setattr(cpu, "open_session", missing)
    model = planted(tmp_path, (32, 32), {"output0": np.zeros((1, 6, 21), np.float32)}, batch=2)
    DetectNet(model, calibration=folder, **INT8).close()
    assert [job.precision for job in jobs] == ["fp16", "int8"][has_onnx_runtime:]
    assert [sample["images"].shape for sample in samples] == [(2, 3, 32, 32)] * 3
    assert np.allclose(samples[0]["images"][:, :, [0, -1]], 114 / 255)  # YOLO's centred letterbox


def test_a_later_start_decodes_nothing_until_something_changes(
    samples, jobs, tmp_path, folder, monkeypatch
):
    def start(**options):
        SegNet(brightest(tmp_path), sizes=[(8, 8)], calibration=folder, **INT8, **options).close()
        return len(jobs)

    assert start() == 1
    with monkeypatch.context() as patch:
        patch.delattr(photos, "load_image")
        assert start() == 1
    assert start(mean=0, std=255) == 2
    save_image(folder / "3.png", noise(9, 9))
    assert start() == 3

    def load_and_change(path):
        save_image(folder / "0.png", noise(7, 7))
        return load_image(path)

    monkeypatch.setattr(photos, "load_image", load_and_change)
    with pytest.raises(trtrun.BuildError, match="a calibration file changed during the build"):
        start(channels="bgr")


def test_images_are_spread_over_a_video_a_folder_or_a_glob(tmp_path, folder):
    with VideoOutput(tmp_path / "clip.avi", headless=True) as video:
        for index in range(12):
            video.render(np.full((32, 32, 3), 20 * index, np.uint8))
    chosen = list(photos.Photos(tmp_path / "clip.avi", 3))
    assert [name.split(", ")[-1] for name, _ in chosen] == ["frame 0", "frame 4", "frame 8"]
    assert np.allclose([image.mean() for _, image in chosen], [0, 80, 160], atol=5)
    for path in (folder, folder / "*.png"):
        assert [name[-5:] for name, _ in photos.Photos(path, 2)] == ["0.png", "2.png"]


def test_mistakes_are_named(samples, jobs, tmp_path, folder):
    model, options = brightest(tmp_path), {"sizes": [(8, 8)]}
    (tmp_path / "empty").mkdir()
    for given, message in [
        ({"calibration": folder}, "Add precision='int8'"),
        ({"calibration": tmp_path / "empty", **INT8}, "There are no images"),
        ({"calibration": tmp_path / "absent.mp4", **INT8}, "an existing image, video"),
    ]:
        with pytest.raises(trtrun.InputError, match=message):
            SegNet(model, **options, **given)
    with pytest.raises(trtrun.InputError, match=r"give them to a class of trtrun\.vision"):
        trtrun.build(model, shapes=[(1, 3, 8, 8)], calibration=folder, **INT8)
    assert not jobs
    with SegNet(model.read_bytes(), backend="cpu", **options) as net:
        with pytest.raises(trtrun.InputError, match="needs the model that it was built from"):
            net.verify(folder)
        assert net.verify(folder, model).ok


def test_the_command(samples, tmp_path, folder, run_cli):
    line = ["segnet", "--model", brightest(tmp_path), "--size", "8x8", "--int8", "--calib", folder]
    code, out, _ = run_cli(*line, "--verify", folder, "--json")
    calls = [row["call"] for row in json.loads(out)["comparisons"]]
    assert (code, len(samples)) == (0, 5)
    assert calls == [f"{folder / str(index)}.png: x:1x3x8x8" for index in range(5)]
    pool = node("MaxPool", ["x"], ["y"], kernel_shape=[4, 4], strides=[4, 4])
    other = save_model(tmp_path / "other.onnx", [pool], {"x": [1, 3, 8, 8]}, {"y": [1, 3, 2, 2]})
    code, out, _ = run_cli(*line, folder, "--reference", other, "--verify")
    assert (code, "FAILED: 5 failed" in out) == (1, True)
    for flags in (["--verify"], [folder, "out.mp4", "--verify"], [folder, "--tolerance=1"]):
        code, _, err = run_cli(*line, *flags)
        assert code == 2 and "--verify" in err
