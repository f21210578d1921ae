"""`poseNet`, over `PoseNet`."""

import argparse
import colorsys
from typing import Any, List, Optional, Sequence, Tuple, Union

from trtrun.cli import posenet
from trtrun.compat.detectnet import overlay_parts
from trtrun.compat.drawing import cudaDrawCircle, cudaDrawLine, cudaDrawRect
from trtrun.compat.image import cudaImage, for_network
from trtrun.compat.memory import describe
from trtrun.compat.operations import result_image
from trtrun.compat.tensornet import tensorNet
from trtrun.support.checks import check_count, check_number
from trtrun.vision import Detection, PoseNet, classes, options
from trtrun.vision.detection.overlay import POSENET_WORDS, SEEN
from trtrun.vision.zoo import networks

_OVERLAY = "links,keypoints"


class ObjectPose:
    """One pose. `Keypoints` has only the points found, and each link is two indices into it."""

    class Keypoint:
        _name = ""

        def __init__(self, id: int = 0, x: float = 0.0, y: float = 0.0) -> None:
            self.ID, self.x, self.y = id, x, y

        def __repr__(self) -> str:
            label = f"{self.ID} ({self._name})" if self._name else self.ID
            return describe("poseNet.ObjectPose.Keypoint", ID=label, x=self.x, y=self.y) + "\n"

    def __init__(self, id: int = 0) -> None:
        self.ID = id
        self.Keypoints: List[ObjectPose.Keypoint] = []
        self.Links: List[Tuple[int, int]] = []
        self.Left = self.Top = self.Right = self.Bottom = 0.0

    @property
    def ROI(self) -> Tuple[float, float, float, float]:
        return self.Left, self.Top, self.Right, self.Bottom

    def FindKeypoint(self, id: Union[int, str]) -> int:
        """The index in `Keypoints` of the point with this id or name, or -1."""
        if isinstance(id, str):
            return _index([point._name.lower() for point in self.Keypoints], id.lower())
        return _index([point.ID for point in self.Keypoints], id)

    def FindLink(self, a: Union[int, str], b: Union[int, str]) -> int:
        """The index in `Links` of the link between two points, by id or name, or -1."""
        ends = sorted([self.FindKeypoint(a), self.FindKeypoint(b)])
        return _index([sorted(link) for link in self.Links], ends)

    def __repr__(self) -> str:
        fields = {name: getattr(self, name) for name in ("ID", "Left", "Top", "Right", "Bottom")}
        counts = {"Keypoints": len(self.Keypoints), "Links": len(self.Links)}
        return describe("poseNet.ObjectPose", **fields, **counts) + "\n"


class poseNet(tensorNet):
    ObjectPose = ObjectPose

    _command = posenet
    _default = "resnet18-body"
    _names = networks.POSE_NAMES

    def __init__(
        self, network: Optional[str] = None, argv: Any = None, threshold: float = 0.15
    ) -> None:
        args = self._read(network, argv)
        if args.threshold is None:  # the one argument that argv leaves standing in jetson-inference
            args.threshold = threshold
        maps = [name for name in (args.output_cmap, args.output_paf) if name]
        if args.model and len(maps) == 2:
            args.output_blob = maps
        given = self._options(args)
        self._palette = classes.given_colors(given.pop("colors", None))[0] or []  # by keypoint
        self._net = PoseNet(**given)
        self._point_names: List[str] = list(self._net.keypoint_names)
        self._colors: List[List[float]] = []
        self._expect_points(max([len(self._point_names), *(1 + max(x) for x in self._net.links)]))
        self.SetKeypointScale(args.keypoint_scale)
        self.SetLinkScale(args.link_scale)

    @classmethod
    def _add_flags(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--output-cmap", metavar="NAME", help="trt_pose's heat maps")
        parser.add_argument("--output-paf", metavar="NAME", help="trt_pose's affinity fields")
        for name, usual in ("keypoint", 0.0052), ("link", 0.0013):
            words = f"of the image's longer side ({usual})"
            parser.add_argument(
                f"--{name}-scale", type=float, default=usual, metavar="SHARE", help=words
            )

    def Process(self, image: cudaImage, overlay: str = _OVERLAY) -> List[Any]:
        """Return the image's poses, and draw them on it."""
        found = [self._theirs(each, image) for each in self._net.detect(**for_network(image))]
        poses = [pose for pose in found if len(pose.Keypoints) >= 2]
        for number, pose in enumerate(poses):
            pose.ID = number
        if overlay_parts(overlay, POSENET_WORDS):
            self.Overlay(image, poses, overlay)
        return poses

    def Overlay(
        self,
        input: cudaImage,
        poses: Sequence[Any],
        overlay: str = _OVERLAY,
        output: Optional[cudaImage] = None,
    ) -> None:
        poses = options.results_of_one_image(poses, "poses", ObjectPose)
        parts, image = overlay_parts(overlay, POSENET_WORDS), result_image(input, output)
        side = max(image.width, image.height)
        reach, radius = max(side * self._link_scale, 1.5), max(side * self._keypoint_scale, 4)
        for pose in poses:
            if "lines" in parts:
                cudaDrawRect(image, pose.ROI, (255, 255, 255, 100))
            for link in pose.Links if "links" in parts else ():
                a, b = (pose.Keypoints[index] for index in link)
                cudaDrawLine(image, (a.x, a.y), (b.x, b.y), self._colors[self._id(b.ID)], reach)
            for point in pose.Keypoints if "keypoints" in parts else ():
                cudaDrawCircle(image, (point.x, point.y), radius, self._colors[self._id(point.ID)])

    def GetThreshold(self) -> float:
        return self._net.threshold

    def SetThreshold(self, threshold: float) -> None:
        self._net.threshold = threshold

    def GetNumKeypoints(self) -> int:
        return len(self._point_names)

    def GetKeypointName(self, id: int) -> str:
        return self._point_names[self._id(id)]

    def FindKeypointID(self, name: str) -> int:
        return _index([each.lower() for each in self._point_names], name.lower())

    def SetKeypointAlpha(self, alpha: float, keypoint: int = -1) -> None:
        """Set one point's opacity, from 0 to 255, or that of all."""
        for color in self._colors if keypoint == -1 else [self._colors[self._id(keypoint)]]:
            color[3] = check_number(alpha, "alpha", 0, 255)

    def GetKeypointScale(self) -> float:
        return self._keypoint_scale

    def SetKeypointScale(self, scale: float) -> None:
        self._keypoint_scale = check_number(scale, "scale", 0, 1)

    def GetLinkScale(self) -> float:
        return self._link_scale

    def SetLinkScale(self, scale: float) -> None:
        self._link_scale = check_number(scale, "scale", 0, 0.5)

    def _id(self, id: int) -> int:
        return check_count(id, "the keypoint", 0, len(self._point_names) - 1)

    def _expect_points(self, count: int) -> None:
        """Give each point a name and a colour. Some models show their count only in a result."""
        self._point_names += [f"point {id}" for id in range(len(self._point_names), count)]
        for id in range(len(self._colors), count):
            hue = [255 * value for value in colorsys.hsv_to_rgb(id / count, 1, 1)]
            color: Any = self._palette[id] if id < len(self._palette) else (*hue, None)
            self._colors.append(list(classes.with_alpha(color, 200)))

    def _theirs(self, found: Detection, image: cudaImage) -> Any:
        assert found.keypoints is not None
        self._expect_points(len(found.keypoints))
        # Only trt_pose leaves out the points that it does not see. The others guess them.
        least = 0 if self._net.decoder == "trt-pose" else SEEN
        pose, index_of = ObjectPose(), {}
        for id, (x, y, score) in enumerate(found.keypoints.tolist()):
            if score > least:
                index_of[id] = len(pose.Keypoints)
                # A program may use a point as a pixel's index.
                inside = min(x, image.width - 1.0), min(y, image.height - 1.0)
                pose.Keypoints.append(ObjectPose.Keypoint(id, *inside))
                pose.Keypoints[-1]._name = self._point_names[id]
        links = [sorted(link) for link in self._net.links if set(link) <= set(index_of)]
        pose.Links = [(index_of[a], index_of[b]) for a, b in links]
        if pose.Keypoints:
            xs, ys = zip(*((point.x, point.y) for point in pose.Keypoints))
            pose.Left, pose.Top, pose.Right, pose.Bottom = min(xs), min(ys), max(xs), max(ys)
        return pose


def _index(values: List[Any], wanted: Any) -> int:
    return values.index(wanted) if wanted in values else -1
