"""Segmentation, detection and classification of camera frames, and video in and out."""

from trtrun.media.images import load_image, save_image
from trtrun.media.video_inputs import VideoError
from trtrun.media.video_output import VideoOutput
from trtrun.media.video_source import VideoSource
from trtrun.vision.classification import ImageNet, Prediction
from trtrun.vision.detection.detectnet import DetectNet
from trtrun.vision.detection.result import Detection
from trtrun.vision.pose import PoseNet
from trtrun.vision.segmentation.result import Segmentation
from trtrun.vision.segmentation.segnet import SegNet
from trtrun.vision.tracking import Tracker
from trtrun.vision.zoo.networks import find_network

__all__ = [
    "DetectNet",
    "Detection",
    "ImageNet",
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
