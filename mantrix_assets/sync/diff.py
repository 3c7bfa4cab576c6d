"""Compares rows in the form that a table takes them. The columns are c0, c1, ..., as the plan assigns them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mantrix_assets import quoting
from mantrix_assets.connectors.destination import Assignment, Plan
from mantrix_assets.staging.difference import differing
from mantrix_assets.staging.parts import PartWriter, read_parts, scan, write_parts
from mantrix_assets.staging.session import Cursor
from mantrix_assets.staging.sieve import Sieve, Sifted
from mantrix_assets.staging.state import Part

Parts = tuple[Part, ...]


class Diff:
    def __init__(self, cursor: Cursor, plan: Plan, scratch: Path, row_bytes: int) -> None:
        self._cursor, self._plan, self._scratch, self._row_bytes = cursor, plan, scratch, row_bytes
        self.all = {f"c{index}": each for index, each in enumerate(plan.assignments)}
        self.compared = [name for name, each in self.all.items() if not each.is_stamp]
        positions = {each.column.name: name for name, each in self.all.items()}
        self.key = [positions[column] for column in plan.key]

    def converted(self, output: str) -> str:
        """The model's output, with an error in the place of any value that the table cannot take."""
        columns = (f"{self._guarded(each, name in self.key)} AS {name}" for name, each in self.all.items())
        return f"(SELECT {', '.join(columns)} FROM {output})"

    def converted_keys(self, output: str) -> str:
        return f"(SELECT {', '.join(f'{self.all[name].conversion.sql} AS {name}' for name in self.key)} FROM {output})"

    def batches(self, relation: str) -> Iterator[pa.RecordBatch]:
        return self._cursor.batches(f"FROM {relation}", self._row_bytes)

    def save(self, relation: str) -> Parts:
        return write_parts(self._scratch, self.batches(relation))

    def save_table(self, batches: Iterable[pa.RecordBatch]) -> Parts:
        """Takes what `Writer.read` returns."""
        columns = self.table_names(self.compared)
        return write_parts(self._scratch, (each.select(columns).rename_columns(self.compared) for each in batches))

    def scan(self, parts: Sequence[Part], columns: Iterable[str] | None = None, folder: Path | None = None) -> str:
        forms = {name: self.all[name].conversion.form for name in columns or self.all}
        return scan(folder or self._scratch, parts, forms)

    def table_names(self, columns: Iterable[str]) -> list[str]:
        return [self.all[name].column.name for name in columns]

    def matched(self, table: str) -> list[str]:
        return [self.all[name].conversion.match.replace("$value", f"{table}.{name}") for name in self.key]

    def sifted(self, new: Parts | Iterator[pa.RecordBatch], old: Parts, folder: Path | None = None) -> Sifted:
        if isinstance(new, tuple) and not (self.key and old):
            return Sifted(new, old)
        batches = read_parts(self._scratch, new) if isinstance(new, tuple) else new
        return Sieve(folder or self._scratch, old, self.key, self.compared, self._scratch).finish(batches)

    def changes(self, sifted: Sifted) -> tuple[Parts, Parts]:
        """The new rows whose key is not among the old, and those that differ from the old row."""
        if not sifted.new or not sifted.old:
            return sifted.new, sifted.changed
        wanted, held = self.scan(sifted.new), self.scan(sifted.old, self.compared)
        if not self.key:
            return self.save(self._surplus(wanted, held)), ()
        added, changed = PartWriter(self._scratch), PartWriter(self._scratch)
        for batch in self.batches(self.differing(wanted, held, self.compared)):
            is_new, rows = batch.column("is_new"), batch.drop_columns("is_new")
            added.add(rows.filter(is_new))
            changed.add(rows.filter(pc.invert(is_new)))
        return added.finish(), sifted.changed + changed.finish()

    def differing(self, new: str, old: str, columns: Sequence[str]) -> str:
        key = {name: self.all[name].conversion.match for name in self.key}
        forms = {name: self.all[name].conversion.form for name in columns}
        rows = differing(new, old, key, forms, self._row_bytes)
        return f"(SELECT {', '.join(self.all)}, is_new FROM {rows})"

    def _surplus(self, new: str, old: str) -> str:
        """EXCEPT ALL, with values compared as the table compares them."""
        values = ", ".join(self.all[name].conversion.match.replace("$value", name) for name in self.compared)
        held = f"(SELECT row({values}) AS value, count(*) AS copies FROM {old} GROUP BY ALL)"
        paired = f"(SELECT *, row({values}) AS value FROM {new}) LEFT JOIN {held} USING (value)"
        beyond = "row_number() OVER (PARTITION BY value) > coalesce(copies, 0)"
        return f"(SELECT {', '.join(self.all)} FROM {paired} QUALIFY {beyond})"

    def without(self, rows: str, others: str) -> str:
        """The rows whose key the others lack."""
        return f"(SELECT new.* FROM {rows} AS new ANTI JOIN {others} AS old ON {self._joined})"

    def among(self, rows: str, others: str) -> str:
        return f"(SELECT new.* FROM {rows} AS new SEMI JOIN {others} AS old ON {self._joined})"

    def keys(self, rows: str) -> str:
        complete = " AND ".join(f"{name} IS NOT NULL" for name in self.key)
        return f"(SELECT {', '.join(self.key)} FROM {rows} WHERE {complete})"

    def repeated_key(self, rows: str) -> str | None:
        """A relation with one key that several rows share, if there is one."""
        groups = (
            f"SELECT {', '.join(f'any_value({name}) AS {name}' for name in self.key)} FROM {self.keys(rows)} AS new"
        )
        found = self._cursor.table(f"{groups} GROUP BY {', '.join(self.matched('new'))} HAVING count(*) > 1 LIMIT 1")
        return self._cursor.register(found) if found.num_rows else None

    @property
    def shown_key(self) -> str:
        """SQL over the output that names a row by its key."""
        fields = [self.all[name].field for name in self.key]
        shown = (f"{quoting.text(f'{field.name} = ')}, left(CAST({field.sql} AS VARCHAR), 80)" for field in fields)
        return f"concat_ws(', ', {', '.join(f'concat({each})' for each in shown)})"

    @property
    def _joined(self) -> str:
        return " AND ".join(f"{a} = {b}" for a, b in zip(self.matched("new"), self.matched("old"), strict=True))

    def _guarded(self, assignment: Assignment, is_key: bool) -> str:
        field, column, conversion = assignment.field, assignment.column, assignment.conversion

        def stop(fault: str) -> str:
            row = f"', in the row with ', {self.shown_key}, " if self.key else ""
            place = quoting.text(f"{self._plan.table.name}, column {column.name}")
            return f"error(concat({place}, {row}{quoting.text(': the value ' + fault.rstrip('.') + '.')}))"

        if_null = []
        if not conversion.nulls and conversion.sql not in (field.sql, field.stored):
            fault = f"does not fit {column.native or conversion.form}. Change it in the model, or widen the column"
            if_null.append(f"WHEN {field.stored or field.sql} IS NOT NULL THEN {stop(fault)}")
        if not column.nullable and not is_key:
            if_null.append(f"WHEN true THEN {stop('is NULL, which the column refuses. Use coalesce() in the model')}")
        value = f"coalesce({conversion.sql}, CASE {' '.join(if_null)} END)" if if_null else conversion.sql
        guards = " ".join(f"WHEN {condition} THEN {stop(fault)}" for condition, fault in conversion.guards)
        return f"CAST({f'CASE {guards} ELSE {value} END' if guards else value} AS {conversion.form})"
