import os

import pytest

from tests.doctor.boards import MIB, fake_board
from trtrun.support import board


@pytest.mark.parametrize(
    ("l4t", "jetpack"),
    [
        ("32.5.1", "4.5"),
        ("32.6.1", "4.6"),
        ("32.7.4", "4.6"),
        ("35.1.0", "5.0"),
        ("35.4.1", "5.1"),
        ("36.3.0", "6.0"),
        ("36.4.0", "6.1"),
        ("36.4.3", "6.2"),
        ("36.9.0", "6.x"),
        ("38.2.1", "7.0"),
        ("39.2.0", "7.2"),
        ("55.1.0", None),
    ],
)
def test_each_release(monkeypatch, tmp_path, l4t, jetpack):
    fake_board(monkeypatch, tmp_path, l4t, "NVIDIA Jetson Nano", mode="5W")
    assert board.describe() == ("NVIDIA Jetson Nano", l4t, jetpack, "5W")


@pytest.mark.parametrize(
    ("modes", "current", "faster"),
    [
        ("MAXN 5W", "5W", (0, "MAXN")),
        ("MAXN 5W", "MAXN", None),
        ("MODE_15W_6CORE MODE_20W_2CORE MODE_20W_6CORE", "MODE_15W_6CORE", (2, "MODE_20W_6CORE")),
        ("MODE_15W_6CORE MODE_20W_2CORE MODE_20W_6CORE", "MODE_20W_2CORE", None),
        ("15W 7W", "15W", None),
        ("15W 25W MAXN_SUPER", "25W", (2, "MAXN_SUPER")),
        ("MAXN MAXQ MAXP_CORE_ARM", "MAXQ", (0, "MAXN")),
        ("", "5W", None),
    ],
)
def test_a_faster_power_mode(monkeypatch, tmp_path, modes, current, faster):
    fake_board(monkeypatch, tmp_path, "35.4.1", modes=modes.split())
    assert board.faster_power_mode(current) == faster


def test_memory_and_swap(monkeypatch, tmp_path):
    fake_board(monkeypatch, tmp_path, "32.7.1", ram=1972, swap=4096)
    assert (board.total_memory(), board.available_memory()) == (1972 * MIB, 986 * MIB)
    assert (board.total_swap(), board.disk_swap()) == ((4096 + 986) * MIB, 4096 * MIB)


@pytest.mark.parametrize(
    ("compatible", "text"),
    [("nvidia,p3449-0000\0nvidia,tegra210\0", "NVIDIA Jetson"), ("brcm,bcm2711\0", "None")],
)
def test_the_device_tree_alone_tells(monkeypatch, tmp_path, compatible, text):
    monkeypatch.setattr(board, "ROOT", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "proc/device-tree").mkdir(parents=True)
    (tmp_path / "proc/device-tree/compatible").write_text(compatible)
    assert str(board.describe()) == text


def test_memory_is_sane_off_linux(monkeypatch, tmp_path):
    monkeypatch.setattr(board, "ROOT", tmp_path)
    assert not board.is_jetson()
    assert board.total_memory() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert 0 < board.available_memory() <= board.total_memory()
    assert board.total_swap() == board.disk_swap() == 0
    monkeypatch.delattr(os, "sysconf")
    assert 1024 * MIB < board.available_memory() < board.total_memory()


@pytest.mark.parametrize(
    "model, module, expected",
    [
        ("NVIDIA Jetson Nano Developer Kit", "p3448-0000", True),
        ("NVIDIA Jetson Orin Nano Developer Kit", None, False),
        ("NVIDIA Jetson Orin Nano Developer Kit", "p3767-0000", True),  # an NX on that carrier
        ("A maker's own carrier", "p3767-0004", False),
    ],
)
def test_only_an_orin_nano_has_no_video_encoder(monkeypatch, tmp_path, model, module, expected):
    monkeypatch.setattr(board, "ROOT", tmp_path)
    assert not board.has_video_encoder()
    fake_board(monkeypatch, tmp_path, "36.4.3", model=model)
    if module:
        (tmp_path / "proc/device-tree/compatible").write_text(f"nvidia,{module}\0nvidia,tegra\0")
    assert board.has_video_encoder() == expected
