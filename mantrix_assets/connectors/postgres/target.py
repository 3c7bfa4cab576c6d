"""One table in a delivery's transaction, and what every statement about a batch of its rows needs."""

import contextlib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from mantrix_assets.connectors.destination import Plan
from mantrix_assets.connectors.postgres import wire
from mantrix_assets.connectors.postgres.catalog import Attribute, Relation
from mantrix_assets.connectors.postgres.fingerprint import Fingerprint
from mantrix_assets.connectors.postgres.reading import matching
from mantrix_assets.connectors.postgres.server import Server, Session


class Target:
    def __init__(self, server: Server, session: Session, relation: Relation, plan: Plan) -> None:
        self.server, self.session, self.relation, self.plan = server, session, relation, plan
        self.name, self.quoted = relation.name, relation.quoted
        self.written = [each.column.name for each in plan.assignments]
        self.compared = [each.column.name for each in plan.assignments if not each.is_stamp]
        self.fingerprint = Fingerprint(session, relation, self.compared)
        self.warnings: list[str] = []

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def explaining(self) -> contextlib.AbstractContextManager[None]:
        return self.server.explaining(self.name)

    def attributes(self, batch: pa.RecordBatch) -> list[Attribute]:
        return [self.relation.attributes[name] for name in batch.schema.names]

    def parameters(self, batch: pa.RecordBatch) -> list[wire.ArrayParameter]:
        return [*map(wire.array_parameter, self.attributes(batch), batch.columns)]

    def unnest(self, batch: pa.RecordBatch) -> str:
        return wire.unnest(self.attributes(batch))

    def same(self, batch: pa.RecordBatch, columns: Sequence[str], table: str = "t", sent: str = "s") -> str:
        """SQL that is true where a row of the table and one of the batch agree on these columns."""
        attributes = [self.relation.attributes[name] for name in columns]
        return matching(attributes, [*map(batch.schema.names.index, columns)], table, sent)

    def joined(self, batch: pa.RecordBatch) -> str:
        """The table `t` joined to the batch `s` on the key."""
        return f"{self.quoted} AS t JOIN {self.unnest(batch)} AS s ON {self.same(batch, self.plan.key)}"

    def ask(self, query: str, batch: pa.RecordBatch | None = None) -> list[Any]:
        with self.explaining():
            return self.session.rows(query, *(self.parameters(batch) if batch else ()))
