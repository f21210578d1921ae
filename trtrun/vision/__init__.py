"""Networks for camera frames, a tracker for what they find, and video in and out."""

from trtrun.media.images import load_image, save_image
from trtrun.media.reader import VideoError
from trtrun.media.video_output import VideoOutput
from trtrun.media.video_source import VideoSource
from trtrun.vision.classification import ImageNet, Prediction
from trtrun.vision.depth import Depth, DepthNet
from trtrun.vision.detection.detectnet import DetectNet
from trtrun.vision.detection.result import Detection
from trtrun.vision.network import Network
from trtrun.vision.pose import PoseNet
from trtrun.vision.segmentation.result import Segmentation
from trtrun.vision.segmentation.segnet import SegNet
from trtrun.vision.tracking import Tracker
from trtrun.vision.zoo.networks import find_network

__all__ = [
    "Depth",
    "DepthNet",
    "DetectNet",
    "Detection",
    "ImageNet",
    "Network",
    "PoseNet",
    "Prediction",
    "SegNet",
    "Segmentation",
    "Tracker",
    "VideoError",
    "VideoOutput",
    "VideoSource",
    "find_network",
    "load_image",
    "save_image",
]
