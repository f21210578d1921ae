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
        TEXT.replace("\xe9", "e\u0301"),
        TEXT.replace("tench", "n01440764 tench"),
        "".join(f'"{name}",\n' for name in NAMES),
        "".join(f"{index}  {name}\n" for index, name in enumerate(NAMES)),
        "".join(f'"{index}","{name}"\n,\n' for index, name in enumerate(NAMES)),
        "".join(f"{index:.1f};{name}\n\n" for index, name in enumerate(NAMES)),
        "".join(f"{index:.2E},{name}\n" for index, name in enumerate(NAMES)),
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
        ("0 20 km/h\n2 50 km/h", ["20 km/h", "", "50 km/h"]),
        ("0 -10C\n1 -5C\n2 0C", ["-10C", "-5C", "0C"]),
        ("0 - cat\n1 - dog", ["cat", "dog"]),
        ("0 20 km/h\n1 30 km/h", ["20 km/h", "30 km/h"]),
        ("\u732b\n\u72ac", ["\u732b", "\u72ac"]),
    ],
)
def test_each_name_keeps_its_class_id(saved, content, names):
    assert read_labels(saved(content)) == names


@pytest.mark.parametrize(
    "names",
    [
        ["0 - 2", "3 - 9", "10 - 19"],
        ["0 \u2013 1", "1 \u2013 2", "2 and more"],
        ["0 \u2212 2", "3 \u2212 9"],
        ["0 to 17", "18 or older"],
        ["0 degrees", "90 degrees", "180 degrees"],
        ["0 fingers", "1 finger", "2 fingers"],
        ["unknown", "0 stars", "1 star", "2 stars"],
        ["0.0 m", "0.5 m", "1.0 m"],
        ["0:00", "6:30", "12:00"],
    ],
)
def test_a_quantity_is_no_class_id(saved, names):
    assert read_labels(saved("\n".join(names))) == names


@pytest.mark.parametrize(
    "content, cause",
    [
        ("\n \n", "is empty"),
        ("", "is empty"),
        ("cat\0\ndog", "not text"),
        ("id,name\n0,cat\n1,dog\n2,bird", "numbered, but 'id,name' is not"),
        pytest.param("a\r" * 1_000_001, "limit of 1000000 lines", id="too many"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not text"),
        ("0 cat\n2 dog\n1 bird", "rising order"),
    ],
)
def test_a_file_that_holds_no_labels_is_refused(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(saved(content))


@pytest.mark.parametrize(
    "names", [["0 cat", "1 dog", "2 bird", "other"], ["BACKGROUND", "0 cat", "1 dog", "2 bird"]]
)
def test_a_class_with_no_number_keeps_each_line_whole(saved, caplog, names):
    assert read_labels(saved("\n".join(names))) == names
    assert "each whole line is read as a name" in caplog.text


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


@pytest.mark.parametrize(
    "content, colors",
    [
        ("0 0 0 0\n1 128 0 0\n2 0 128 0", [(0, 0, 0, None), (128, 0, 0, None), (0, 128, 0, None)]),
        ("0,9,8,7\n1,6,5,4", [(9, 8, 7, None), (6, 5, 4, None)]),
        ("0 0 0 0\n255 0 0 150", [(0, 0, 0, 0), (255, 0, 0, 150)]),
        ("0 0 0 99\n1 1 1 99\n2 2 2 99", [(0, 0, 0, 99), (1, 1, 1, 99), (2, 2, 2, 99)]),
        ("#00090807\n#01060504", [(0, 9, 8, 7), (1, 6, 5, 4)]),
    ],
)
def test_four_columns_are_an_id_and_a_color_or_rgba(saved, content, colors):
    assert read_colors(saved(content)) == colors


@pytest.mark.parametrize("ids", [(1, 2, 3), (0, 1, 255), (2, 0, 1)])
def test_color_ids_that_do_not_count_from_0_are_refused(saved, ids):
    with pytest.raises(InputError, match="'id R G B' or 'R G B A'"):
        read_colors(saved("".join(f"{number} 70 0 {number}\n" for number in ids)))


def test_colors_from_0_to_1_are_not_taken_for_black(saved):
    with pytest.raises(InputError, match="0 to 255"):
        read_colors(saved("1.0 0.0 0.0\n0.0 1.0 0.0"))
