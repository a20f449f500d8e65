"""Every .slt file gives its stated rows on both engines, and the runner notices if it does not."""

from pathlib import Path

import pytest

import slt
from slt_format import ENGINES

CASES = sorted((Path(__file__).parent / "cases").glob("*.slt"))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_file_passes(port, path, engine):
    if reports := slt.failures(path, engine, port):
        pytest.fail("\n".join(reports), pytrace=False)


def test_every_failing_record_is_reported_with_its_line(port, tmp_path):
    path = tmp_path / "wrong.slt"
    records = [
        "query I\nselect 1\n----\n2",
        "query T\nselect 1\n----\n1",
        "query error zero\nselect 1",
        "query error overflow\nselect 1 / 0",
        "query I\nvalues (2), (1)\n----\n1\n2",
        "query I rowsort\nvalues (2), (1)\n----\n1\n2",
        "onlyif ticklake\nquery I\nselect 1\n----\n2",
        "skipif postgres\nquery I\nselect 1\n----\n2",
    ]
    path.write_text("\n\n".join(records))
    reports = slt.failures(path, "postgres", port)
    assert [report.split(":")[1] for report in reports] == ["1", "6", "11", "14", "17"]


def test_completing_fills_in_kinds_and_rows_and_keeps_comments(port, tmp_path):
    path = tmp_path / "new.slt"
    path.write_text("# Why.\nquery rowsort\nvalues (2.50, ''), (1, null)\n")
    slt.complete(path, port)
    expected = "# Why.\nquery IT rowsort\nvalues (2.50, ''), (1, null)\n----\n1 NULL\n2.5 (empty)\n"
    assert path.read_text() == expected
