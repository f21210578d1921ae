"""jetson-utils' images and video, on trtrun. `install()` gives this module that library's names."""

# ruff: noqa: F401

from trtrun.compat.drawing import (
    adaptFontSize,
    cudaDrawCircle,
    cudaDrawLine,
    cudaDrawRect,
    cudaFont,
)
from trtrun.compat.image import cudaAllocMapped, cudaFromNumpy, cudaImage, cudaMalloc, cudaToNumpy
from trtrun.compat.image_files import loadImage, loadImageRGBA, saveImage, saveImageRGBA
from trtrun.compat.legacy import glDisplay, gstCamera
from trtrun.compat.log import Log
from trtrun.compat.memory import (
    cudaDeviceSynchronize,
    cudaEventCreate,
    cudaEventDestroy,
    cudaEventElapsedTime,
    cudaEventQuery,
    cudaEventRecord,
    cudaEventSynchronize,
    cudaMemory,
    cudaStreamCreate,
    cudaStreamDestroy,
    cudaStreamSynchronize,
    cudaStreamWaitEvent,
)
from trtrun.compat.missing import Missing as _Missing
from trtrun.compat.operations import (
    cudaConvertColor,
    cudaCrop,
    cudaMemcpy,
    cudaNormalize,
    cudaOverlay,
    cudaResize,
)
from trtrun.compat.video import videoOutput, videoSource

VERSION = __version__ = "1.0.0"

cudaMallocMapped = cudaAllocMapped
logUsage = Log.Usage

# The pure-Python helpers of its newest release, by what to use in their place.
_LEFT_OUT = {
    "Use loadImage, cudaFromNumpy, or torch.as_tensor(image, device='cuda').": """as_ctype as_dtype
        as_tensor cuda_image cudaArrayInterface cudaToTorch image_size is_image load_image
        torch_dtype torch_image torch_image_format""",
    "Use cuda-python, or run: trtrun doctor": """assert_cuda cudaCoresPerSM cudaDeviceFamily
        cudaDeviceQuery cudaGetErrorCode cudaGetErrorName cudaGetErrorString cudaShortName
        cudaShortVersion cuInit nvidia_smi_query""",
    "Use Log, or Python's logging.": """basicConfig colorize cprint getLogger LogFormatter Logger
        logSuccess logVerbose""",
    "It needs no GPU: copy it from jetson-utils.": """Docker filter_keys flatten_rows
        get_json_value_from_url getenv git_pull github_api github_latest_commit github_latest_tag
        handle_json_request handle_text_request has_command is_root_user merge_dicts NamedDict
        needs_sudo query_yes_no shell String subshell sudo_prefix text_table try_import
        user_in_group wrap_rows xmlToJson""",
}
__all__ = [name for name in dir() if not name.startswith("_")]  # so * hides no name of the program
globals().update(
    {
        name: _Missing(name, instead)
        for instead, names in _LEFT_OUT.items()
        for name in names.split()
    }
)
