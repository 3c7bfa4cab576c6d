"""Arrow batches as text, built by DuckDB: rows for `LOAD DATA`, and tuples for `VALUES` and `IN`."""

import bisect
import functools
from collections.abc import Iterable, Iterator, Sequence

import duckdb
import pyarrow as pa

from mantrix_assets.connectors.mysql import syntax
from mantrix_assets.connectors.mysql.columns import DATES, MySQLColumn

_SLICE_BYTES = 2**21
_NUMBERS = ("integer", "decimal", "float", "bit", "year")
_BINARY = ("binary", "opaque")


def lines(columns: Sequence[MySQLColumn], batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
    """Counts of rows, and those rows in the format that `load_statement` declares."""
    fields = [f"coalesce({_field(column, f'c{n}')}, '\\N')" for n, column in enumerate(columns)]
    for texts in _render(f"concat({', chr(9), '.join(fields)}, chr(10))", columns, batches):
        yield len(texts), b"".join(_pieces(texts, _SLICE_BYTES))


def load_statement(table: str, columns: Sequence[MySQLColumn]) -> str:
    # As text, 0 would be the year 2000 and a BIT would take the digits' bytes.
    readers = {
        "bit": "CAST({} AS UNSIGNED)",
        "year": "CAST({} AS UNSIGNED)",
        **dict.fromkeys(_BINARY, "UNHEX({})"),
    }
    targets, assignments = [], []
    for n, column in enumerate(columns):
        targets.append(f"@c{n}" if column.kind in readers else syntax.name(column.name))
        if column.kind in readers:
            assignments.append(f"{syntax.name(column.name)} = {readers[column.kind].format(f'@c{n}')}")
    source = "LOAD DATA LOCAL INFILE 'mantrix-rows'"
    computed = f" SET {', '.join(assignments)}" if assignments else ""
    return f"{source} INTO TABLE {table} CHARACTER SET utf8mb4 ({', '.join(targets)}){computed}"


def tuples(
    columns: Sequence[MySQLColumn], batches: Iterable[pa.RecordBatch], size: int, as_keys: bool = False
) -> Iterator[tuple[int, list[bytes]]]:
    """Counts of rows, and those rows as lists such as `(1,'a'),(2,'b')` of up to `size` bytes or one row."""
    literal = _key_literal if as_keys else _literal
    values = [f"coalesce({literal(column, f'c{n}')}, 'NULL')" for n, column in enumerate(columns)]
    row = ", ',', ".join(values)
    for texts in _render(f"concat(',(', {row}, ')')", columns, batches):
        yield len(texts), [piece[1:] for piece in _pieces(texts, size)]


def key_conditions(
    columns: Sequence[MySQLColumn], batches: Iterable[pa.RecordBatch], packet_bytes: int
) -> Iterator[str]:
    """Conditions that between them match the rows with these keys."""
    for _, lists in tuples(columns, batches, min(_SLICE_BYTES, packet_bytes // 2), as_keys=True):
        for keys in lists:
            yield f"({syntax.names(column.name for column in columns)}) IN ({keys.decode()})"


def _plain(column: MySQLColumn, value: str) -> str:
    match column.kind:
        case "binary" | "opaque":
            return f"hex({value})"
        case "bit":
            value = f"CAST({value} AS UBIGINT)"
        case "float":
            # The server reads a double, and the shortest text of a FLOAT may round to its neighbour that way.
            value = f"CAST({value} AS DOUBLE)"
        case "timestamp":
            value = f"make_timestamp(epoch_us({value}))"
        case "time":
            value = f"to_microseconds({value})"
    return f"CAST({value} AS VARCHAR)"


def _is_free_text(column: MySQLColumn) -> bool:
    return column.kind not in (*_NUMBERS, *_BINARY, *DATES, "time")


def _field(column: MySQLColumn, value: str) -> str:
    if not _is_free_text(column):
        return _plain(column, value)
    return rf"replace(replace(replace({value}, '\', '\\'), chr(9), '\t'), chr(10), '\n')"


def _literal(column: MySQLColumn, value: str) -> str:
    text = _plain(column, value)
    if column.kind == "float":
        # Without an exponent the literal is a decimal, which has no minus zero.
        return f"CASE WHEN {value} = 0 THEN {text} || 'e0' ELSE {text} END"
    if column.kind in _NUMBERS and not column.is_wide:
        return text
    if _is_free_text(column) or column.is_wide:
        text = rf"replace(replace({value}, '\', '\\'), '''', '''''')"
    if column.is_wide:
        # A decimal is compared with text as a double.
        return f"'CAST(''' || {text} || ''' AS DECIMAL({column.precision},{column.scale}))'"
    return f"'{'x' * (column.kind in _BINARY)}''' || {text} || ''''"


def _key_literal(column: MySQLColumn, value: str) -> str:
    if column.charset in ("", "utf8mb4"):
        return _literal(column, value)
    # In a list of composite keys, MariaDB compares the bytes of a literal without converting them.
    return f"'CONVERT(' || {_literal(column, value)} || ' USING {column.charset}) COLLATE {column.collation}'"


@functools.cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1, "enable_external_access": False})


def _render(sql: str, columns: Sequence[MySQLColumn], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Array]:
    names = [column.name for column in columns]
    with _database().cursor() as cursor:
        for batch in batches:
            if not batch.num_rows:
                continue
            values = batch.select(names).rename_columns([f"c{n}" for n in range(len(names))])
            rows = max(1, _SLICE_BYTES * values.num_rows // max(values.nbytes, 1))
            for texts in cursor.from_arrow(pa.table(values)).project(sql).to_arrow_reader(rows):
                yield texts.column(0)


def _pieces(texts: pa.Array, size: int) -> Iterator[bytes]:
    """Runs of whole texts, cut from the buffer in which they already lie end to end."""
    _, ends, data = texts.buffers()
    offsets = memoryview(ends).cast("i")[texts.offset : texts.offset + len(texts) + 1]
    first = 0
    while first < len(texts):
        last = max(first + 1, bisect.bisect_right(offsets, offsets[first] + size) - 1)
        yield data[offsets[first] : offsets[last]].to_pybytes()
        first = last
