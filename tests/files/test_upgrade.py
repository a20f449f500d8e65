"""A lake whose SQL ran under the first release's rules is computed again, once, by itself.

lakes/format-1.tar.gz was written by that release, from DEFINITION and one tick of ROWS.
"""

import tarfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

from local_lake import contract

RELEASED = Path(__file__).parent / "lakes" / "format-1.tar.gz"
TYPES = {"id": "long", "price": "double", "sold": "timestamp"}
ROWS = {"id": [1], "price": [19.99], "sold": [datetime(2024, 3, 31, 22, 30)]}
SOURCE = {"timezone": "America/Sao_Paulo"}
CENTS = {"columns": {"cents": "cast(price * 100 as bigint)"}}
DAYS = "select id, cast(sold as date) as day, id * 0.5 as half from silver.plain"
DEFINITION = {
    **contract("derived", types=TYPES, source=SOURCE, silver=CENTS),
    **contract("plain", types=TYPES, source=SOURCE),
    "gold/days.yml": {"table_name": "days", "sources": [{"origem": "a", "sql": DAYS}]},
}
TABLES = ("silver/derived", "silver/plain", "gold/days")


def test_tables_that_sql_made_are_computed_again_once(lake):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(lake.folder, filter="data")

    def values():
        (cents,) = lake.read("silver/derived")["cents"].to_pylist()
        (gold,) = lake.read("gold/days").to_pylist()
        return cents, gold["day"], gold["half"]

    def versions():
        return [lake.delta(table).version() for table in TABLES]

    assert (values(), versions()) == ((1998, date(2024, 4, 1), 0.5), [0, 0, 0])
    for _ in range(2):
        lake.cli("run")
        assert (values(), versions()) == ((1999, date(2024, 3, 31), Decimal("0.5")), [1, 0, 1])
