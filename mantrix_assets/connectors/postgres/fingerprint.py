"""A table's fingerprint: its row count, and the sum of a hash of the transaction that wrote each row.

Where xmin cannot be read, as in a view or with grants on columns only, the delivered values are hashed instead.
"""

from collections.abc import Sequence

import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.postgres import wire
from mantrix_assets.connectors.postgres.catalog import Relation
from mantrix_assets.connectors.postgres.reading import matching
from mantrix_assets.connectors.postgres.server import Session

_HASH = "hash_array_extended(ARRAY[{}], 0)"


class Fingerprint:
    """The table is scanned once, and this transaction's own writes are then reckoned in. Whatever else changes
    it, be it a trigger, a cascade or another session, makes the next run's scan differ."""

    def __init__(self, session: Session, relation: Relation, columns: Sequence[str]) -> None:
        self._session, self._relation = session, relation
        self._values = f"hashtextextended(ROW({quoting.names(columns, 't')})::text, 0)"
        self._version = _HASH.format("t.xmin") if relation.has_xmin else self._values
        self._untouched: tuple[int, int] | None = None
        self._written = 0
        self.in_doubt = False
        """A foreign key's action has changed rows, and they bear this transaction's xmin like those it wrote."""

    def take(self) -> str | None:
        if self.in_doubt:
            return None
        if self._untouched is None:
            self._untouched = self._totals(self._version)
        rows, total = self._untouched
        if self._written:
            (own,) = self._session.row(f"SELECT {_HASH.format('(txid_current() % 4294967296)::text::xid')}")
            rows, total = rows + self._written, total + self._written * own
        return f"{rows} {total}"

    def wrote(self, rows: int) -> None:
        if self._relation.has_xmin:
            self._written += rows
        else:
            self._untouched = None

    def census(self) -> tuple[int, int]:
        """The row count, and a sum that changes even with a second write in this transaction."""
        return self._totals("hashtidextended(t.ctid, 0)" if self._relation.has_xmin else self._values)

    def replacing(self, keys: pa.RecordBatch) -> None:
        """Call it before the rows with these keys are updated or deleted."""
        if not self._relation.has_xmin:
            self._untouched = None
        elif self._untouched:
            key = [self._relation.attributes[name] for name in keys.schema.names]
            parameters = map(wire.array_parameter, key, keys.columns)
            rows, total = self._totals(self._version, f"JOIN {wire.unnest(key)} AS s ON {matching(key)}", *parameters)
            self._untouched = self._untouched[0] - rows, self._untouched[1] - total

    def _totals(self, hashed: str, rest: str = "", *parameters: wire.ArrayParameter) -> tuple[int, int]:
        query = f"SELECT count(*), coalesce(sum({hashed}), 0) FROM {self._relation.quoted} AS t {rest}"
        rows, total = self._session.row(query, *parameters)
        return rows, int(total)
