"""Segmentation, detection and classification of camera frames, and video in and out."""

from trtrun.vision.detectnet import Detection, DetectNet
from trtrun.vision.imagenet import ImageNet, Prediction
from trtrun.vision.images import load_image, save_image
from trtrun.vision.networks import find_network
from trtrun.vision.segmentation import Segmentation
from trtrun.vision.segnet import SegNet
from trtrun.vision.video_inputs import VideoError
from trtrun.vision.video_output import VideoOutput
from trtrun.vision.video_source import VideoSource

__all__ = [
    "DetectNet",
    "Detection",
    "ImageNet",
    "Prediction",
    "SegNet",
    "Segmentation",
    "VideoError",
    "VideoOutput",
    "VideoSource",
    "find_network",
    "load_image",
    "save_image",
]
