"""Inserts and updates. Rows travel by binary COPY or as array parameters, so nothing is ever created in the
database, not even a temporary table."""

import itertools
from collections.abc import Iterable, Sequence

import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.postgres import wire
from mantrix_assets.connectors.postgres.target import Target
from mantrix_assets.errors import MantrixError, TransientError, UniqueClashError


def insert(target: Target, batches: Iterable[pa.RecordBatch]) -> int:
    """One COPY takes batch after batch, so that the server is kept busy while the next is encoded."""
    plain = target.relation.is_table and not target.relation.has_policies
    encoded = ((batch, wire.copy_rows(target.attributes(batch), batch) if plain else None) for batch in batches)
    statement = f"COPY {target.quoted} ({quoting.names(target.written)}) FROM STDIN (FORMAT binary)"
    inserted = 0
    for can_copy, run in itertools.groupby(encoded, lambda pair: pair[1] is not None):
        if not can_copy:
            inserted += sum(write(target, batch, None)[0] for batch, _ in run)
            continue
        with target.explaining(), target.session.connection.cursor() as cursor:
            with cursor.copy(statement.encode()) as copy:
                for piece in itertools.chain([wire.COPY_HEADER], (rows for _, rows in run), [wire.COPY_TRAILER]):
                    copy.write(piece or b"")
            inserted += cursor.rowcount
    return inserted


def write(
    target: Target, inserts: pa.RecordBatch | None, updates: pa.RecordBatch | None, conditions: Sequence[str] = ()
) -> tuple[int, int]:
    """One statement for both. Only the rows that meet the conditions are updated."""
    params = target.parameters(updates) if updates else []
    statement = _update(target, updates, conditions) if updates else ""
    if updates:
        _check_identities(target, updates)
    if inserts:
        insertion = _insertion(target, inserts, len(params) + 1)
        params = params + target.parameters(inserts)
        statement = (
            (
                f"WITH updated AS ({statement} RETURNING 1), "
                f"inserted AS ({insertion} WHERE (SELECT count(*) FROM updated) >= 0 RETURNING 1) "
                "SELECT (SELECT count(*) FROM inserted), (SELECT count(*) FROM updated)"
            )
            if updates
            else insertion
        )
    if not statement:
        return 0, 0
    try:
        with target.explaining():
            result = target.session.run(statement, params)
    except MantrixError as error:
        if not isinstance(error, TransientError | UniqueClashError) and ", column " not in str(error):
            _name_the_column(target, filter(None, (updates, inserts)))
        raise
    if inserts and updates:
        return tuple(result.fetchall()[0])
    return (result.rowcount, 0) if inserts else (0, result.rowcount)


def _insertion(target: Target, batch: pa.RecordBatch, first: int) -> str:
    attributes = target.attributes(batch)
    values = ", ".join(wire.parsed(each, f"s.p{index}") for index, each in enumerate(attributes))
    rows = f"SELECT {values} FROM {wire.unnest(attributes, first)} AS s"
    return f"INSERT INTO {target.quoted} ({quoting.names(batch.schema.names)}) OVERRIDING SYSTEM VALUE {rows}"


def _update(target: Target, batch: pa.RecordBatch, conditions: Sequence[str]) -> str:
    assigned = {each.column.name: each for each in target.plan.assignments}
    # A key is written too where it is compared loosely, since its spelling can change.
    fixed = [name for name in target.plan.key if assigned[name].conversion.match == "$value"]
    settings = ", ".join(
        f"{quoting.name(each.name)} = {wire.parsed(each, f's.p{index}')}"
        for index, each in enumerate(target.attributes(batch))
        if each.name not in fixed and not each.is_always_identity
    )
    where = " AND ".join([target.same(batch, target.plan.key), *conditions])
    return f"UPDATE {target.quoted} AS t SET {settings} FROM {target.unnest(batch)} AS s WHERE {where}"


def _check_identities(target: Target, batch: pa.RecordBatch) -> None:
    for index, each in enumerate(target.attributes(batch)):
        if each.is_always_identity and each.name not in target.plan.key:
            moved = f"t.{quoting.name(each.name)} <> s.p{index}"
            if target.ask(f"SELECT FROM {target.joined(batch)} WHERE {moved} LIMIT 1", batch):
                raise MantrixError(
                    f"{target.name}, column {each.name}: an identity that is GENERATED ALWAYS cannot be "
                    "updated. Make it the upsert key, or take it out of the model."
                )


def _name_the_column(target: Target, batches: Iterable[pa.RecordBatch]) -> None:
    """The error of a cast does not say which column it was, so each is cast again by itself."""
    target.server.abandon(target.session)
    with target.server.transaction() as session:
        for batch in batches:
            for each, values in zip(target.attributes(batch), batch.columns, strict=True):
                place, value = f"{target.name}, column {each.name}", wire.parsed(each, "s.p0")
                query = f"SELECT bool_or(({value})::{each.declared} <> {value})"
                if each.element not in wire.LENGTH_LIMITED:
                    query = f"SELECT count(({value})::{each.declared}) < 0"
                with target.server.explaining(place):
                    given = wire.array_parameter(each, values)
                    if session.row(f"{query} FROM {wire.unnest([each])} AS s", given)[0]:
                        raise MantrixError(f"{place}: a value does not have the length of {each.declared}.")
