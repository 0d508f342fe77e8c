"""The tables of the docs are those of the stored results."""

import pytest

from benchmarks import stored, tables


@pytest.mark.parametrize("page", tables.pages(), ids=lambda page: page.name)
def test_the_tables_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert text.count("<!-- table:") == len(tables.PLACE.findall(text))
    assert tables.filled(text) == text, "Run `make tables`."


def test_a_new_result_replaces_its_row_and_reaches_the_page(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "FOLDER", tmp_path)
    rows = [{"case": "racmo", "method": name, "marginals": 9, "transcribed": True} for name in ("sim2obs", "a peer")]
    stored.save("places", rows, labels=2)
    stored.save("places", [{"case": "racmo", "method": "sim2obs", "dependence": [1.3, 0.9, 1.0]}], labels=2)
    assert ["transcribed" in row for row in stored.load("places")] == [False, True]

    page = tables.filled("Before\n<!-- table: places -->\nstale\n<!-- /table -->\nAfter\n").splitlines()
    assert (page[0], page[-1]) == ("Before", "After")
    assert "stale" not in page
    assert page[5].startswith("| racmo | a peer | 9.00 |")
    assert page[6].startswith("|  | sim2obs |  | 1.00 (0.90 to 1.30) |")
    with pytest.raises(SystemExit, match="no table 'plaices'"):
        tables.filled("<!-- table: plaices -->\n<!-- /table -->")
