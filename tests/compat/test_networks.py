import json

import numpy as np
import pytest

import trtrun
from tests.demo.conftest import mirror  # noqa: F401
from tests.models import node, save_model
from tests.support.test_downloads import archive
from tests.vision.helpers import brightest, planted, stripes
from tests.vision.test_pose import BODY_LINKS, GRID, fields_of
from trtrun.compat import jetson_inference as ji
from trtrun.compat import jetson_utils as ju
from trtrun.compat import search_path
from trtrun.vision import find_network
from trtrun.vision.zoo import networks

on_cpu = pytest.mark.usefixtures("no_tensorrt")
RAW = ["--mean=0", "--std=1"]


def solid(*color):
    return ju.cudaFromNumpy(np.full((48, 64, len(color)), color, np.uint8))


def warnings(caplog, word):
    return [r for r in caplog.records if r.levelname == "WARNING" and word in r.getMessage()]


def keep_as_theirs(scene, folder, files):
    (scene / "theirs" / folder).mkdir(parents=True)
    for name, path in files.items():
        (scene / "theirs" / folder / name).write_bytes(path.read_bytes())


@pytest.fixture
def ssd(scene):
    """An SSD that finds a small sure box of class 1, a large one of class 2, and a near twin."""
    outputs = {
        "scores": np.float32([[[0.1, 0.9, 0], [0.3, 0, 0.7], [0.4, 0, 0.6]]]),
        "boxes": np.float32([[[0, 0, 0.25, 0.25], [0.5, 0.25, 1, 1], [0.5, 0.4, 1, 1]]]),
    }
    (scene / "two.txt").write_text("BACKGROUND\nsmall\nlarge\n")
    return [f"--model={planted(scene, (48, 64), outputs)}", "--labels=two.txt"]


def test_detect_draws_in_place_and_gives_the_largest_first(machine, ssd):
    net, image = ji.detectNet(argv=ssd), solid(0, 0, 0)
    large, small = net.Detect(image, overlay="none")
    assert not np.any(image)
    assert (large.ClassID, large.ROI, large.Center) == (2, (32, 12, 63, 47), (47.5, 29.5))
    assert (net.GetClassDesc(small.ClassID), net.GetNumClasses(), small.TrackID) == ("small", 3, -1)
    assert small.Contains(3, 3) and "   -- Area:       192\n" in str(small)
    net.Detect(image, 64, 48, "box,shading")
    assert any(image[30, 48]) and not any(image[30, 20]) and net.GetNetworkFPS() > 0


@on_cpu
def test_detectnets_settings(ssd):
    net, image = ji.detectNet(argv=ssd), ju.cudaFromNumpy(np.full((48, 64, 4), 0.25))
    net.SetClusteringThreshold(0.95)
    found = net.Detect(image, overlay="none")
    assert len(found) == 3
    net.SetConfidenceThreshold(0.8)
    assert len(net.Detect(image, overlay="none")) == 1
    found[0].Left, output = 10, ju.cudaImage(like=image)
    net.SetLineWidth(6)
    net.Overlay(image, found[:1], overlay="lines", output=output)
    assert [x for x in range(30) if output[30, x] != (0.25,) * 4] == list(range(7, 14))
    net.SetOverlayAlpha(255)
    net.Overlay(image, [ji.detectNet.Detection(1, 0.5, 4, 4, 20, 20)], overlay="box")
    assert (image[10, 10], image[40, 40]) == ((0, 128, 0, 255), (0.25,) * 4)


@on_cpu
def test_argv_overrides_the_arguments_and_unknown_flags_are_ignored(ssd, caplog):
    own = ["p.py", "in.mp4", "--speed=3", "--overlay", "mine", "--width=wide", "--crop", "--top=x"]
    net = ji.detectNet("pednet", [*own, *ssd, "--threshold=0.1", "--Threshold", "0.8"], 0.2)
    assert net.GetThreshold() == 0.8
    assert len(warnings(caplog, "--crop")) == len(warnings(caplog, "the program's")) == 1
    assert not warnings(caplog, "is ignored")
    assert ji.detectNet(argv=ssd, threshold=0.2).GetThreshold() == 0.5
    assert warnings(caplog, "threshold=0.2 is ignored")
    names = {"input_blob": "images", "output_cvg": "scores", "output_bbox": "boxes"}
    net = ji.detectNet(argv=[], model="planted.onnx", labels="two.txt", threshold=0.2, **names)
    assert (net.GetThreshold(), net.GetModelPath()) == (0.2, "planted.onnx")
    assert (net.GetModelType(), net.GetClassLabel(2)) == ("ONNX", "large")


@on_cpu
def test_what_they_pass_over_stops_no_program(ssd, caplog):
    odd = ["--network=", "--colors=", "--threshold=high", "--log-level=NONE", "--model=second.onnx"]
    net = ji.detectNet(argv=[*ssd, *odd, "--tracker=sort", "--tracking"])
    assert (net.GetThreshold(), net.IsTrackingEnabled(), ju.Log.GetLevel()) == (0.5, True, "silent")
    ju.Log.SetLevel("info")
    assert ji.detectNet("det.onnx", 0.3, labels="", input_blob="").GetThreshold() == 0.5
    assert warnings(caplog, "'high'") and warnings(caplog, "argv is 0.3")


@on_cpu
@pytest.mark.parametrize("labels, name", [(None, "class 2"), ("bare.txt", "large")])
def test_an_ssds_classes_count_from_1_whatever_its_labels(ssd, scene, labels, name):
    (scene / "bare.txt").write_text("small\nlarge\n")
    net = ji.detectNet(model="planted.onnx", labels=labels)
    assert [found.ClassID for found in net.Detect(solid(0, 0, 0))] == [2, 1]
    assert (net.GetNumClasses(), net.GetClassDesc(2)) == (3, name)


@on_cpu
def test_an_ssd_keeps_boxes_that_share_less_than_three_quarters(scene):
    outputs = {
        "scores": np.float32([[[0.1, 0.9], [0.2, 0.8], [1, 0]]]),
        "boxes": np.float32([[[0, 0, 0.5, 0.5], [0.15, 0, 0.65, 0.5], [0, 0, 1, 1]]]),
    }
    model = f"--model={planted(scene, (48, 64), outputs)}"
    for flags, count, share in ([], 2, 0.75), (["--nms-iou=0.25"], 1, 0.4):
        net = ji.detectNet(argv=[model, *flags])
        assert (len(net.Detect(solid(0, 0, 0))), net.GetClusteringThreshold()) == (count, share)


@on_cpu
def test_an_empty_overlay_is_the_default_and_the_alpha_beats_the_colour_files(ssd, scene):
    (scene / "faint.txt").write_text("200 0 0 10\n" * 3)
    net, image = ji.detectNet(argv=[*ssd, "--colors=faint.txt"]), solid(0, 0, 0)
    net.SetOverlayAlpha(255)
    net.Detect(image, overlay="")
    assert image[40, 48] == (200, 0, 0)


@on_cpu
def test_files_are_found_where_they_look(scene, monkeypatch):
    (scene / "images").mkdir()
    (scene / "bin").mkdir()
    monkeypatch.setattr(search_path, "FOLDERS", (*search_path.FOLDERS, str(scene / "bin")))
    for name in ("images/photo.png", "bin/det.onnx", "bin/ssd.txt"):
        (scene / name.split("/")[1]).rename(scene / name)
    net = ji.detectNet(model="det.onnx", labels="ssd.txt")
    (found,) = net.Detect(ju.loadImage("photo.png", "rgba8"))
    assert (net.GetClassDesc(found.ClassID), net.GetNetworkName()) == ("thing", "det.onnx")


@on_cpu
def test_tracks_outlive_a_change_of_settings(scene):
    net, red = ji.detectNet(argv=["--model=det.onnx", "--tracking"]), solid(255, 0, 0)

    def step():
        return [(d.TrackID, d.TrackStatus, d.TrackFrames) for d in net.Detect(red, overlay="none")]

    net.SetTrackingParams(minFrames=0)
    assert (step(), step()) == ([(-1, 0, 0)], [(0, 1, 1)])
    net.SetTrackerType("iou")
    assert step() == [(0, 1, 2)]
    for frames, drop in enumerate((40, 0, 0), 3):
        net.SetTrackingParams(dropFrames=drop)
        assert step() == [(0, 1, frames)]


@on_cpu
def test_tracks_are_withheld_then_kept_while_lost_then_dropped(scene):
    flags = ["--model=det.onnx", "--tracking", "--tracker-min-frames=2", "--tracker-drop-frames=3"]
    net, red, blue = ji.detectNet(argv=flags), solid(255, 0, 0), solid(0, 0, 255)
    assert net.GetTrackingParams() == {"minFrames": 2, "dropFrames": 3, "overlapThreshold": 0.5}
    frames = [net.Detect(red if x == "#" else blue, overlay="none") for x in "###.#....####"]
    assert [
        [(d.TrackID, d.TrackStatus, d.TrackFrames, d.TrackLost) for d in found] for found in frames
    ] == [
        *([], [], [(0, 1, 2, 0)], [(0, 1, 2, 1)], [(0, 1, 3, 0)]),
        *([(0, 1, 3, 1)], [(0, 1, 3, 2)], [(0, -1, 3, 3)], []),
        *([], [], [(1, 1, 2, 0)], [(1, 1, 3, 0)]),
    ]
    assert frames[7][0].ROI == (16, 12, 48, 36) and "TrackLost:   3" in str(frames[7][0])
    net.SetTrackingEnabled(False)
    assert [found.TrackID for found in net.Detect(red)] == [-1]


@pytest.fixture
def yolox(shared, scene):
    folder = scene / "cache" / "networks" / "yolox-nano"
    folder.mkdir(parents=True)
    (folder / "yolox_nano.onnx").symlink_to(shared / "models" / "yolox_nano.onnx")
    (folder / "coco_classes.txt").symlink_to(shared / "models" / "coco_labels.txt")
    return lambda net, photo: [
        (found.ClassID, net.GetClassDesc(found.ClassID))
        for found in net.Detect(ju.loadImage(str(shared / "models" / photo)))
    ]


@on_cpu
def test_a_uff_name_gets_yolox_with_the_ids_of_91_classes(yolox, caplog):
    net = ji.detectNet("SSD_Mobilenet_v2", threshold=0.4)
    (warning,) = warnings(caplog, "Caffe or UFF")
    assert "yolox-nano" in warning.getMessage()
    assert yolox(net, "astronaut.jpg") == [(1, "person")]
    assert yolox(net, "chelsea.jpg") == [(17, "cat")]
    assert {(47, "cup"), (67, "dining table")} <= set(yolox(net, "coffee.jpg"))
    assert (net.GetNumClasses(), net.GetClassDesc(90)) == (91, "toothbrush")
    assert yolox(ji.detectNet(argv=["--classes=47", "--input_blob=data"]), "coffee.jpg") == [
        (47, "cup")
    ]


@on_cpu
def test_a_caffe_detector_of_one_class_finds_only_that(yolox):
    net = ji.detectNet("pednet")
    assert (yolox(net, "astronaut.jpg"), yolox(net, "chelsea.jpg")) == ([(0, "person")], [])


@on_cpu
def test_googlenet_gets_resnet_with_the_full_names(mirror, caplog):  # noqa: F811
    net = ji.imageNet()
    class_id, confidence = net.Classify(solid(0, 0, 0))
    assert (net.GetClassDesc(class_id), round(confidence, 1)) == ("dog, Animalia", 0.6)
    assert net.GetNetworkName() == "resnet18.onnx" and len(warnings(caplog, "resnet-18")) == 1
    with pytest.raises(trtrun.Error, match="--labels"):
        net.GetClassSynset(0)


@on_cpu
def test_classify(scene):
    (scene / "words.txt").write_text("n00000007 red\nn00000008 green\nn00000009 blue\n")
    net = ji.imageNet(argv=["--model=cls.onnx", "--labels=words.txt", "--mean=0", "--std=255"])
    image = solid(51, 0, 204)
    assert net.Classify(image, 64, 48) == pytest.approx((2, 0.8), abs=1e-4)
    assert [[x for x, _ in net.Classify(image, topK=k)] for k in (0, 1)] == [[2, 0], [2]]
    assert (net.GetClassLabel(2), net.GetClassSynset(2)) == ("blue", "n00000009")
    net.SetThreshold(0.9)
    assert (net.Classify(image)[0], net.Classify(image, topK=3)) == (-1, [])
    net.SetThreshold(0.5)
    net.SetSmoothing(4)
    net.Classify(image)
    assert net.Classify(solid(255, 0, 0)) == pytest.approx((2, 0.6), abs=1e-4)


def test_segnet_fills_images_of_any_size(machine, scene):
    (scene / "colors.txt").write_text("100 0 0\n0 100 0 51\n0 0 100\n")
    files = [f"--model={brightest(scene)}", "--labels=rgb.txt", "--colors=colors.txt"]
    net, (array, classes) = ji.segNet(argv=[*files, "--size=24x48", *RAW]), stripes(48, 96)
    array[:, :, 2] |= 8
    assert net.GetGridSize() == (12, 6)
    image, ids, half = ju.cudaFromNumpy(array), ju.cudaImage(12, 6, "gray8"), ju.cudaImage(48, 24)
    assert net.Process(image) is None
    net.Mask(ids, 12, 6)
    net.Mask(half, filter_mode="point")
    assert np.array_equal(ju.cudaToNumpy(ids)[:, :, 0], classes[::8, ::8])
    assert (half[0, 0], half[23, 47]) == ((100, 0, 0), (0, 0, 100))
    bare = ju.cudaAllocMapped(24 / 2 * 6 * 16)  # as the oldest programs allocate
    net.Mask(bare, 12, 6)
    assert ju.cudaToNumpy(bare, 12, 6, 4)[5, 11].tolist() == [0, 0, 100, 255]
    with pytest.raises(trtrun.InputError, match="do not fit"):
        net.Mask(bare, 12, 7)
    net.SetGlobalAlpha(255)
    net.Overlay(half)
    assert (half[9, 5], half[9, 24][1]) == ((100, 0, 0), 180)
    net.SetOverlayAlpha(0, explicit_exempt=False)
    image[20, 48] = (1, 2, 3)  # as a detector would draw, between Process and Overlay
    net.Overlay(image)
    assert (image[20, 48], net.GetClassColor(1)) == ((1, 2, 3), (0, 100, 0, 0))
    for ignored, left in ("red", 2), ("absent", 0):
        net.Process(image, ignore_class=ignored)
        net.Mask(ids)
        assert ids[0, 0] == left


@on_cpu
def test_a_mask_at_the_grids_size_is_the_grid(scene):
    grid = np.random.RandomState(0).randint(0, 3, (7, 9))
    scores = np.float32(np.eye(3)[grid].transpose(2, 0, 1)[None])
    net = ji.segNet(argv=[f"--model={planted(scene, (28, 36), {'y': scores})}", *RAW])
    ids, colors = ju.cudaImage(9, 7, "gray8"), ju.cudaImage(9, 7)
    net.Process(ju.cudaImage(5, 11))
    net.Mask(ids)
    net.Mask(colors, filter_mode="point")
    assert np.array_equal(ju.cudaToNumpy(ids)[:, :, 0], grid)
    assert np.array_equal(colors, np.array([net.GetClassColor(x)[:3] for x in range(3)])[grid])


@on_cpu
def test_a_mask_leaves_out_a_letterboxs_border(scene):
    flags = [f"--model={brightest(scene)}", "--size=96x48", "--resize=letterbox", *RAW]
    net, ids = ji.segNet(argv=[*flags, "--letterbox=center"]), ju.cudaImage(8, 6, "gray8")
    net.Process(ju.cudaFromNumpy(np.full((24, 48, 3), (0, 0, 200), np.uint8)))
    net.Mask(ids)
    assert (ju.cudaToNumpy(ids) == 2).all()


@on_cpu
def test_keypoints_lie_on_the_image_and_take_their_size_from_the_flags(scene):
    points = np.float32([[[[0.5, 0.5, 0.9]] * 16 + [[1, 1, 0.9]]]])
    flags = ["--keypoint_scale=0.25", "--link-scale=0.01"]
    net = ji.poseNet(argv=[f"--model={planted(scene, (64, 64), {'y': points})}", *flags])
    image = ju.cudaImage(64, 64)
    (pose,) = net.Process(image)
    ankle = pose.Keypoints[pose.FindKeypoint("Right_Ankle")]
    assert (ankle.ID, ankle.x, ankle.y, net.GetLinkScale()) == (16, 63, 63, 0.01)
    assert any(image[32, 18]) and not any(image[32, 14])


@on_cpu
def test_poses_hold_only_the_points_found(scene):
    person = np.c_[4.5 + np.arange(18) % 4 * 8, 4.5 + np.arange(18) // 4 * 5]
    person[[1, 9]] = np.nan
    names = ["nose", *(f"p{index}" for index in range(1, 17)), "neck"]
    skeleton = {"keypoints": names, "skeleton": (np.array(BODY_LINKS) + 1).tolist()}
    (scene / "human_pose.json").write_text(json.dumps(skeleton))
    model = planted(scene, GRID, fields_of([person], BODY_LINKS))
    files = {"pose_resnet18_body.onnx": model, "human_pose.json": scene / "human_pose.json"}
    keep_as_theirs(scene, "Pose-ResNet18-Body", files)
    net, image = ji.poseNet("resnet18-body", threshold=0.2), ju.cudaImage(480, 320)
    (pose,) = net.Process(image)
    assert [point.ID for point in pose.Keypoints] == [0, *range(2, 9), *range(10, 18)]
    assert (pose.FindKeypoint("neck"), pose.FindKeypoint(2), pose.FindKeypoint(1)) == (15, 1, -1)
    assert pose.Links[pose.FindLink("neck", "nose")] == (0, 15) and pose.FindLink(0, 1) == -1
    assert len(pose.Links) == 21 - 4 and all(a < b for a, b in pose.Links)
    assert pytest.approx((45, 45, 285, 245), abs=1) == pose.ROI
    assert (net.GetNumKeypoints(), net.FindKeypointID("neck"), net.GetThreshold()) == (18, 17, 0.2)
    assert any(image[45, 45]) and any(image[145, 85]) and not any(image[300, 400])
    net.SetKeypointAlpha(0)
    blank = ju.cudaImage(like=image)
    net.Overlay(blank, [pose])
    assert not np.any(blank)


@on_cpu
def test_the_depth_field_is_one_buffer(scene):
    files = {"monodepth_fcn_mobilenet.onnx": scene / "depth.onnx"}
    keep_as_theirs(scene, "MonoDepth-FCN-Mobilenet", files)
    for net in ji.depthNet(), ji.depthNet("mobilenet"), ji.depthNet("depth.onnx"):
        field, picture = ju.cudaToNumpy(net.GetDepthField()), ju.cudaImage(32, 24, "rgba8")
        net.Process(solid(51, 0, 0), picture)
        assert field.shape == (48, 64, 1) and np.allclose(field, 0.2)
        net.Process(ju.loadImage("photo.png"), picture)
        assert np.allclose(field[0, [0, 63], 0], (1, 0))
    yellow, purple = picture[0, 0], picture[0, 31]
    assert (yellow, purple) == ((253, 231, 37, 255), (68, 1, 84, 255))
    net.Visualize(picture, "viridis_inverted", "point")
    assert (picture[0, 0], picture[0, 31]) == (purple, yellow)


@on_cpu
def test_backgroundnet_multiplies_by_the_first_output(scene, publishers):
    nodes = [
        node("Conv", ["input_0", "red"], ["logits"]),
        node("Sigmoid", ["logits"], ["output_0"]),
        node("Neg", ["output_0"], ["side"]),
    ]
    outputs = dict.fromkeys(("side", "output_0"), (1, 1, 48, 64))
    red = {"red": np.float32([9, 0, 0]).reshape(1, 3, 1, 1)}
    model = save_model(scene / "u2net.onnx", nodes, {"input_0": [1, 3, 48, 64]}, outputs, red)
    packed = archive({"u2net.onnx": model.read_bytes()})
    publishers.files["/box/pp72renayt4do23sxyqtzu406nsftxg4.gz"] = packed
    for net in ji.backgroundNet(), ji.backgroundNet(model="u2net.onnx"):
        image, output = ju.loadImage("photo.png", "rgba8"), ju.cudaImage(64, 48, "rgba8")
        net.Process(image, output, mask_alpha=False)
        assert (image[0, 63], output[0, 63]) == ((0, 0, 255, 255), (0, 0, 0, 255))
        net.Process(image)
        assert (image[0, 0], image[0, 63]) == ((255, 0, 0, 255), (0, 0, 0, 0))


@pytest.mark.parametrize(
    "name, folder, files",
    [
        ("resnet18_hand", "Pose-ResNet18-Hand", "pose_resnet18_hand.onnx hand_pose.json"),
        ("densenet121-body", "Pose-DenseNet121-Body", "pose_densenet121_body.onnx human_pose.json"),
        ("monodepth-resnet50", "MonoDepth-FCN-ResNet50", "monodepth_fcn_resnet50.onnx"),
        ("fcn-resnet18", "MonoDepth-FCN-ResNet18", "monodepth_fcn_resnet18.onnx"),
        ("resnet-18-tagging", "ResNet18-Tagging-VOC", "resnet18.onnx labels.txt"),
    ],
)
def test_their_onnx_networks_are_found_where_they_keep_them(scene, name, folder, files):
    keep_as_theirs(scene, folder, dict.fromkeys(files.split(), scene / "rgb.txt"))
    assert find_network(name).model == scene / "theirs" / folder / files.split()[0]
    assert networks.full_name(name) not in networks.SEGMENTER_NAMES


@on_cpu
@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: ji.actionNet("resnet-18"), "actionNet.*trtrun.Engine"),
        (lambda: ji.detectNet("peoplenet"), "'peoplenet'.*yolox-nano"),
        (lambda: ji.imageNet(argv=["--model=a.caffemodel"]), "a.caffemodel.*ONNX"),
        (lambda: ji.detectNet(argv=["--model=det.onnx", "--tracker=KLT"]), "KLT"),
        (lambda: ji.detectNet(argv=["--threshold", 0.3]), "list of strings"),
        (lambda: ji.detectNet("det.onnx").Detect(None), "time-out"),
        (lambda: ji.imageNet("cls.onnx").GetClassDesc(-1), "from 0 to 2"),
        (lambda: ji.imageNet(model="cls.onnx", input_blob="data"), "'data'"),
        (lambda: ji.segNet("depth.onnx").Mask(solid(0)), "Process"),
        (lambda: ju.videoOutput("webrtc://@:8554/out"), "webrtc.*http://"),
        (lambda: ju.videoSource("photo.png", ["--input-save=a.mp4"]), "--input-save"),
        (lambda: ju.cudaToTorch(solid(0)), "cudaToTorch.*as_tensor"),
    ],
)
def test_what_cannot_work_is_named(scene, call, cause):
    with pytest.raises(trtrun.Error, match=cause):
        call()
