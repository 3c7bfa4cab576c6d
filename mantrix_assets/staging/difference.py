"""Finds the rows of one relation that another lacks or holds otherwise."""

from collections.abc import Mapping

_WIDE_ROW_BYTES = 4096
_LONG_VALUE_BYTES = 256


def differing(new: str, old: str, key: Mapping[str, str], compared: Mapping[str, str], row_bytes: int) -> str:
    """The rows of `new`, with `is_new` where `old` lacks the key.

    `key` gives each key column's SQL for matching a `$value`, and `compared` each column's type.
    """
    joined = " AND ".join(
        f"{match.replace('$value', f'new.{name}')} = {match.replace('$value', f'old.{name}')}"
        for name, match in key.items()
    )
    equal = " AND ".join(_same(f"new.{name}", f"old.{name}", type) for name, type in compared.items()) or "true"

    def marked(new: str, old: str) -> str:
        pairs = f"{new} AS new LEFT JOIN (SELECT *, true AS found FROM {old}) AS old ON {joined}"
        return f"(SELECT new.*, found IS NULL AS is_new FROM {pairs} WHERE found IS NULL OR NOT ({equal}))"

    if row_bytes < _WIDE_ROW_BYTES:
        return marked(new, old)
    # A join holds thousands of rows at a time, whatever their size, so long values are compared by digest.
    values = (f"{_short(name, type)} AS {name}" for name, type in compared.items() if name not in key)
    columns = ", ".join([*key, *values])
    slim = marked(f"(SELECT {columns} FROM {new})", f"(SELECT {columns} FROM {old})")
    keys = ", ".join(key)
    return f"(WITH marked AS MATERIALIZED (SELECT {keys}, is_new FROM {slim}) FROM {new} JOIN marked USING ({keys}))"


def _same(left: str, right: str, type: str) -> str:
    equal = f"{left} IS NOT DISTINCT FROM {right}"
    if type in ("FLOAT", "DOUBLE"):
        # To SQL, zero and minus zero are equal.
        return f"({equal} AND ({left} IS DISTINCT FROM 0 OR signbit({left}) = signbit({right})))"
    return equal


def _short(value: str, type: str) -> str:
    if type not in ("VARCHAR", "JSON", "BLOB"):
        return value
    content = value if type == "BLOB" else f"encode(CAST({value} AS VARCHAR))"
    # MD5 alone has known collisions. The marks keep a digest from ever equalling a short value.
    digest = f"encode('#' || md5({content}) || hash({content}))"
    return f"CASE WHEN octet_length({content}) > {_LONG_VALUE_BYTES} THEN {digest} ELSE encode('=') || {content} END"
