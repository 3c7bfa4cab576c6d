"""A table's fingerprint: its row count, and the sum of a hash of the transaction that wrote each row."""

import pyarrow as pa

from mantrix_assets.connectors.postgres import wire
from mantrix_assets.connectors.postgres.catalog import Relation
from mantrix_assets.connectors.postgres.reading import matching
from mantrix_assets.connectors.postgres.server import Session

_HASH = "hash_array_extended(ARRAY[{}], 0)"
_TOTALS = f"SELECT count(*), coalesce(sum({_HASH.format('t.xmin')}), 0)"


class Fingerprint:
    """The table is scanned once, and this transaction's own writes are then reckoned in. Whatever else changes
    it, be it a trigger, a cascade or another session, makes the next run's scan differ."""

    def __init__(self, session: Session, relation: Relation) -> None:
        self._session, self._relation = session, relation
        self._untouched: tuple[int, int] | None = None
        self.written = 0

    def take(self) -> str | None:
        if not self._relation.has_xmin:
            return None
        if self._untouched is None:
            self._untouched = self._totals("")
        rows, total = self._untouched
        if self.written:
            (own,) = self._session.row(f"SELECT {_HASH.format('(txid_current() % 4294967296)::text::xid')}")
            rows, total = rows + self.written, total + self.written * own
        return f"{rows} {total}"

    def replacing(self, keys: pa.RecordBatch) -> None:
        """Call it before the rows with these keys are updated or deleted."""
        if self._untouched:
            key = [self._relation.attributes[name] for name in keys.schema.names]
            parameters = map(wire.array_parameter, key, keys.columns)
            rows, total = self._totals(f"JOIN {wire.unnest(key)} AS s ON {matching(key)}", *parameters)
            self._untouched = self._untouched[0] - rows, self._untouched[1] - total

    def _totals(self, rest: str, *parameters: wire.ArrayParameter) -> tuple[int, int]:
        rows, total = self._session.row(f"{_TOTALS} FROM {self._relation.quoted} AS t {rest}", *parameters)
        return rows, int(total)
