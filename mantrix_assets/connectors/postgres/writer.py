"""Writes to one table. Rows travel by binary COPY or as array parameters, so nothing is ever created in the
database, not even a temporary table."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.destination import Plan, Rows
from mantrix_assets.connectors.postgres import wire
from mantrix_assets.connectors.postgres.catalog import Attribute, Relation, distrust_empty_statistics
from mantrix_assets.connectors.postgres.fingerprint import Fingerprint
from mantrix_assets.connectors.postgres.reading import Reading, Selection, matching
from mantrix_assets.connectors.postgres.server import Server, Session
from mantrix_assets.errors import MantrixError, TransientError, UniqueClashError

# The sequences behind serial and identity columns, and whether this user may move them.
SEQUENCES = """
    SELECT attname::text, sequence,
           has_sequence_privilege(sequence, 'UPDATE') AND has_sequence_privilege(sequence, 'SELECT, USAGE')
    FROM pg_attribute, pg_get_serial_sequence(attrelid::regclass::text, attname::text) AS sequence
    WHERE attrelid = $1 AND attname::text = ANY($2) AND NOT attisdropped
      AND (atthasdef OR attidentity <> '') AND sequence IS NOT NULL
"""


class PostgresWriter:
    def __init__(self, server: Server, session: Session, reading: Reading, relation: Relation, plan: Plan) -> None:
        self._server, self._session, self._reading = server, session, reading
        self._relation, self._plan = relation, plan
        self._table = relation.quoted
        self._fingerprint = Fingerprint(session, relation)
        self._sent = 0

    def fingerprint(self) -> str | None:
        with self._explaining():
            return self._fingerprint.take()

    def is_empty(self) -> bool:
        with self._explaining():
            return not self._session.rows(f"SELECT FROM {self._table} LIMIT 1")

    def read(self, keys: pa.Table | None = None) -> Iterator[pa.RecordBatch]:
        selection = Selection(
            self._relation, [each.column.name for each in self._plan.assignments if not each.is_stamp]
        )
        if keys is not None:
            return self._reading.rows_with(selection, keys)
        return self._reading.rows(selection)

    def respell(self, column: str, values: pa.Array) -> pa.Array:
        attribute = self._relation.attributes[column]
        spelled = wire.selected(attribute, wire.parsed(attribute, "s.p0", as_declared=True))
        with self._server.explaining(f"{self._relation.name}, column {column}"):
            query = f"SELECT ARRAY(SELECT {spelled} FROM {wire.unnest([attribute])} AS s)"
            result = self._session.run(query, [wire.array_parameter(attribute, values)], binary=True)
            return pa.array(result.fetchall()[0][0], pa.string())

    def upsert(self, inserts: Rows, updates: Rows) -> tuple[int, int]:
        self._sent = 0
        if updates.count:
            with self._explaining():
                distrust_empty_statistics(self._session, self._relation)
        new, changed = self._counted(inserts), self._counted(updates)
        if self._relation.name in self._relation.parents:
            # Rows may refer to each other in any order, and a foreign key is checked after each statement.
            inserted, updated = self._write(_whole(new), _whole(changed))
        else:
            # Updates go first, since they may free a unique value that an insert takes.
            updated = sum(self._write(None, batch)[1] for batch in changed)
            inserted = self._insert(new)
        if inserted + updated != self._sent:
            raise MantrixError(
                f"{self._relation.name} took {inserted + updated:,} of {self._sent:,} rows. "
                "A trigger, rule or row security policy skips the others. Change it, or filter them out."
            )
        if inserted:
            self._advance_sequences()
        self._fingerprint.written += inserted + updated
        return inserted, updated

    def delete(self, keys: Rows) -> int:
        deleted = 0
        with self._explaining():
            distrust_empty_statistics(self._session, self._relation)
        for batch in keys.batches:
            key = self._attributes(batch)
            statement = f"DELETE FROM {self._table} AS t USING {wire.unnest(key)} AS s WHERE {matching(key)}"
            with self._explaining():
                self._fingerprint.replacing(batch)
                deleted += self._session.run(statement, self._parameters(batch)).rowcount
        return deleted

    def _explaining(self) -> contextlib.AbstractContextManager[None]:
        return self._server.explaining(self._relation.name)

    def _attributes(self, batch: pa.RecordBatch) -> list[Attribute]:
        return [self._relation.attributes[name] for name in batch.schema.names]

    def _parameters(self, batch: pa.RecordBatch) -> list[wire.ArrayParameter]:
        return [*map(wire.array_parameter, self._attributes(batch), batch.columns)]

    def _counted(self, rows: Rows) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, rows.batches):
            self._sent += len(batch)
            yield batch

    def _insert(self, batches: Iterator[pa.RecordBatch]) -> int:
        """One COPY takes batch after batch, so that the server is kept busy while the next is encoded."""
        plain = self._relation.kind in ("r", "p") and not self._relation.has_policies
        encoded = ((batch, wire.copy_rows(self._attributes(batch), batch) if plain else None) for batch in batches)
        columns = quoting.names(each.column.name for each in self._plan.assignments)
        inserted = 0
        for can_copy, run in itertools.groupby(encoded, lambda pair: pair[1] is not None):
            if not can_copy:
                inserted += sum(self._write(batch, None)[0] for batch, _ in run)
                continue
            with self._explaining(), self._session.connection.cursor() as cursor:
                with cursor.copy(f"COPY {self._table} ({columns}) FROM STDIN (FORMAT binary)".encode()) as copy:
                    for piece in itertools.chain([wire.COPY_HEADER], (rows for _, rows in run), [wire.COPY_TRAILER]):
                        copy.write(piece or b"")
                inserted += cursor.rowcount
        return inserted

    def _write(self, inserts: pa.RecordBatch | None, updates: pa.RecordBatch | None) -> tuple[int, int]:
        params = self._parameters(updates) if updates else []
        statement = self._update(self._attributes(updates)) if updates else ""
        if updates:
            self._check_identities(updates, params)
            with self._explaining():
                self._fingerprint.replacing(updates.select(self._plan.key))
        if inserts:
            insert = self._insertion(self._attributes(inserts), len(params) + 1)
            params = params + self._parameters(inserts)
            statement = (
                (
                    f"WITH updated AS ({statement} RETURNING 1), "
                    f"inserted AS ({insert} WHERE (SELECT count(*) FROM updated) >= 0 RETURNING 1) "
                    "SELECT (SELECT count(*) FROM inserted), (SELECT count(*) FROM updated)"
                )
                if updates
                else insert
            )
        if not statement:
            return 0, 0
        try:
            with self._explaining():
                result = self._session.run(statement, params)
        except MantrixError as error:
            if not isinstance(error, TransientError | UniqueClashError) and ", column " not in str(error):
                self._name_the_column(filter(None, (updates, inserts)))
            raise
        if inserts and updates:
            return tuple(result.fetchall()[0])
        return (result.rowcount, 0) if inserts else (0, result.rowcount)

    def _insertion(self, attributes: Sequence[Attribute], first: int) -> str:
        values = ", ".join(wire.parsed(each, f"s.p{index}") for index, each in enumerate(attributes))
        columns = quoting.names(each.name for each in attributes)
        rows = f"SELECT {values} FROM {wire.unnest(attributes, first)} AS s"
        return f"INSERT INTO {self._table} ({columns}) OVERRIDING SYSTEM VALUE {rows}"

    def _joined(self, attributes: Sequence[Attribute]) -> str:
        positions = [index for index, each in enumerate(attributes) if each.name in self._plan.key]
        return matching([attributes[index] for index in positions], positions)

    def _update(self, attributes: Sequence[Attribute]) -> str:
        assigned = {each.column.name: each for each in self._plan.assignments}
        # A key is written too where it is compared loosely, since its spelling can change.
        fixed = [name for name in self._plan.key if assigned[name].conversion.match == "$value"]
        settings = ", ".join(
            f"{quoting.name(each.name)} = {wire.parsed(each, f's.p{index}')}"
            for index, each in enumerate(attributes)
            if each.name not in fixed and not each.is_always_identity
        )
        rows = f"FROM {wire.unnest(attributes)} AS s WHERE {self._joined(attributes)}"
        return f"UPDATE {self._table} AS t SET {settings} {rows}"

    def _check_identities(self, batch: pa.RecordBatch, params: Sequence[wire.ArrayParameter]) -> None:
        attributes = self._attributes(batch)
        for index, each in enumerate(attributes):
            if each.is_always_identity and each.name not in self._plan.key:
                joined = f"{self._table} AS t JOIN {wire.unnest(attributes)} AS s ON {self._joined(attributes)}"
                with self._explaining():
                    moved = self._session.rows(
                        f"SELECT FROM {joined} WHERE t.{quoting.name(each.name)} <> s.p{index} LIMIT 1",
                        *params,
                    )
                if moved:
                    raise MantrixError(
                        f"{self._relation.name}, column {each.name}: an identity that is GENERATED ALWAYS cannot be "
                        "updated. Make it the upsert key, or take it out of the model."
                    )

    def _name_the_column(self, batches: Iterable[pa.RecordBatch]) -> None:
        """The error of a cast does not say which column it was, so each is cast again by itself."""
        self._session.connection.close()
        with self._server.transaction() as session:
            for batch in batches:
                for each, values in zip(self._attributes(batch), batch.columns, strict=True):
                    place, value = f"{self._relation.name}, column {each.name}", wire.parsed(each, "s.p0")
                    query = f"SELECT bool_or(({value})::{each.declared} <> {value})"
                    if each.element not in wire.LENGTH_LIMITED:
                        query = f"SELECT count(({value})::{each.declared}) < 0"
                    with self._server.explaining(place):
                        given = wire.array_parameter(each, values)
                        if session.row(f"{query} FROM {wire.unnest([each])} AS s", given)[0]:
                            raise MantrixError(f"{place}: a value does not have the length of {each.declared}.")

    def _advance_sequences(self) -> None:
        """Or the application's next insert would take an id that was just delivered."""
        written = [each.column.name for each in self._plan.assignments]
        if not any(self._relation.attributes[name].has_default for name in written):
            return
        with self._explaining():
            for column, sequence, allowed in self._session.rows(SEQUENCES, self._relation.oid, written):
                if allowed:
                    self._session.rows(
                        f"SELECT setval($1::text::regclass, top) "
                        f"FROM (SELECT max({quoting.name(column)})::bigint AS top FROM {self._table}) AS t, "
                        "pg_sequence WHERE seqrelid = $1::text::regclass AND seqincrement > 0 AND top <= seqmax "
                        "AND top >= coalesce(pg_sequence_last_value(seqrelid), seqstart)",
                        sequence,
                    )


def _whole(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch | None:
    kept = list(batches)
    return pa.concat_batches(kept) if kept else None
