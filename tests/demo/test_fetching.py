import pytest

import trtrun
from tests.demo.conftest import CLASSES
from trtrun.vision.zoo import hub, resnet, resnet_graph

WEIGHTS_PATH = "/tiny/net/resolve/abc/model.safetensors"


def test_files_are_fetched_once_and_converted(mirror):
    for _ in range(2):
        assert resnet.fetch_model().read_bytes() == resnet_graph.write_classifier(mirror.weights)
        assert resnet.fetch_labels().read_text().splitlines() == CLASSES
    assert len(mirror.requests) == 2


def test_a_damaged_cache_is_mended(mirror):
    model = resnet.fetch_model()
    for path in (model, hub.fetch(resnet.WEIGHTS)):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert resnet.fetch_model().read_bytes() == resnet_graph.write_classifier(mirror.weights)


def test_a_wrong_file_is_never_used(mirror, tmp_path):
    mirror.files[WEIGHTS_PATH] = b"<html>Please log in</html>"
    with pytest.raises(trtrun.Error, match="SHA-256"):
        resnet.fetch_model()
    assert not list((tmp_path / "cache/demo").iterdir())


@pytest.mark.parametrize(
    ("variable", "inner"),
    [("HF_HOME", "hub"), ("HF_HUB_CACHE", "."), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_hugging_faces_own_cache_is_used(mirror, monkeypatch, tmp_path, variable, inner):
    monkeypatch.delenv("HF_HOME")
    monkeypatch.setenv(variable, str(tmp_path))
    copy = tmp_path / inner / "models--tiny--net/snapshots/any/model.safetensors"
    copy.parent.mkdir(parents=True)
    copy.write_bytes(mirror.files[WEIGHTS_PATH])
    assert hub.fetch(resnet.WEIGHTS) == copy
    assert mirror.requests == []


def test_offline_mode_asks_nobody_but_uses_the_cache(mirror, monkeypatch):
    labels = resnet.fetch_labels()
    monkeypatch.setenv("HF_HUB_OFFLINE", "true")
    assert resnet.fetch_labels() == labels
    with pytest.raises(trtrun.Error, match="HF_HUB_OFFLINE is set"):
        resnet.fetch_model()
    assert len(mirror.requests) == 1


@pytest.mark.parametrize(("withheld", "header"), [("0", "Bearer made-up"), ("1", None)])
def test_the_token(mirror, monkeypatch, withheld, header):
    monkeypatch.setenv("HF_TOKEN", "made-up\n")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", withheld)
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1e30")
    hub.fetch(resnet.WEIGHTS)
    sent = [(path, headers.get("Authorization")) for path, headers in mirror.requests]
    assert sent == [(WEIGHTS_PATH, header)]


@pytest.mark.parametrize(
    ("variable", "value"),
    [("HF_ENDPOINT", "127.0.0.1"), *(("HF_HUB_DOWNLOAD_TIMEOUT", v) for v in ("soon", "0", "nan"))],
)
def test_a_bad_variable_is_named(mirror, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(trtrun.InputError, match=f"{variable} is '{value}'"):
        resnet.fetch_model()
