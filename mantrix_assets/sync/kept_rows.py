"""The rows that a source has purged and `keep_deleted` has kept, which cannot be read again."""

import duckdb

from mantrix_assets.errors import MantrixError
from mantrix_assets.sql.normalise import RawColumn
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.staging.parts import write_parts
from mantrix_assets.staging.session import Cursor

_FIX = "Undo the change at the source, or give the kept rows up with `mantrix reset --force`."


def check_same_source(cursor: Cursor, new: Mirror, old: Mirror) -> None:
    """For a connection that now points elsewhere. A row in common shows a new address for the same data."""
    alike = (old.manifest.columns, old.manifest.key) == (new.manifest.columns, new.manifest.key)
    before, after = (f"SELECT * EXCLUDE (version) FROM {each.rows}" for each in (old, new))
    if old.manifest.rows and not (alike and cursor.rows(f"FROM ({before} INTERSECT {after}) LIMIT 1")):
        raise MantrixError(
            "its connection now leads to other data, which would be mixed with the rows kept by `keep_deleted`. "
            "Give those up with `mantrix reset --force`, or keep them with `mantrix run --force`."
        )


def with_history(cursor: Cursor, new: Mirror, old: Mirror, force: bool) -> Mirror:
    """The new mirror, with the purged rows of one that had other columns or another key."""
    before = {column.name: column for column in old.manifest.columns}
    values: dict[str, str] = {}
    exact: dict[str, str] = {}
    for column in new.manifest.columns:
        value = "NULL"
        if earlier := before.get(column.name):
            value = old.stored_name(column.name)
            if earlier.stored_type != "VARCHAR" and earlier.stored_type != column.stored_type:
                value = RawColumn("", column.name, earlier).decoded(value)
            # A stored form that is not text means something only under its own `decode`.
            portable = not column.decode or column.stored == "VARCHAR" or column.decode == earlier.decode
            cast = f"TRY_CAST({value} AS {column.stored_type})"
            same_value = (
                f"CAST({cast} AS VARCHAR) = CAST({value} AS VARCHAR) OR TRY(cast_to_type({cast}, {value}) = {value})"
            )
            same_kind = earlier.stored_type == column.stored_type and earlier.stored_type != "VARCHAR"
            fits = (portable or same_kind) and not (same_kind and bool(earlier.decode) != bool(column.decode))
            exact[column.name] = f"{value} IS NULL OR ({fits} AND ({same_value}))"
        elif column.name in new.manifest.key:
            raise MantrixError(f"the kept rows lack the new key column {column.name}. {_FIX}")
        values[new.stored_name(column.name)] = f"TRY_CAST({value} AS {column.stored_type})"
    joined = " AND ".join(f"{values[key]} = present.key_{key}" for key in new.keys.split(", "))
    present = ", ".join(f"{key} AS key_{key}" for key in new.keys.split(", "))
    purged = f"(FROM {old.rows} ANTI JOIN (SELECT {present} FROM {new.rows}) AS present ON {joined})"
    for name, condition in exact.items():
        try:
            unfit = cursor.count(f"{purged} WHERE ({condition}) IS NOT TRUE")
        except duckdb.InvalidInputException:
            unfit = 1
        if unfit:
            raise MantrixError(f"rows kept by `keep_deleted` do not fit the new type of column {name}. {_FIX}")
    if not force:
        _refuse_loss(cursor, new, old, purged)
    columns = ", ".join(f"{value} AS {name}" for name, value in values.items())
    kept = cursor.batches(f"SELECT {columns}, CAST(NULL AS BIGINT) AS version FROM {purged}", old.row_bytes)
    return new.holding(cursor, new.manifest.base + write_parts(new.folder, kept))


def _refuse_loss(cursor: Cursor, new: Mirror, old: Mirror, purged: str) -> None:
    accept = "Undo the change, or accept the loss with `mantrix run --force`."
    if old.manifest.rows and old.manifest.key != new.manifest.key:
        raise MantrixError(f"under its new key, rows kept by `keep_deleted` may be replaced by others. {accept}")
    remaining = {*(column.name for column in new.manifest.columns), *new.manifest.unread}
    for name in (column.name for column in old.manifest.columns if column.name not in remaining):
        if cursor.count(f"{purged} WHERE {old.stored_name(name)} IS NOT NULL"):
            raise MantrixError(
                f"column {name} is gone from the source, and rows kept by `keep_deleted` have values in it. {accept}"
            )
