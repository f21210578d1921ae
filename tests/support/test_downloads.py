import hashlib
import io
import logging
import tarfile

import pytest

from tests.media.programs import free_port
from trtrun.errors import InputError
from trtrun.support.downloads import DownloadError, download
from trtrun.vision.zoo import networks

DATA = bytes(range(256)) * 2000
SHA256 = hashlib.sha256(DATA).hexdigest()
FOLDER = "FCN-ResNet18-Pascal-VOC-320x320"
FILES = {"fcn_resnet18.onnx": DATA, "classes.txt": b"cat\n", "colors.txt": b"1 2 3\n"}


def test_a_file_is_fetched_once_and_again_if_damaged(server, tmp_path):
    server.files["/a"] = DATA
    target = tmp_path / "new" / "a.bin"
    for _ in range(2):
        assert download(server.url + "/a", target, SHA256).read_bytes() == DATA
    assert len(server.requests) == 1
    target.write_bytes(b"damaged")
    assert download(server.url + "/a", target, SHA256).read_bytes() == DATA


def test_progress_is_logged(server, tmp_path, caplog):
    server.files["/a"] = DATA
    with caplog.at_level(logging.INFO, "trtrun"):
        download(server.url + "/a", tmp_path / "quiet", SHA256, progress=False)
        download(server.url + "/a", tmp_path / "loud", SHA256)
    assert "loud: 100%" in caplog.text
    assert "quiet:" not in caplog.text


def test_progress_spells_out_control_characters(server, tmp_path, caplog):
    server.files["/a"] = DATA
    with caplog.at_level(logging.INFO, "trtrun"):
        download(server.url + "/a", tmp_path / "a\x1b[2Jb", SHA256)
    assert r"a\x1b[2Jb: 100%" in caplog.text


def break_off(handler):
    handler.send_response(200)
    handler.send_header("Content-Length", str(len(DATA)))
    handler.end_headers()
    handler.wfile.write(DATA[:1000])


@pytest.mark.parametrize(
    "answer, cause", [(None, "404"), (b"<html>", "SHA-256"), (break_off, "broke off")]
)
def test_a_failed_download_changes_nothing(server, tmp_path, answer, cause):
    server.files["/a"] = answer
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(DownloadError, match=cause):
        download(server.url + "/a", tmp_path / "a", SHA256)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"old")]


def test_no_network_says_where_to_put_the_file(server, tmp_path):
    with pytest.raises(DownloadError, match=r"no network.*copy it to .*a\.bin"):
        download(f"http://127.0.0.1:{free_port()}/a", tmp_path / "a.bin", SHA256)


def test_a_token_does_not_follow_a_redirect(server, tmp_path):
    def redirect(handler):
        handler.send_response(302)
        handler.send_header("Location", "/b")
        handler.end_headers()

    server.files.update({"/a": redirect, "/b": DATA})
    download(server.url + "/a", tmp_path / "a", SHA256, {"Authorization": "Bearer x"})
    assert [headers.get("Authorization") for _, headers in server.requests] == ["Bearer x", None]


def archive(files=FILES, links=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(f"{FOLDER}/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
        for name in links:
            member = tarfile.TarInfo(f"{FOLDER}/{name}")
            member.type, member.linkname = tarfile.SYMTYPE, "../elsewhere"
            tar.addfile(member)
    return packed.getvalue()


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


@pytest.mark.parametrize(
    "name", ["fcn-resnet18-voc", "FCN_ResNet18_Pascal_VOC", "fcn-resnet18-voc-320x320"]
)
def test_an_archive_is_unpacked_and_kept(publishers, name):
    publishers.files["/box/p63pgrr6tm33tn23913gq6qvaiarydaj.gz"] = archive()
    for _ in range(2):
        model, options = networks.find_network(name)
    assert model.read_bytes() == DATA
    assert options["labels"].read_bytes() + options["colors"].read_bytes() == b"cat\n1 2 3\n"
    assert len(publishers.requests) == 1


def test_jetson_inferences_own_copy_comes_first(publishers, tmp_path):
    (tmp_path / "theirs" / FOLDER).mkdir(parents=True)
    for name, data in FILES.items():
        (tmp_path / "theirs" / FOLDER / name).write_bytes(data)
    assert networks.find_network("fcn-resnet18-voc").model.parent == tmp_path / "theirs" / FOLDER
    assert not publishers.requests


def test_the_mirror_serves_when_the_first_address_gives_a_web_page(publishers):
    publishers.files["/box/p63pgrr6tm33tn23913gq6qvaiarydaj.gz"] = b"<html>"
    publishers.files[f"/mirror/{FOLDER}.tar.gz"] = archive()
    assert networks.find_network("fcn-resnet18-voc").model.read_bytes() == DATA


def test_an_archive_cannot_write_outside_its_folder(publishers, tmp_path):
    extras = {"../../../stray.txt": b"x", "../../classes.txt": b"cat\n"}
    publishers.files[f"/mirror/{FOLDER}.tar.gz"] = archive({**FILES, **extras}, links=["link"])
    networks.find_network("fcn-resnet18-voc")
    assert files_under(tmp_path) == [f"cache/networks/{FOLDER}/{name}" for name in sorted(FILES)]


@pytest.mark.parametrize(
    "packed",
    [
        archive()[:-30],
        archive()[:-8] + bytes(8),
        archive({"classes.txt": b"", "colors.txt": b""}, links=["fcn_resnet18.onnx"]),
    ],
    ids=["cut short", "wrong CRC", "model is a link"],
)
def test_a_bad_archive_leaves_nothing(publishers, tmp_path, packed):
    publishers.files[f"/mirror/{FOLDER}.tar.gz"] = packed
    with pytest.raises(DownloadError, match="Cannot unpack"):
        networks.find_network("fcn-resnet18-voc")
    assert files_under(tmp_path) == []


def test_an_unknown_name_lists_the_known_ones(publishers):
    with pytest.raises(InputError, match=r"fcn-resnet18-sun-640x512.*yolox-nano"):
        networks.find_network("fcn-resnet18-moon")
