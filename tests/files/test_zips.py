"""A tick loads to its last row whichever way its ZIP was written."""

import io
import random
import struct
import zipfile
import zlib

import inflate64
import pyarrow as pa

from local_lake import assert_same, parquet

# Runs longer than the 258 bytes that plain Deflate can repeat at once.
ROWS = pa.table({"id": range(6), "v": [random.Random(1).randbytes(100) * 500] * 6})
ENTRIES = {
    "_manifest.json": b'{"mode": "delta"}',
    "t.parquet": parquet(ROWS, compression="none", use_dictionary=False, write_statistics=False),
}


class Pipe(io.RawIOBase):
    """It cannot seek, so sizes follow the data in descriptors."""

    def __init__(self):
        self.content = b""

    def write(self, data):
        self.content += data
        return len(data)


def streamed(method, zip64):
    pipe = Pipe()
    with zipfile.ZipFile(pipe, "w", method) as archive:
        for name, content in ENTRIES.items():
            with archive.open(name, "w", force_zip64=zip64) as entry:
                entry.write(content)
    return pipe.content


def deflate64_with_zip64():
    """As Windows writes a folder of over 4 GiB: every size and offset is in a ZIP64 record."""
    body, directory, unknown = b"", b"", 0xFFFFFFFF
    for name, content in ENTRIES.items():
        deflater = inflate64.Deflater()
        packed = deflater.deflate(content) + deflater.flush()
        shared = struct.pack(
            "<5H3IH", 45, 0, 9, 0, 33, zlib.crc32(content), unknown, unknown, len(name)
        )
        sizes = struct.pack("<2Q", len(content), len(packed))
        directory += b"PK\1\2\x2d\0" + shared + struct.pack("<4H2I", 28, 0, 0, 0, 0, unknown)
        directory += name.encode() + b"\1\0\x18\0" + sizes + struct.pack("<Q", len(body))
        body += b"PK\3\4" + shared + b"\x14\0" + name.encode() + b"\1\0\x10\0" + sizes + packed
    count = len(ENTRIES)
    end = struct.pack("<Q2H2I4Q", 44, 45, 45, 0, 0, count, count, len(directory), len(body))
    locator = struct.pack("<IQI", 0, len(body) + len(directory), 1)
    old_end = b"PK\5\6\0\0\0\0" + b"\xff" * 12 + b"\0\0"
    return body + directory + b"PK\6\6" + end + b"PK\6\7" + locator + old_end


def test_deflate64_zip64_and_streamed_ticks_load(lake):
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    archives = [streamed(method, zip64) for method in methods for zip64 in (False, True)]
    archives.append(deflate64_with_zip64())
    ticks = [lake.next_path() for _ in archives]
    for tick, archive in zip(ticks, archives, strict=True):
        tick.write_bytes(archive)
    lake.cli("run", *ticks)
    found = lake.read("bronze/t", ("_metadata_tick_id", "id"))
    assert_same(found, pa.concat_tables([ROWS] * len(ticks)))
