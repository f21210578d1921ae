import gc

import numpy as np
import pytest

from tests.conftest import STANDINS
from tests.vision.helpers import noise
from trtrun import InputError, cuda
from trtrun.compat import jetson_utils as ju
from trtrun.compat.jetson_inference import imageNet, segNet
from trtrun.vision.gpu.pipeline import Workspace

pytestmark = pytest.mark.skipif(not STANDINS, reason="needs a stand-in")


@pytest.mark.parametrize("driver", ["pycuda", "cuda-python"])
@pytest.mark.parametrize("integrated", [True, False])
def test_a_jetson_reads_a_frame_where_it_lies(use_standin, scene, monkeypatch, driver, integrated):
    use_standin(STANDINS[-1], driver=driver, integrated=integrated)
    read, write_input = [], Workspace.write_input

    def spy(self, *arguments):
        read.append(self.pixels[0].address)
        write_input(self, *arguments)

    monkeypatch.setattr(Workspace, "write_input", spy)
    net = imageNet(argv=["--model=cls.onnx", "--mean=0", "--std=25"])
    image = ju.videoSource("photo.png").Capture("bgra8")
    assert net.Classify(image)[0] == 2
    ju.cudaToNumpy(image)[:, :, 1] = 255
    assert net.Classify(image)[0] == 1
    segNet(argv=["--model=seg.onnx", "--size=48x64"]).Process(image)
    assert read.count(image.ptr) == 3 * integrated
    assert image.__cuda_array_interface__["data"][0] == image.ptr


def test_frames_are_recycled_but_never_while_they_are_held(use_standin, scene):
    standin = use_standin(STANDINS[-1], integrated=True)
    source = ju.videoSource("photo.png", options={"loop": -1})
    views = [ju.cudaToNumpy(source.Capture()) for _ in range(6)]
    for number, view in enumerate(views):
        view[...] = number
    for _ in range(20):
        image = source.Capture()
    assert [view.max() for view in views] == list(range(6))
    assert standin.calls["cuMemHostAlloc"] == 6 + 2
    del source, image, views, view
    gc.collect()
    assert standin.live()["host_allocations"] == 0


def test_the_cpu_waits_for_what_another_library_has_queued(use_standin):
    use_standin(STANDINS[-1], integrated=True)
    image, device = ju.cudaImage(4, 4), cuda.open_gpu()
    view = ju.cudaToNumpy(image)
    with device.active():
        stream = device.create_stream()
        stream.fill(image.ptr, 7, image.size)
        assert image[0] == (7, 7, 7)
        stream.fill(image.ptr, 9, image.size)
        assert view.max() == 7
        ju.cudaStreamSynchronize(ju.cudaStreamCreate())
        assert view.min() == 9
        stream.close()


def test_an_image_wraps_another_librarys_gpu_memory(use_standin):
    standin, array = use_standin(STANDINS[-1]), noise(4, 6).astype(np.float32)
    tensor = standin.device_array(array)
    address = tensor.__cuda_array_interface__["data"][0]
    image = ju.cudaImage(ptr=address, width=6, height=4, format="rgb32f")
    ju.cudaNormalize(image, (0, 1), image, (0, 2))
    assert np.array_equal(standin.to_host(tensor), 2 * array)
    assert np.array_equal(ju.cudaMemcpy(image), 2 * array)
    with pytest.raises(InputError, match="cudaMemcpy"):
        ju.cudaToNumpy(image)


def test_an_images_view_is_what_the_gpu_writes(machine):
    image = ju.cudaImage(4, 4)
    if not hasattr(image, "__cuda_array_interface__"):
        with pytest.raises(Exception, match=r"CUDA|GPU"):
            ju.cudaImage(4, 4, ptr=image.ptr)
        return
    alias, start = ju.cudaImage(4, 4, ptr=image.ptr), ju.cudaEventRecord()
    ju.cudaDrawRect(alias, (0, 0, 2, 4), (1, 2, 3))  # downloads, draws and uploads
    assert (image[0, 1], image[0, 2]) == ((1, 2, 3), (0, 0, 0))
    assert ju.cudaEventElapsedTime(start, ju.cudaEventRecord()) > 0
