import json
import os
import re
import runpy
import signal
import sys
from unittest import mock

import numpy as np
import pytest

from tests.media.programs import ROOT, run, started
from tests.models import node, save_model
from tests.support.test_downloads import FOLDER, archive
from trtrun.media import video_output
from trtrun.vision import VideoOutput, VideoSource, load_image, save_image
from trtrun.vision.zoo import networks, resnet

SEGNET = "segnet --model seg.onnx --labels rgb.txt --size 48x64 --backend cpu"
DETECTNET = "detectnet --model det.onnx --labels ssd.txt --backend cpu"
IMAGENET = "imagenet --model cls.onnx --labels rgb.txt --backend cpu"
DEPTHNET = "depthnet --model depth.onnx --mean 0 --std 1 --backend cpu"
SAMPLE_FOLDERS = pytest.mark.parametrize(
    "folder", ["samples", "tests/samples/released", "tests/samples/released-0.2.0"]
)


@pytest.fixture
def frames(run_cli, scene):
    def run_json(line):
        code, out, err = run_cli(*line.split(), "--json")
        assert code == 0, err
        return [json.loads(row) for row in out.splitlines()]

    return run_json


def test_segnet_reports_shares_and_draws_an_overlay_beside_a_mask(frames, scene):
    (scene / "colors.txt").write_text("0 255 0\n0 0 0\n255 255 0\n")
    (frame,) = frames(f"{SEGNET} photo.png --colors colors.txt out.png --stats --legend key.png")
    assert frame == {
        "frame": 0,
        "source": "photo.png",
        "time": 0,
        "shares": {"blue": 0.75, "red": 0.25},
        "pixels": [768, 0, 2304],
    }
    picture = load_image("out.png")
    assert picture.shape == (48, 96, 3)
    assert picture[24, [0, 65, 95]].tolist() == [[105, 150, 0], [0, 255, 0], [255, 255, 0]]
    assert load_image("key.png")[::32, -1].tolist() == [[0, 255, 0], [0, 0, 0], [255, 255, 0]]


def test_flags_take_any_case_and_either_spelling(frames):
    flags = "--Input_Blob=x --OUTPUT-BLOB y --input_flip=clockwise --Visualize=MASK --input-loop 1"
    results = frames(f"{SEGNET} photo.png out_%i.png {flags} --ignore_class=RED --mean=0,0,-9")
    assert [frame["shares"] for frame in results] == [{"blue": 1.0}] * 2
    assert load_image("out_1.png").shape == (64, 48, 3)


def test_detectnet_with_jetson_inferences_ssd_flags(frames):
    flags = "--input-blob=x --output-cvg=scores --output_bbox=boxes --overlay=box --alpha=255"
    ((found,),) = [f["detections"] for f in frames(f"{DETECTNET} photo.png out.png {flags}")]
    assert found.pop("score") == pytest.approx(1 / (1 + np.exp(-2)), abs=1e-3)
    assert list(found.values()) == [1, "thing", 16, 12, 48, 36]
    changed = (load_image("out.png") != load_image("photo.png")).any(axis=2)
    assert changed[12:36, 16:48].all()
    assert not changed[:10].any()
    assert frames(f"{DETECTNET} photo.png --confidence=0.9")[0]["detections"] == []


@pytest.mark.parametrize(
    "flags, labels",
    [
        ("", ["blue"]),
        ("--topk=2", ["blue", "red"]),
        ("--topK 0", ["blue", "red", "green"]),
        ("--topK 0 --threshold 0.5", ["blue"]),
        ("--channels bgr", ["red"]),
    ],
)
def test_imagenet(frames, flags, labels):
    (frame,) = frames(f"{IMAGENET} photo.png {flags}")
    assert [prediction["label"] for prediction in frame["predictions"]] == labels


def test_depthnet_reports_the_range_and_draws_the_depth_beside_the_image(frames):
    (frame,) = frames(f"{DEPTHNET} photo.png out.png")
    assert frame["depth"] == {"min": 0, "mean": 255 / 4, "max": 255}
    picture = load_image("out.png")
    assert np.array_equal(picture[:, :64], load_image("photo.png"))
    assert picture[:, 64:80, :2].min() > 240 and picture[:, 80:].max() < 10
    frames(f"{DEPTHNET} photo.png out.png --visualize depth --limits 255,0")
    assert load_image("out.png")[:, :16].max() < 10


def test_older_tutorials_camera_width_and_height(frames):
    for _ in range(2):  # its own output may be replaced
        (frame,) = frames(f"{SEGNET} --camera=photo.png --width=128 --height=96 --stats out.png")
        assert sum(frame["pixels"]) == 128 * 96 and load_image("out.png").shape[0] == 96


def test_a_bare_profile_prints_the_stages(run_cli, frames):
    code, out, _ = run_cli(*IMAGENET.split(), "--profile", "photo.png")
    assert code == 0
    assert out.startswith("frame 0 (photo.png): blue ")
    assert "preprocess" in out.splitlines()[1]
    (frame,) = frames(f"{IMAGENET} photo.png --profile")
    assert list(frame["milliseconds"]) == ["preprocess", "network", "postprocess"]


def test_the_log_says_what_was_recognised_unless_silenced(run_cli, scene):
    words = [*DETECTNET.split(), "photo.png", "--headless"]
    assert run_cli(*words, "--log-level=silent")[2] == ""
    assert "recognised as 'ssd'" in run_cli(*words, "--log-file", "log.txt")[2]
    assert "recognised as 'ssd'" in (scene / "log.txt").read_text()


@pytest.mark.parametrize(
    "line, cause",
    [
        (f"{DETECTNET} photo.png --treshold=0.3", "Did you mean --threshold?"),
        (f"{DETECTNET} photo.png --prof", "unrecognized flag --prof"),
        (f"{DETECTNET} photo.png --profile=a.json", "goes to --profiles"),
        (f"{DETECTNET} photo.png --Tracker_Min_Frames=3", "--tracking is ByteTrack"),
        (f"{DETECTNET} photo.png --clustering 0.5", "--nms-iou"),
        (f"{DETECTNET} photo.png --max-candidates=0", "max_candidates is 0"),
        (f"{DETECTNET} photo.png --overlay=boks", "'boks' is not"),
        (f"{DETECTNET} photo.png --alpha=0.5", "0 to 255"),
        (f"{DETECTNET} photo.png --network=yunet", "both --model and --network"),
        (f"{DETECTNET} photo.png ./photo.png", "also an input"),
        (f"{DETECTNET} photo.png --log-file ssd.txt", "also an input"),
        (f"{DETECTNET} a.png photo.png c.png", "glob in quotes"),
        (f"{DETECTNET} photo.png --output-blob boxes", "On the command line: --output-blob, "),
        (f"{SEGNET} photo.png --legend photo.png", "also an input"),
        (f"{SEGNET} photo.png --visualize both", "overlay,mask"),
        (f"{SEGNET} photo.png --size big", "HEIGHTxWIDTH"),
        (f"{SEGNET} photo.png --labels ssd.txt", "ssd.txt has 2 names, but the model has 3"),
        (f"{SEGNET} --camera=other.png photo.png", "leave out --camera"),
        (f"{SEGNET} --camera=0 photo.png out.png", "both --camera and the input"),
        (f"{DEPTHNET} photo.png --limits 3", "two numbers"),
        (f"{DEPTHNET} photo.png --model cls.onnx", "Is it a depth model?"),
        ("depthnet photo.png --network=yunet", "takes fcn-mobilenet"),
        (f"{IMAGENET} photo.png --topK=-1", "--topK is -1"),
        ("detectnet photo.png --network=ssd-mobilenet-v2", "takes yolox-nano, yunet"),
        ("segnet photo.png --network=yunet", "takes fcn-resnet18-voc-320x320"),
    ],
)
def test_a_mistake_is_named_and_harms_nothing(run_cli, scene, line, cause):
    before = {path: path.read_bytes() for path in scene.glob("*.*")}
    code, out, err = run_cli(*line.split())
    assert (code, out) == (2, "")
    assert cause in err
    assert {path: path.read_bytes() for path in scene.glob("*.*")} == before


@pytest.mark.parametrize(
    "first, second", [("a.png", "b.jpg"), ("a.avi", "b.avi"), ("a/x.png", "b/x.png")]
)
def test_an_unquoted_glob_of_two_files_keeps_the_second(run_cli, frames, scene, first, second):
    for name in (first, second):
        with VideoOutput(name) as output:
            output.render(load_image("photo.png"))
    original, line = (scene / second).read_bytes(), f"{DETECTNET} {first} {second}"

    def assert_refused():
        code, _, err = run_cli(*line.split())
        assert code == 2 and "glob in quotes" in err and "--overwrite" in err
        assert (scene / second).read_bytes() == original

    assert_refused()
    assert run_cli(*line.split(), "--overwrite", "--labels=missing.txt")[0] == 2
    assert_refused()  # a run that wrote nothing does not make the file ours
    frames(f"{line} --overwrite")
    drawn = (scene / second).read_bytes()
    frames(f"{line} --overlay=none")  # our own result needs no flag
    assert original != drawn != (scene / second).read_bytes()
    (scene / second).write_bytes(original)
    os.utime(second, (0, 0))
    assert_refused()


def test_a_quoted_glob_needs_an_output_for_each_image(run_cli, frames, scene):
    save_image("photo2.png", load_image("photo.png"))
    code, _, err = run_cli(*DETECTNET.split(), "photo*.png", "out.png")
    assert code == 2 and "out_%i.png" in err and not (scene / "out.png").exists()
    assert len(frames(f"{DETECTNET} photo*.png out_%i.png")) == 2


def test_flags_that_cannot_change_the_result_only_warn(run_cli, scene):
    code, out, err = run_cli(
        *DETECTNET.split(), "photo.png", "--input-codec=h264", "--batch_size=1"
    )
    assert code == 0 and "1 object" in out
    assert "--input-codec has no effect" in err and "--batch-size has no effect" in err


def test_closing_the_window_ends_the_loop(frames, monkeypatch):
    window = mock.Mock()
    window.write.side_effect = lambda *_: setattr(window, "is_open", window.write.call_count < 3)
    monkeypatch.setattr(video_output, "why_no_window", lambda: None)
    monkeypatch.setattr(video_output, "Window", lambda: window)
    assert len(frames(f"{DETECTNET} photo.png --input-loop=-1")) == 3
    assert re.fullmatch(r"DetectNet \| \d+ FPS", window.write.call_args[0][1])
    assert window.close.call_count == 1


@pytest.mark.parametrize("name, label", [("YOLOX_Nano", "person"), ("yunet", "face")])
def test_named_detectors_are_downloaded_checked_and_run(frames, publishers, shared, name, label):
    folder = shared / "models"
    for path, file in (
        (networks._YOLOX + "model/yolox_nano.onnx", "yolox_nano.onnx"),
        (networks._YOLOX + "coco_classes.txt", "coco_labels.txt"),
        (networks._YUNET + "onnx/yunet_n_dynamic.onnx", "yunet_n_dynamic.onnx"),
    ):
        publishers.files["/" + path] = (folder / file).read_bytes()
    (frame,) = frames(f"detectnet {folder}/astronaut.jpg --network {name} --backend cpu")
    assert [found["label"] for found in frame["detections"]] == [label]


def test_segnets_default_network_brings_its_labels_and_colors(frames, publishers, scene):
    dims = [1, 3, 48, 64]
    model = save_model(scene / "fcn.onnx", [node("Relu", ["x"], ["y"])], {"x": dims}, {"y": dims})
    files = {
        "fcn_resnet18.onnx": model.read_bytes(),
        "classes.txt": b"fire\ngrass\nsky\n",
        "colors.txt": b"10 20 30\n0 0 0\n40 50 60\n",
    }
    publishers.files[f"/mirror/{FOLDER}.tar.gz"] = archive(files)
    (frame,) = frames("segnet photo.png out.png --visualize mask --backend cpu")
    assert frame["shares"] == {"sky": 0.75, "fire": 0.25}
    assert load_image("out.png")[0, 0].tolist() == [10, 20, 30]
    assert "blue" in frames("segnet photo.png --labels rgb.txt --backend cpu")[0]["shares"]


def test_imagenets_named_network_is_the_demos(frames, scene, monkeypatch):
    monkeypatch.setattr(resnet, "fetch_model", lambda: scene / "cls.onnx")
    monkeypatch.setattr(resnet, "fetch_labels", lambda: scene / "rgb.txt")
    (frame,) = frames("imagenet photo.png --network ResNet18 --size 48x64 --backend cpu")
    assert frame["predictions"][0]["label"] == "blue"


@SAMPLE_FOLDERS
@pytest.mark.parametrize(
    "line", [f"{SEGNET} --legend key.png", DETECTNET, f"{IMAGENET} --topK 0 --threshold 0.5"]
)
def test_each_sample_does_what_its_command_does(frames, scene, folder, line):
    line += " --input-flip clockwise"
    name, *flags = line.split()
    sample = ROOT / folder / f"{name}.py"
    code, out, err = run(sys.executable, sample, "photo.png", "sample.png", *flags, "--JSON")
    assert code == 0, err
    assert (scene / "key.png").exists() == (name == "segnet")
    assert [json.loads(out)] == frames(f"{line} photo.png command.png")
    assert np.array_equal(load_image("sample.png"), load_image("command.png"))


@pytest.mark.parametrize("line", [SEGNET, DETECTNET, IMAGENET, DEPTHNET])
def test_each_sample_ends_with_its_window_and_spares_a_globs_second_file(
    scene, monkeypatch, capsys, line
):
    name, *flags = line.split()

    def status(*words):
        monkeypatch.setattr(sys, "argv", [name, *words, *flags])
        with pytest.raises(SystemExit) as end:
            runpy.run_path(str(ROOT / "samples" / f"{name}.py"), run_name="__main__")
        return end.value.code

    window = mock.Mock(video_output.Window, is_open=True)
    window.write.side_effect = lambda *_: setattr(window, "is_open", window.write.call_count < 2)
    monkeypatch.setattr(video_output, "why_no_window", lambda: None)
    monkeypatch.setattr(video_output, "Window", lambda: window)
    assert status("photo.png", "--input-loop=9") == 0
    assert re.findall(r"(?m)^frame (\d+)", capsys.readouterr().out) == ["0", "1"]
    assert window.write.call_args[0][1].endswith(" FPS") and window.close.call_count == 1
    (scene / "second.png").write_bytes(b"kept")
    assert status("photo.png", "second.png") == 2
    assert "glob in quotes" in capsys.readouterr().err
    assert (scene / "second.png").read_bytes() == b"kept"


def test_json_keeps_what_c_libraries_print_off_stdout(scene):
    noisy = (
        "import ctypes; from trtrun.cli import imagenet, vision_camera\n"
        "def run(args):\n"
        "    with vision_camera.Camera(args): ctypes.CDLL(None).puts(b'ARGUS')\n"
        "raise SystemExit(vision_camera.run_sample(imagenet, run))"
    )
    words = ["photo.png", "--json", "--headless"]
    assert run(sys.executable, "-c", noisy, *words) == (0, "", "ARGUS\n")


def recording(hangup="SIG_DFL"):
    # A shell's background job starts with SIGINT ignored.
    main = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); "
    main += f"s.signal(s.SIGHUP, s.{hangup}); import sys, trtrun.cli.main as m; sys.exit(m.main())"
    words = [*DETECTNET.split(), "photo.png", "out.mp4", "--input-loop", "-1", "--json"]
    return started(sys.executable, "-c", main, *words)


@pytest.mark.parametrize(
    "signals, status",
    [([signal.SIGINT], 130), ([signal.SIGTERM], 0), ([signal.SIGHUP, signal.SIGTERM], 0)],
)
def test_a_signal_leaves_a_playable_video(scene, signals, status):
    with recording() as process:
        for _ in range(5):
            assert process.stdout.readline()
        for number in [signal.SIGSTOP, *signals, signal.SIGCONT]:  # so that they come together
            process.send_signal(number)
        process.communicate(timeout=60)
    assert process.returncode == status
    assert len(list(VideoSource("out.mp4"))) >= 5


def test_under_nohup_a_hangup_is_ignored(scene):
    with recording("SIG_IGN") as process:
        assert process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        for _ in range(600):  # more than the pipe holds
            assert process.stdout.readline()


def test_json_gives_each_frames_time(frames, scene):
    with VideoOutput("in.avi", rate=4, headless=True) as output:
        for _ in range(3):
            output.render(load_image("photo.png"))
    results = frames(f"{IMAGENET} in.avi --input-reconnect")
    assert [frame["time"] for frame in results] == [0, 0.25, 0.5]


def test_the_whole_app_detects_tracks_and_classifies(scene, monkeypatch, capsys):
    flags = "photo.png out_%i.png --loop 1 --json --classifier cls.onnx --classifier-labels rgb.txt"
    monkeypatch.setattr(sys, "argv", [*DETECTNET.split(), *flags.split()])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "samples" / "track_and_classify.py"), run_name="__main__")
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    found = [(d["label"], d["track_id"]) for line in lines for d in line["detections"]]
    assert found == [("thing: blue", 1)] * 2 and (scene / "out_1.png").exists()


@SAMPLE_FOLDERS
def test_two_cameras_share_one_engine(scene, folder):
    save_image("tall.png", np.full((80, 40, 3), (0, 255, 0), np.uint8))
    flags = ["--model", "seg.onnx", "--backend", "cpu", "--alpha", "255"]
    script = ROOT / folder / "two_cameras.py"
    code, out, err = run(sys.executable, script, "photo.png", "tall.png", "both.png", *flags)
    assert code == 0, err
    assert "1x3x288x512" in out
    assert "1x3x512x288" in out
    picture = load_image("both.png")
    assert picture.shape == (80, 104, 3)
    assert picture[24, [0, 40, 80]].tolist() == [[0, 0, 0], [0, 128, 0], [128, 0, 0]]
