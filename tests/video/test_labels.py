import codecs

import pytest

from trtrun.errors import InputError
from trtrun.vision.labels import read_colors, read_labels

NAMES = ["BACKGROUND", "traffic light", "tench, Tinca tinca", "caf\xe9"]
TEXT = "\n".join(NAMES)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "classes.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode("utf-8"))
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT + "\n\n \n",
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \t\n  "),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.encode("cp1252"),
        TEXT.replace("tench", "n01440764 tench"),
        "".join(f'"{name}",\n' for name in NAMES),
        "".join(f"{index}  {name}\n" for index, name in enumerate(NAMES)),
        "".join(f"{index}: {name}\n" for index, name in enumerate(NAMES)),
    ],
)
def test_labels_read_the_same_however_they_were_saved(saved, content):
    assert read_labels(saved(content)) == NAMES


@pytest.mark.parametrize(
    "content, names",
    [
        ("cat\n\ndog\n", ["cat", "", "dog"]),
        ("cat, dog,bird\n", ["cat", "dog", "bird"]),
        ("n01440764 tench, Tinca tinca", ["tench, Tinca tinca"]),
        ("navigator seat\nnotebooks too", ["navigator seat", "notebooks too"]),
        ("30 km/h\n50 km/h", ["30 km/h", "50 km/h"]),
        ("0\n1\n2", ["0", "1", "2"]),
        ("0 cat\n2 dog", ["cat", "", "dog"]),
        ("\u732b\n\u72ac", ["\u732b", "\u72ac"]),
    ],
)
def test_each_name_keeps_its_class_id(saved, content, names):
    assert read_labels(saved(content)) == names


@pytest.mark.parametrize(
    "content, cause",
    [
        ("\n \n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not text"),
        ('["cat", "dog"]', "looks like JSON"),
        ("names:\n  0: cat", "YAML"),
        ("0 cat\n2 dog\n1 bird", "rising order"),
    ],
)
def test_a_file_that_holds_no_labels_is_refused(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(saved(content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"colour file .*nothing\.txt: No such file"):
        read_colors(tmp_path / "nothing.txt")


@pytest.mark.parametrize(
    "content",
    [
        "0 0 0\n255 128 1 60\n",
        "0,0,0\r\n255, 128, 1, 60\r\n\r\n",
        "0\t0\t0\t\n255.0\t128.0\t1.0\t60.0".encode("utf-16"),
        "(0, 0, 0),\n[255; 128; 1; 60]",
        "0.000e+00 0.000e+00 0.000e+00\n2.550e+02 1.280e+02 1.000e+00 6.000e+01",
        "0,0,0,\n255,128,1,60",
        "#000000\n#FF80013c",
    ],
)
def test_colors_read_the_same_however_they_were_saved(saved, content):
    assert read_colors(saved(content)) == [(0, 0, 0, None), (255, 128, 1, 60)]


@pytest.mark.parametrize(
    "line", ["1 2", "1 2 3 4 5", "0 0 256", "-1 0 0", "0.5 0 1", "1,,3,255", "nan 0 0", "red", ""]
)
def test_a_bad_color_names_its_line(saved, line):
    with pytest.raises(InputError, match="Line 2 "):
        read_colors(saved(f"9 9 9\n{line}\n9 9 9"))


def test_colors_from_0_to_1_are_not_taken_for_black(saved):
    with pytest.raises(InputError, match="0 to 255"):
        read_colors(saved("1.0 0.0 0.0\n0.0 1.0 0.0"))
