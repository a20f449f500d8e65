"""The same table as each common library writes it."""

import io
import tempfile
from pathlib import Path

import duckdb
import fastparquet
import polars as pl


def _written(write):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "out.parquet"
        write(str(path))
        return path.read_bytes()


def by_duckdb(query, source=None, options=""):
    """`query` may read the Arrow table `source`."""
    with duckdb.connect() as db:
        if source is not None:
            db.register("source", source)
        return _written(
            lambda path: db.sql(f"copy ({query}) to '{path}' (format parquet{options})")
        )


def by_polars(frame, **options):
    sink = io.BytesIO()
    pl.DataFrame(frame).write_parquet(sink, **options)
    return sink.getvalue()


def by_fastparquet(frame, **options):
    return _written(lambda path: fastparquet.write(path, frame, **options))
