"""Quotes, slashes, dots, percent signs and accents stay what they are, in SQL, paths and keys."""

import json
import zipfile

import pyarrow.compute as pc
import pytest

from local_lake import ADOPTED_ROWS, Lake, assert_same, contract, cycled, parquet

NAMES = [
    "d'água",
    'say"so"',
    "a/b",
    "a\\b",
    "a.b",
    "100%",
    "%41",
    "Situação",
    "`x`",
    "select",
    "名",
]
VALUES = [
    "O'Brien'); --",
    'a "b"',
    "a/../b",
    "a\\",
    "50%",
    "%2F",
    "São João",
    "NA",
    "01",
    "_",
    "$1",
]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def text(value):
    return "'" + value.replace("'", "''") + "'"


@pytest.mark.parametrize("rows", [3, ADOPTED_ROWS])
def test_any_name_is_a_column_a_key_and_a_watermark(lake, rows):
    silver = {"columns": {"o'sum.%": " + ".join(map(quoted, NAMES))}}
    rule = {"name": "positive", "check": f"{quoted(NAMES[1])} > 0"}
    incremental = {"enabled": True, "watermark_column": "a.b"}
    key = ["id", *(name for name in NAMES if name != "a.b")]
    lake.deploy(contract("t", key, silver=silver, quality=[rule], incremental=incremental))
    ones = {name: [1] for name in NAMES}
    lake.load({"t.parquet": cycled(ones, rows)})
    lake.load({"t.parquet": cycled(ones | {"a.b": [2, 0]}, 2)})

    newest = [2] + [1] * (rows - 1)
    sums = [len(NAMES) - 1 + value for value in newest]
    expected = cycled(ones | {"a.b": newest, "o'sum.%": sums}, rows)
    assert_same(lake.read("silver/t"), expected)
    assert_same(lake.read_with_duckdb("silver/t"), expected)
    dataset = lake.delta("bronze/t").to_pyarrow_dataset()
    assert dataset.count_rows(filter=pc.field("a.b") == 2) == 1
    columns = ", ".join(map(quoted, NAMES))
    found = lake.query(f'select {columns} from silver.t where "a.b" = 2')
    assert found == [dict.fromkeys(NAMES, 1) | {"a.b": 2}]


def test_any_text_is_a_key_an_origem_and_a_mapping_value(lake):
    gold = {
        "table_name": "g",
        "sources": [
            {
                "origem": value,
                "sql": f'select "a.b", "d\'n" from silver.t where "a.b" = {text(value)}',
            }
            for value in VALUES
        ],
        "mappings": [{"file": "m.csv", "match": {"a.b": "o'k.%"}, "add": {"é/%.x": "it's \\ 0%"}}],
        "enrichments": [{"step": "n", "sql": 'select *, length("é/%.x") as "l.é" from this'}],
    }
    mapped = dict(zip(VALUES[1:], VALUES, strict=False))
    mapping = "o'k.%|é/%.x\n" + "".join(f"{key}|{value}\n" for key, value in mapped.items())
    lake.deploy(contract("t", ["a.b"]) | {"gold/g.yml": gold, "mappings/m.csv": mapping})
    for number in (1, 2):
        lake.load({"t.parquet": {"a.b": VALUES, "d'n": [number] * len(VALUES)}})
    result = json.loads(lake.cli("gold", "--steps", VALUES[0]).stdout)
    assert result == {"status": "OK", "results": [{"step": VALUES[0], "rows": 1}]}

    added = {value: mapped.get(value, "it's \\ 0%") for value in sorted(VALUES)}
    assert lake.read("gold/g", ["origem"]).to_pylist() == [
        {"origem": value, "a.b": value, "d'n": 2, "é/%.x": found, "l.é": len(found)}
        for value, found in added.items()
    ]


def test_any_path_is_a_lake_and_a_file_in_a_tick(tmp_path):
    lake = Lake(tmp_path, 'l\'ago "São" 100% %41 #1?[a]*.b')
    sql = "select *, _metadata_source_file from silver.t"
    gold = {"table_name": "g", "sources": [{"origem": "all", "sql": sql}]}
    lake.deploy(contract("t") | {"gold/g.yml": gold})
    paths = ["t/dt=2024-01-01 00%3A00/x.snappy.parquet", 't/d\'água "1".parquet', "t__#?*é.parquet"]
    files = {path: parquet({"id": [row]}) for row, path in enumerate(paths)}
    lake.cli("run", lake.pack(files, method=zipfile.ZIP_DEFLATED))
    # A full tick makes silver read its own Delta log.
    lake.cli("run", lake.pack(files, {"mode": "full"}))

    assert sorted(entry.name for entry in tmp_path.iterdir() if entry.is_dir()) == [
        "definition",
        lake.folder.name,
    ]
    found = lake.query("select _metadata_source_file as path from gold.g order by id")
    assert [row["path"] for row in found] == paths
    assert lake.query("select count(*) as n from bronze.t") == [{"n": 6}]
    # Other readers would take this path for a URL or a pattern.
    lake.folder = lake.folder.rename(tmp_path / "moved")
    assert lake.read("gold/g")["_metadata_source_file"].to_pylist() == paths
