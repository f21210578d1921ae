from trtrun.support.tables import format_table, markdown_table

ROWS = [["name", "n", "note"], ["a\nb", "100", ""], ["longer", "7", "ok"]]


def test_a_plain_table_is_aligned_after_control_characters_are_spelled_out():
    assert format_table(ROWS) == ["  name    n    note", r"  a\nb    100", "  longer  7    ok"]
    assert format_table(ROWS, right=[1], indent="")[2] == "longer    7  ok"
    assert format_table([]) == []


def test_a_markdown_table_aligns_its_figures_right():
    assert markdown_table(ROWS) == [
        "| name   |    n | note |",
        "| ------ | ---: | ---: |",
        r"| a\nb   |  100 |      |",
        "| longer |    7 |   ok |",
    ]
