import os
import time

import pytest

from trtrun.bench import telemetry
from trtrun.bench.telemetry import Reading
from trtrun.support import board

# The layout of each generation's tegrastats line, with made-up numbers.
NANO = (
    "RAM 1200/3964MB (lfb 80x4MB) SWAP 0/1982MB (cached 0MB) CPU [40%@1428,7%@1479,off,off] "
    "EMC_FREQ 11%@1600 GR3D_FREQ 88%@921 CPU@43C GPU@41.5C PMIC@100C "
    "POM_5V_IN 5000/4100 POM_5V_GPU 1900/1500"
)
LINES = {
    "Nano": (NANO, Reading(88, 921, 1479, 41.5, 5.0)),
    "AGX Xavier, where CPU and GPU are rails too": (
        "RAM 2900/15823MB (lfb 2000x4MB) CPU [20%@2265,3%@1190] EMC_FREQ 4% GR3D_FREQ 52% "
        "GPU@46C CPU@47.5C GPU 6000/5100 CPU 1200/1000 SOC 2500/2400 SYS5V 2800/2700",
        Reading(52, None, 2265, 46, 12.5),
    ),
    "Xavier NX": (
        "RAM 2500/7772MB (lfb 900x4MB) SWAP 10/3886MB (cached 0MB) CPU [5%@1420,off] "
        "GR3D_FREQ 0%@114 AO@35C GPU@34.5C VDD_IN 3900/3800 "
        "VDD_CPU_GPU_CV 600/550 VDD_SOC 1100/1100",
        Reading(0, 114, 1420, 34.5, 3.9),
    ),
    "AGX Orin": (
        "05-02-2025 09:30:00 RAM 6100/30536MB (lfb 290x4MB) CPU [11%@2201,1%@729] "
        "GR3D_FREQ 67%@[1300,1300] gpu@52.3C VDD_GPU_SOC 9000mW/8100mW VDD_CPU_CV 1500mW/1400mW "
        "VIN_SYS_5V0 4000mW/3900mW NC 400mW/400mW VDDQ_VDD2_1V8AO 900mW/800mW",
        Reading(67, 1300, 2201, 52.3, 14.5),
    ),
    "Orin with its GPU powered down": (
        "RAM 900/7620MB (lfb 9x4MB) CPU [0%@729] GR3D_FREQ 0% GPU@-256C VDD_IN 4400mW/4400mW",
        Reading(0, None, 729, None, 4.4),
    ),
    "JetPack 7.2": (
        "09-01-2026 12:00:00 RAM 6900/62817MB (lfb 4x2MB) CPU [4%@2201] GR3D_FREQ 30%@[1300,1300] "
        "NVDLA0 off gpu@48.2C/48.9C VDD_GPU_SOC 6200mW/5800mW/6400mW",
        Reading(30, 1300, 2201, 48.2, 6.2),
    ),
    "Thor, which gives no load": (
        "RAM 4000/125772MB (lfb 4x4MB) CPU [2%@972] GR3D_FREQ @[1574,1574,1574] gpu@40C "
        "VDD_GPU 3000mW/2900mW VDD_CPU_SOC_MSS 7000mW/6900mW VIN_SYS_5V0 5000mW/4900mW "
        "VIN 21000mW/20000mW",
        Reading(None, 1574, 972, 40, 21.0),
    ),
    "no telemetry": ("Unknown command: --interval", Reading()),
}
RAILS = {
    "ina3221x/6-0040/iio:device0": {
        "rail_name_0": "POM_5V_IN",
        "in_power0_input": "4500",
        "rail_name_1": "POM_5V_GPU",
        "in_power1_input": "1500",
    },
    "ina3221/1-0040/hwmon/hwmon3": {
        "in1_label": "VDD_GPU_SOC",
        "in1_input": "20000",
        "curr1_input": "200",
        "in2_label": "VDD_CPU_CV",
        "in2_input": "5000",
        "curr2_input": "100",
        "in3_label": "NC",
        "in3_input": "5000",
        "curr3_input": "40",
        "in7_label": "sum of shunt voltages",
        "in7_input": "1800",
    },
}


def add_rails(root, device):
    folder = root / "sys/bus/i2c/drivers" / device
    folder.mkdir(parents=True)
    for name, text in RAILS[device].items():
        (folder / name).write_text(text + "\n")
    return folder


def wait_for_reading(monitor):
    for _ in range(600):
        if monitor.since(0) != Reading():
            break
        time.sleep(0.05)
    return monitor.since(0)


@pytest.mark.parametrize("name", LINES)
def test_every_generation_of_line(name):
    line, expected = LINES[name]
    assert telemetry.parse_tegrastats(line + "\r\n") == expected


def test_a_summary_has_means_and_the_top_temperature():
    readings = [Reading(10, None, None, 40, 4), Reading(30, None, 900, 50, 6), Reading()]
    assert telemetry.summarise(readings) == Reading(20, None, 900, 50, 5)
    assert telemetry.summarise([]) == Reading()


@pytest.mark.parametrize("device", RAILS)
def test_without_tegrastats_the_power_monitor_is_read(jetson, device):
    add_rails(jetson.root, device)
    monitor = telemetry.Monitor()
    assert wait_for_reading(monitor) == Reading(watts=4.5)
    monitor.close()


def test_one_unreadable_rail_gives_no_total(jetson):
    (add_rails(jetson.root, "ina3221/1-0040/hwmon/hwmon3") / "curr2_input").unlink()
    assert telemetry.read_power_monitor() == Reading()


def test_tegrastats_is_read_as_it_prints_and_then_stopped(jetson):
    jetson.add_tegrastats(NANO)
    monitor = telemetry.Monitor()
    assert wait_for_reading(monitor) == LINES["Nano"][1]
    monitor.close()
    pid, *arguments = (jetson.root / "started").read_text().split()
    assert arguments == ["--interval", "100"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_off_a_jetson_nothing_is_started(jetson):
    jetson.add_tegrastats(NANO)
    (jetson.root / "etc/nv_tegra_release").unlink()
    assert not board.is_jetson()
    monitor = telemetry.Monitor()
    time.sleep(3 * telemetry.INTERVAL)
    monitor.close()
    assert monitor.since(0) == Reading()
    assert not (jetson.root / "started").exists()
