"""An Airtable base as a source and a destination."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from mantrix_assets.connectors.airtable import AirtableSettings
from mantrix_assets.connectors.airtable.base import READ_SCOPE, AirtableClient, Base, described
from mantrix_assets.connectors.airtable.cells import MERGE_TYPES, WRITABLE
from mantrix_assets.connectors.airtable.reader import TableReader
from mantrix_assets.connectors.airtable.writer import TableWriter
from mantrix_assets.connectors.destination import Conversion, Field, Plan, Table, TableColumn, Writer
from mantrix_assets.connectors.http.columns import Record
from mantrix_assets.connectors.http.source import HttpSource
from mantrix_assets.connectors.source import Snapshot, Stream
from mantrix_assets.errors import MantrixError, MissingTableError, ProjectError, suggest
from mantrix_assets.project.connections import Connection


class AirtableConnector(HttpSource[AirtableClient]):
    TAKES_WHERE = True
    transactional = False

    def __init__(self, connection: Connection) -> None:
        assert isinstance(connection.settings, AirtableSettings)
        self._base = Base(connection.settings)
        super().__init__(self._base.client)

    @property
    def location(self) -> str:
        return f"{self.client.base_url}/{self._base.chosen or ''}"

    def test(self) -> str:
        if self._base.chosen is None:
            return f"Airtable. The token reaches these bases: {described(self._base.bases())}."
        tables = self._base.tables()
        # The schema still answers when the month's calls are spent, or when records may not be read.
        with self.client.naming(f"base {self._base.id}", READ_SCOPE):
            for table in tables[:1]:
                next(self._base.records(table["id"], [table["primaryFieldId"]], limit=1), None)
        return (
            f"Airtable base {self._base.id}, permission {self._permission() or 'unknown'}. Records can be "
            f"read; only a write shows whether they can be written. Tables: {described(tables)}."
        )

    def discover(self) -> Sequence[str]:
        return [f"airtable.{table['id']}" for table in self._base.tables()]

    def snapshot(self, scratch: Path) -> AbstractContextManager[Snapshot]:
        self._base.forget_schema()
        return super().snapshot(scratch)

    def open(self, stream: Stream) -> TableReader:
        for table in self._base.tables():
            if stream.name == f"airtable.{table['id']}":
                return TableReader(self._base, table, stream)
        raise ProjectError(
            "the base has no such table. A stream is `airtable.` and the id of one of these: "
            f"{described(self._base.tables())}."
        )

    def table(self, name: str) -> Table:
        table = self._table(name)
        columns = tuple(
            TableColumn(field["name"], field["type"], writable=field["type"] in WRITABLE, aliases=(field["id"],))
            for field in table["fields"]
        )
        shape = json.dumps([table["id"], {field["name"]: field["id"] for field in table["fields"]}])
        return Table(table["name"], columns, keys=None, shape=shape)

    def convert(self, field: Field, table: Table, column: TableColumn) -> Conversion:
        if not column.writable:
            raise MantrixError(f"a field of type {column.native} cannot be written. Map another field")
        [target] = [found for found in self._table(table.name)["fields"] if found["name"] == column.name]
        return WRITABLE[column.native].convert(field, target)

    def check(self, plan: Plan) -> Sequence[str]:
        if not 1 <= len(plan.key) <= 3:
            raise ProjectError(
                f"Airtable matches records on one to three fields, and `upsert_keys` names {len(plan.key)}."
            )
        for column in (assignment.column for assignment in plan.assignments):
            if column.name in plan.key and column.native not in MERGE_TYPES:
                raise ProjectError(
                    f"Airtable cannot match records on {column.name!r}, a field of type {column.native}. "
                    "In `upsert_keys`, use number, text, long text, select or date fields."
                )
        if (permission := self._permission()) in ("none", "read", "comment"):
            raise MantrixError(
                f"the token's user has {permission!r} permission on the base {self._base.id}. "
                "Make them an editor of it."
            )
        return []

    def transaction(self, plans: Sequence[Plan]) -> AbstractContextManager[Sequence[Writer]]:
        return nullcontext([TableWriter(self._base, self._table(plan.table.name), plan) for plan in plans])

    def _table(self, name: str) -> Record:
        tables = self._base.tables()
        known = {table["name"]: table for table in tables} | {table["id"]: table for table in tables}
        if name not in known:
            raise MissingTableError(
                f"the base {self._base.id} has no table {name!r}. Create it in Airtable, or correct the "
                f"name. {suggest(name, [table['name'] for table in tables])}"
            )
        return known[name]

    def _permission(self) -> str | None:
        levels = {base["id"]: base.get("permissionLevel") for base in self._base.bases()}
        return levels.get(self._base.id)
