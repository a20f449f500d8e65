"""Reads a lake with the deltalake package, as another program would."""

import io
import zipfile
from collections import Counter
from dataclasses import dataclass, field

import pyarrow
import pyarrow.parquet
from deltalake import DeltaTable, QueryBuilder

TABLES = ["hoteis", "quartos", "hospedes", "reservas", "reservas_ota", "consumos", "faturas"]
ORIGIN = ["_metadata_tick_id", "_metadata_source_file", "_metadata_source_row"]


@dataclass(frozen=True)
class Tables:
    """The tables of one org and pipeline."""

    root: str
    storage: dict = field(default_factory=dict)

    def read(self, table):
        delta = DeltaTable(f"{self.root}/{table}", storage_options=self.storage)
        return pyarrow.table(
            QueryBuilder().register("t", delta).execute("select * from t").read_all()
        )

    def rows(self, table):
        """A table's rows in no order, without the columns that name one of several deliveries."""
        found = self.read(table)
        found = found.drop_columns([name for name in ORIGIN if name in found.column_names])
        return Counter(tuple(sorted(row.items())) for row in found.to_pylist())

    def bronze_origins(self):
        tables = [self.read(f"bronze/{table}").select(ORIGIN) for table in TABLES]
        return Counter(tuple(row.values()) for table in tables for row in table.to_pylist())

    def assert_holds(self, ticks, reference):
        """Bronze has each row of `ticks` once, and silver and gold are those of `reference`."""
        assert self.bronze_origins() == origins(ticks)
        for table in [*(f"silver/{table}" for table in TABLES), "gold/fato_receita"]:
            expected = reference.rows(table)
            assert expected, f"the reference has no rows in {table}"
            assert self.rows(table) == expected, table


def origins(ticks):
    """The tick, file and number of every row in the ZIPs."""
    found = Counter()
    for tick in ticks:
        with zipfile.ZipFile(tick) as archive:
            for path in [path for path in archive.namelist() if path.endswith(".parquet")]:
                rows = pyarrow.parquet.read_metadata(io.BytesIO(archive.read(path))).num_rows
                found.update((tick.stem, path, row) for row in range(rows))
    return found


def padded(tick, folder, padding_bytes):
    """The same tick, made larger by a file that is not Parquet and so is not loaded."""
    larger = folder / tick.name
    larger.write_bytes(tick.read_bytes())
    with zipfile.ZipFile(larger, "a") as archive:
        archive.writestr("padding.bin", bytes(padding_bytes))
    return larger
