"""The system files of a Jetson, under a folder."""

from trtrun.support import board

MIB = 1 << 20
MODES = ("MAXN", "5W")


def fake_board(
    monkeypatch, root, l4t, model="NVIDIA Jetson", ram=7800, swap=0, mode="MAXN", modes=MODES
):
    """`ram` and `swap` (on disk) are in MiB. Half the RAM is available; zram adds as much swap."""
    major, revision = l4t.split(".", 1)
    zram = ram // 2
    contents = {
        "etc/nv_tegra_release": f"# R{major} (release), REVISION: {revision}, GCID: 1, BOARD: x\n",
        "etc/nvpmodel.conf": "# < POWER_MODEL ID=9 NAME=MAXN >\n"
        + "".join(f"< POWER_MODEL ID={i} NAME={name} >\n" for i, name in enumerate(modes)),
        "proc/device-tree/model": model + "\0",
        "proc/meminfo": f"MemTotal: {ram * 1024} kB\nMemFree: 9 kB\nMemAvailable: {ram * 512} kB\n"
        f"SwapCached: 0 kB\nSwapTotal: {(swap + zram) * 1024} kB\n",
        "proc/swaps": f"Filename Type Size Used Priority\n/dev/zram0 partition {zram * 1024} 0 5\n"
        + (f"/swap file {swap * 1024} 0 -1\n" if swap else ""),
        "usr/sbin/nvpmodel": '#!/bin/sh\n[ "$*" = -q ] || exit 1\n'
        f"echo 'NVPM WARN: fan mode is not set!'; echo 'NV Power Mode: {mode}'; echo 0\n",
    }
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "usr/sbin/nvpmodel").chmod(0o755)
    monkeypatch.setattr(board, "ROOT", root)
    monkeypatch.setenv("PATH", str(root))  # hides a real board's nvpmodel
