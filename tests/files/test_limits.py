"""Past a limit, the refusal names it, and comes under a cap on memory and CPU time."""

import gzip
import json
import struct
import zipfile

import pyarrow as pa
import pytest

import handmade as hm
from local_lake import CAPPED, MANIFEST, contract, parquet

MIB, GIB = 1 << 20, 1 << 30
ONE_ROW = {"t.parquet": parquet({"id": [1]})}
TEXT = hm.leaf("v", hm.BYTE_ARRAY)


def nested(depth):
    schema = [*[hm.group("v", 1, hm.REQUIRED)] * (depth - 1), hm.leaf("v", hm.INT64)]
    return hm.file(schema, [hm.Page(struct.pack("<q", 7), 1)], 1, columns=1)


def nulls(rows, columns=1, **page):
    schema = [hm.leaf(f"c{at}", hm.INT64, hm.OPTIONAL) for at in range(columns)]
    return hm.file(schema, [hm.Page(hm.levels((0, rows)), rows, **page)] * columns, rows)


def with_footer(footer, length=None):
    return b"PAR1" + footer + struct.pack("<I", length or len(footer)) + b"PAR1"


def understated(codec, packed):
    return hm.file([TEXT], [hm.Page(packed, 1, codec=codec, unpacked=8)], 1)


def brotli_of_zeros(blocks):
    """A stream of as many 16 MiB blocks, each one literal byte over and over."""
    block = "0" + "01" + "1" * 24 + "0" + "000" + "000000" + "00" + "0" + "0"
    # Three prefix codes of one symbol: the literal 0, the command that inserts 22,594 and a 24-bit
    # number of literals more, and a distance that is never used.
    block += "1000" + "0" * 8 + "1000" + f"{504:010b}"[::-1] + "1000" + "0" * 6
    block += f"{2**24 - 22594:024b}"[::-1]
    bits = "0" + block * blocks + "11"
    return int(bits[::-1], 2).to_bytes(-(-len(bits) // 8), "little")


def long_list(items):
    schema = [hm.group("v", 1, hm.REQUIRED, hm.LIST), hm.group("list", 1, hm.REPEATED)]
    schema.append(hm.leaf("element", hm.INT64, hm.OPTIONAL))
    page = hm.Page(hm.levels((0, 1), (1, items - 1)) + hm.levels((1, items)), items)
    return hm.file(schema, [page], 1, columns=1)


def lengths(count):
    """The header of a list in DELTA_BINARY_PACKED."""
    return hm.varint(128) + hm.varint(4) + hm.varint(count) + b"\0"


def stating_size(tick, size):
    """Changes the unpacked size of the last entry in the ZIP's directory."""
    content = bytearray(tick.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, size)
    tick.write_bytes(content)
    return tick


def huge_entries(lake):
    with zipfile.ZipFile(tick := lake.pack(ONE_ROW), "a") as archive:
        archive.writestr("u.parquet", b"", zipfile.ZIP_DEFLATED)
        archive.getinfo("u.parquet").file_size = 16 * GIB
    return tick


def one_file(make):
    return lambda lake: lake.pack({"t.parquet": make()})


# How to build the tick, and what its refusal says.
PAST = {
    "entries": (
        lambda lake: lake.pack({f"t/{n}.parquet": b"" for n in range(50_000)}),
        "50001 entries and the limit is 50000",
    ),
    "unpacked size": (huge_entries, "u.parquet takes the ZIP past the limit of 16 GiB"),
    "an entry larger than stated": (
        lambda lake: stating_size(
            lake.pack({"t.parquet": bytes(64 * MIB)}, method=zipfile.ZIP_DEFLATED), 1000
        ),
        "t.parquet is damaged",
    ),
    "manifest size": (
        lambda lake: lake.pack(ONE_ROW, json.dumps(MANIFEST) + " " * 16 * MIB),
        "_manifest.json is over the limit of 16 MiB",
    ),
    "project_id": (
        lambda lake: lake.pack(ONE_ROW, MANIFEST | {"project_id": "p" * 257}),
        "project_id is over the limit of 256 bytes",
    ),
    "a repeated key": (
        lambda lake: lake.pack(ONE_ROW, '{"mode": "delta", "mode": "full"}'),
        'the key "mode" has two values',
    ),
    "a key in two spellings": (
        lambda lake: lake.pack(ONE_ROW, {"mode": "delta", "Mode": "full"}),
        'the key "mode" has two values',
    ),
    "a name that readers cannot take": (
        one_file(lambda: parquet({"v": [[{"a\0b": 1}]]})),
        'column "v" has a NUL character',
    ),
    "columns": (one_file(lambda: nulls(1, 10_001)), "10001 columns and the limit is 10000"),
    "nesting": (one_file(lambda: nested(33)), "past the limit of 32 levels"),
    "nesting past any stack": (one_file(lambda: nested(50_000)), "past the limit of 32 levels"),
    "rows": (one_file(lambda: nulls(500_000_001)), "500000001 rows and the limit is 500000000"),
    "rows of a tick": (
        lambda lake: lake.pack({f"t/{n}.parquet": nulls(300_000_000) for n in range(2)}),
        "the tick has 600000000 rows and the limit is 500000000",
    ),
    "values of a tick": (
        one_file(lambda: nulls(400_000_000, 51)),
        "the tick has 20400000000 values and the limit is 20000000000",
    ),
    "footer size": (
        one_file(lambda: with_footer(bytes(128 * MIB + 1))),
        "footer is over the limit of 128 MiB",
    ),
    "a footer longer than the file": (
        one_file(lambda: with_footer(b"\0", 2**32 - 1)),
        "footer is longer than the file",
    ),
    "a list longer than the footer": (
        one_file(lambda: with_footer(b"\x15\x02\x19\xfc" + hm.varint(2**31 - 1) + b"\0\0")),
        "footer is damaged",
    ),
    "page size": (
        one_file(lambda: nulls(1, codec=hm.ZSTD, unpacked=256 * MIB + 1)),
        "column c0: a page is over the limit of 256 MiB",
    ),
    "pages of all columns": (
        one_file(lambda: nulls(1, 100, codec=hm.ZSTD, unpacked=200 * MIB)),
        "more than the limit of 1 GiB",
    ),
    "gzip larger than stated": (
        one_file(lambda: understated(hm.GZIP, gzip.compress(bytes(16 * MIB)) * 256)),
        "unpacks to more than its header states",
    ),
    "brotli larger than stated": (
        one_file(lambda: understated(hm.BROTLI, brotli_of_zeros(256))),
        "unpacks to more than its header states",
    ),
    "lz4 larger than stated": (
        one_file(lambda: understated(hm.LZ4, pa.compress(bytes(MIB), "lz4", asbytes=True))),
        "unpacks to more than its header states",
    ),
    "items of a row": (
        one_file(lambda: long_list(2**31 - 1)),
        "a row is over the limit of 256 MiB",
    ),
    "width of a null": (
        one_file(
            lambda: hm.file(
                [hm.leaf("v", hm.FIXED, hm.OPTIONAL, length=2**31 - 1)],
                [hm.Page(hm.levels((0, 1000)), 1000)],
                1000,
            )
        ),
        "a row is over the limit of 256 MiB",
    ),
    "a count of lengths": (
        one_file(
            lambda: hm.file([TEXT], [hm.Page(lengths(2**40), 1, hm.DELTA_LENGTH_BYTE_ARRAY)], 1)
        ),
        "impossible count",
    ),
    "a count of suffixes": (
        one_file(
            lambda: hm.file(
                [TEXT], [hm.Page(lengths(1) + lengths(2**40), 1, hm.DELTA_BYTE_ARRAY)], 1
            )
        ),
        "impossible count",
    ),
}


@pytest.fixture(scope="module")
def outcomes(shared_lake):
    ticks = [build(shared_lake) for build, _ in PAST.values()]
    *past, last = shared_lake.outcomes([*ticks, shared_lake.pack(ONE_ROW)])
    assert last == ("done", None)
    assert shared_lake.read("bronze/t")["id"].to_pylist() == [1]
    for tick in [*ticks, *shared_lake.path("incoming").iterdir()]:
        tick.unlink()
    return dict(zip(PAST, past, strict=True))


@pytest.mark.parametrize("limit", PAST)
def test_a_tick_past_a_limit_is_refused_and_blocks_no_other(outcomes, limit):
    status, reason = outcomes[limit]
    assert status in ("refused", "rejected")
    assert PAST[limit][1] in reason


def test_a_tick_at_the_limits_loads(lake):
    lake.deploy(contract("deep", key=()) | contract("wide", key=()))
    wide = {f"c{at}": [at] for at in range(1000)}
    manifest = MANIFEST | {"project_id": "p" * 256}
    tick = lake.pack({"deep.parquet": nested(32), "wide.parquet": wide}, manifest)
    assert lake.outcomes([tick]) == [("done", None)]
    value = 7
    for _ in range(32):
        value = {"v": value}
    assert lake.read("silver/deep", ["_metadata_source_row"]).select(["v"]).to_pylist() == [value]
    assert lake.read("silver/wide", ["c0"]).select(list(wide)).to_pydict() == wide


def test_a_small_file_that_decodes_to_more_than_memory_is_read_in_pieces(lake):
    # One entry of a dictionary for every row: 8 GiB. The rule ends the tick at its first piece.
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * 8192, pa.int32()), [bytes(MIB)])
    columns = {"id": range(8192), "v": repeated}
    small = parquet(columns, store_schema=False, dictionary_pagesize_limit=2 * MIB)
    assert len(small) < MIB / 4
    rule = {"name": "late", "check": "id > 0", "on_fail": "reject"}
    lake.deploy(contract("t", types={"id": "long"}, quality=[rule]))
    [(_, reason)] = lake.outcomes([lake.pack({"t.parquet": small})])
    assert "row 0 (from 0) fails the rule late" in reason


def aliases(levels, first):
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(levels)]
    return "\n".join(["table_name: t", f"a0: &a0 {first}", *lines])


def typed(kind):
    return contract("t", types={"id": "long", "v": kind})


def checked(sql):
    return contract("t", types={"id": "long"}, quality=[{"name": "r", "check": sql}])


def selecting(sql):
    return {"gold/g.yml": {"table_name": "g", "sources": [{"origem": "o", "sql": sql}]}}


DEFINITIONS = {
    "alias nodes": (lambda: {"contracts/t.yml": aliases(30, "x")}, "t.yml", "alias"),
    "alias bytes": (lambda: {"contracts/t.yml": aliases(4, "x" * MIB)}, "t.yml", "alias"),
    "yaml depth": (lambda: {"contracts/t.yml": "a: " + "[" * 40 + "]" * 40}, "t.yml", "32"),
    "yaml size": (lambda: {"contracts/t.yml": "#" * (4 * MIB + 1)}, "t.yml", "4 MiB"),
    "type depth": (lambda: typed("array<" * 50_000 + "long" + ">" * 50_000), "t.yml", "32"),
    "mapping size": (lambda: {"mappings/m.csv": "a" * (32 * MIB + 1)}, "m.csv", "32 MiB"),
    "total size": (
        lambda: {f"mappings/m{n}.csv": "a" * 30 * MIB for n in range(5)},
        "definition",
        "128 MiB",
    ),
    "files": (
        lambda: {f"contracts/t{n}.yml": "" for n in range(20_001)},
        "definition",
        "20000",
    ),
    "brackets in sql": (lambda: checked("(" * 50_000 + "id > 0" + ")" * 50_000), "t.yml", "limit"),
    "operators in sql": (
        lambda: checked("id" + " + id" * 20_000 + " > 0"),
        "t.yml",
        "limit of 500",
    ),
    "unions in sql": (
        lambda: selecting("select 1 as a" + " union all select 1" * 5000),
        "g.yml",
        "limit of 250",
    ),
}


@pytest.mark.parametrize("limit", DEFINITIONS)
def test_a_definition_past_a_limit_is_refused(lake, limit):
    files, *expected = DEFINITIONS[limit]
    refusal = lake.cli("check", lake.define(files()), code=1, prefix=CAPPED).stderr
    assert [words for words in expected if words not in refusal] == [], refusal[:500]
    assert len(refusal) < 2000


def test_long_flat_sql_is_within_the_limits(lake):
    branches = " ".join(f"when id = {n} then {n} + 1" for n in range(260))
    listed = ", ".join(f"-{n}" for n in range(600))
    sql = f"select case {branches} end as n from silver.t where id not in ({listed})"
    lake.deploy(typed("long") | selecting(sql))
    lake.load(ONE_ROW)
    assert lake.read("gold/g", ["n"])["n"].to_pylist() == [2]
