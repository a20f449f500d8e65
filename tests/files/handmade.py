"""Parquet files put together field by field, in forms that no writer at hand produces.

Numbers are the field ids and enum values of parquet.thrift.
"""

import struct
from dataclasses import dataclass

INT32, INT64, BYTE_ARRAY, FIXED = 1, 2, 6, 7
REQUIRED, OPTIONAL, REPEATED = 0, 1, 2
UTF8, LIST, ENUM, DECIMAL = 0, 3, 4, 5
PLAIN, RLE, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY = 0, 3, 6, 7
UNCOMPRESSED, GZIP, BROTLI, LZ4, ZSTD = 0, 2, 4, 5, 6


class Long(int):
    """Thrift's i64, where a plain int is its i32."""


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def thrift(value):
    """The type and the bytes of a value in the compact protocol; a dict is a struct."""
    if isinstance(value, int):
        return 6 if isinstance(value, Long) else 5, varint(value << 1 ^ value >> 63)
    if isinstance(value, str):
        return 8, varint(len(value.encode())) + value.encode()
    if isinstance(value, list):
        items = [thrift(item) for item in value]
        header = bytes([0xF0 | (items[0][0] if items else 12)]) + varint(len(items))
        return 9, header + b"".join(data for _, data in items)
    encoded, last = b"", 0
    for number, member in sorted(value.items()):
        if member is not None:
            kind, data = thrift(member)
            encoded, last = encoded + bytes([number - last << 4 | kind]) + data, number
    return 12, encoded + b"\0"


def leaf(name, kind, repetition=REQUIRED, converted=None, length=None, decimal=(None, None)):
    return {1: kind, 2: length, 3: repetition, 4: name, 6: converted, 7: decimal[1], 8: decimal[0]}


def group(name, children, repetition=OPTIONAL, converted=None):
    return {3: repetition, 4: name, 5: children, 6: converted}


def levels(*runs):
    """Repetition or definition levels, from (level, count) pairs."""
    data = b"".join(varint(count << 1) + bytes([level]) for level, count in runs)
    return struct.pack("<I", len(data)) + data


def byte_arrays(*values):
    return b"".join(struct.pack("<I", len(value)) + value for value in values)


@dataclass
class Page:
    """A column's only page. `unpacked` is the size that its header states."""

    data: bytes
    values: int
    encoding: int = PLAIN
    codec: int = UNCOMPRESSED
    unpacked: int | None = None


def file(schema, pages, rows, columns=None):
    """`schema` is in depth-first order, with `columns` at the top level; a page for each leaf."""
    body, chunks = b"PAR1", []
    for element, page in zip([e for e in schema if e.get(1) is not None], pages, strict=True):
        sizes = {2: page.unpacked or len(page.data), 3: len(page.data)}
        header = {1: 0, **sizes, 5: {1: page.values, 2: page.encoding, 3: RLE, 4: RLE}}
        data, start = thrift(header)[1] + page.data, Long(len(body))
        described = {1: element[1], 2: [page.encoding], 3: [element[4]], 4: page.codec}
        placed = {5: Long(page.values), 6: Long(len(data)), 7: Long(len(data)), 9: start}
        chunks.append({2: start, 3: described | placed})
        body += data
    root = group("schema", columns or len(schema), None)
    row_group = {1: chunks, 2: Long(len(body)), 3: Long(rows)}
    footer = thrift({1: 1, 2: [root, *schema], 3: Long(rows), 4: [row_group]})[1]
    return body + footer + struct.pack("<I", len(footer)) + b"PAR1"
