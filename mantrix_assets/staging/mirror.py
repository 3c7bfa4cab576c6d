"""A stream's mirror as SQL, and the changes that bring it up to date.

Columns are stored as c0, c1, ..., because DuckDB would merge names that differ only in case. `version` is
the source's hash of the row. Change parts add `sequence` and `gone`.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mantrix_assets.connectors.source import BATCH_BYTES
from mantrix_assets.staging.difference import differing
from mantrix_assets.staging.parts import rows_in, scan, widest, write_parts
from mantrix_assets.staging.session import Cursor
from mantrix_assets.staging.sieve import Sieve, Sifted
from mantrix_assets.staging.state import Manifest, Part

_MOST_CHANGE_PARTS = 8
_CHANGED_SHARE = 1 / 4


@dataclass(frozen=True)
class Mirror:
    folder: Path
    manifest: Manifest

    @property
    def types(self) -> dict[str, str]:
        stored = {f"c{index}": column.stored_type for index, column in enumerate(self.manifest.columns)}
        return stored | {"version": "BIGINT"}

    def stored_name(self, column: str) -> str:
        return f"c{[each.name for each in self.manifest.columns].index(column)}"

    @property
    def keys(self) -> str:
        return ", ".join(map(self.stored_name, self.manifest.key))

    @property
    def row_bytes(self) -> int:
        return widest(self.manifest.parts)

    def noting(self, **facts: Any) -> "Mirror":
        """The mirror with other values in its manifest."""
        return Mirror(self.folder, replace(self.manifest, **facts))

    def scan(self, parts: Sequence[Part]) -> str:
        return scan(self.folder, parts, self.types)

    @property
    def rows(self) -> str:
        base = self.scan(self.manifest.base)
        if not self._is_overlaid:
            return base
        untouched = f"SELECT * FROM {base} ANTI JOIN {self._change_log} USING ({self.keys})"
        return f"({untouched} UNION ALL {self.changed_since(-1)})"

    def changed_since(self, sequence: int, gone: bool = False) -> str:
        """The rows that were added or changed after a sequence number and, with `gone`, those removed."""
        latest = f"SELECT * EXCLUDE (sequence, gone) FROM {self._latest(sequence)}"
        return f"({latest})" if gone else f"({latest} WHERE NOT gone)"

    def holding(self, cursor: Cursor, parts: Sequence[Part], versioned: bool = True) -> "Mirror":
        """The mirror with these parts as all its rows."""
        mirror = self.noting(base=tuple(parts), changes=(), rows=rows_in(parts), checksum=(0, 0))
        mirror = mirror.noting(epoch=uuid.uuid4().hex, sequence=0, base_sequence=0, removal_sequence=0)
        return mirror._counted(cursor) if versioned else mirror

    def differing(self, incoming: str, row_bytes: int, by_version: bool = False) -> str:
        """The incoming rows that the mirror lacks or holds otherwise."""
        key = dict.fromkeys(self.keys.split(", "), "$value")
        compared = {"version": "BIGINT"} if by_version else self.types
        rows = differing(incoming, self.rows, key, compared, max(row_bytes, self.row_bytes))
        return f"(SELECT {', '.join(self.types)} FROM {rows})"

    def sieve(self, scratch: Path) -> Sieve:
        """To pass a full read through, for `changed_to`."""
        return Sieve(self.folder, self.manifest.base, self.keys.split(", "), list(self.types), scratch)

    def changed_to(self, cursor: Cursor, new: "Mirror", sifted: Sifted) -> tuple["Mirror", int, int]:
        """As `changed`, given a full read with the same columns and what the sieve left of it."""
        changed, unsure, held = sifted.changed, sifted.new, self.noting(base=sifted.old)
        if not self._is_overlaid:
            held = held.noting(changes=())
        else:
            # The sieve knows only the base. A row that has gone back to what that holds is a change too.
            changed, unsure = (), unsure + changed
            keys = f"(SELECT {self.keys} FROM {self._change_log} ANTI JOIN {self.scan(unsure)} USING ({self.keys}))"
            unsure += self._write(cursor, f"FROM {new.rows} SEMI JOIN {keys} USING ({self.keys})", new.row_bytes)
        gone = f"(FROM {held.rows} ANTI JOIN {self.scan(unsure)} USING ({self.keys}))" if held.manifest.parts else None
        if unsure and held.manifest.parts:
            rows: str | None = (
                f"(FROM {self.scan(changed)} UNION ALL {held.differing(self.scan(unsure), new.row_bytes)})"
            )
        else:
            rows = self.scan(changed + unsure) if changed or unsure else None
        return self.changed(cursor, rows, gone, new.row_bytes, None if self.manifest.keeps_deleted else new.manifest)

    def changed(
        self, cursor: Cursor, rows: str | None, gone: str | None, row_bytes: int, outcome: Manifest | None = None
    ) -> tuple["Mirror", int, int]:
        """Adds `rows` and removes `gone`, which are rows of the mirror. Also gives the number of each.

        `outcome` has the rows that result as its base, which spares counting and compacting them.
        """
        manifest = self.manifest
        stamp = f"CAST({manifest.sequence + 1} AS BIGINT) AS sequence"
        if manifest.keeps_deleted:
            # Without a version, a row that the source has purged is no concern of the audit's.
            kept = "* REPLACE (CAST(NULL AS BIGINT) AS version)"
            ending = f"SELECT {kept}, {stamp}, false AS gone FROM {gone} WHERE version IS NOT NULL"
        else:
            keys = self.keys.split(", ")
            blank = ", ".join(c if c in keys else f"CAST(NULL AS {type}) AS {c}" for c, type in self.types.items())
            ending = f"SELECT {blank}, {stamp}, true AS gone FROM {gone}"
        added = self._write(cursor, f"SELECT *, {stamp}, false AS gone FROM {rows}", row_bytes) if rows else ()
        removed = self._write(cursor, ending) if gone else ()
        if not added and not removed:
            return self, 0, 0
        # Compacting first leaves this change readable by the models that are up to date.
        mirror = self._compacted(cursor) if outcome is None else self._rebased(cursor, outcome)
        mirror = mirror.noting(changes=mirror.manifest.changes + added + removed, sequence=manifest.sequence + 1)
        mirror = mirror.noting(removal_sequence=manifest.sequence + 1) if removed else mirror
        mirror = mirror.noting(rows=outcome.rows, checksum=outcome.checksum) if outcome else mirror._counted(cursor)
        return mirror, rows_in(added), 0 if manifest.keeps_deleted else rows_in(removed)

    def tidied(self, cursor: Cursor) -> "Mirror":
        """For a run that changed nothing, or the last large change would take up room until the next."""
        return self._compacted(cursor) if self._has_outgrown(_CHANGED_SHARE) else self

    def _has_outgrown(self, share: float) -> bool:
        """The rows that keep changing may be the large ones."""
        manifest = self.manifest
        base, changes = (sum(part.bytes for part in parts) for parts in (manifest.base, manifest.changes))
        return rows_in(manifest.changes) > share * manifest.rows or changes > 2 * share * base

    @property
    def _is_overlaid(self) -> bool:
        return bool(self.manifest.changes) and not self.manifest.base_is_current

    @property
    def _change_log(self) -> str:
        return scan(self.folder, self.manifest.changes, self.types | {"sequence": "BIGINT", "gone": "BOOLEAN"})

    def _latest(self, sequence: int) -> str:
        recent = f"(SELECT * FROM {self._change_log} WHERE sequence > {sequence})"
        if self.manifest.sequence - max(sequence, self.manifest.base_sequence) <= 1:
            return recent
        newest = f"(SELECT {self.keys}, max(sequence) AS sequence FROM {recent} GROUP BY ALL)"
        return f"(SELECT * FROM {recent} SEMI JOIN {newest} USING ({self.keys}, sequence))"

    def _rebased(self, cursor: Cursor, outcome: Manifest) -> "Mirror":
        """Takes the new base where that costs little to store, or where much has changed since the old one."""
        manifest = self.manifest
        if self._has_outgrown(_CHANGED_SHARE if len(outcome.base) == 1 else _CHANGED_SHARE / 4):
            return self.noting(base=outcome.base, changes=(), base_sequence=manifest.sequence, base_is_current=True)
        mirror = self._compacted(cursor)
        return mirror.noting(base=outcome.base, base_is_current=True) if len(outcome.base) == 1 else mirror

    def _compacted(self, cursor: Cursor) -> "Mirror":
        """Ready for another change."""
        manifest = self.manifest
        if self._has_outgrown(_CHANGED_SHARE):
            base = self._write(cursor, f"FROM {self.rows}")
            return self.noting(base=base, changes=(), base_sequence=manifest.sequence, base_is_current=False)
        small = tuple(part for part in manifest.changes if part.bytes < BATCH_BYTES / 2)
        changes = manifest.changes
        if len(small) >= _MOST_CHANGE_PARTS:
            merged = self._write(cursor, f"FROM {self.noting(changes=small)._latest(-1)}")
            changes = tuple(each for each in changes if each not in small) + merged
        return self.noting(changes=changes, base_is_current=False)

    def _counted(self, cursor: Cursor) -> "Mirror":
        rows, *checksum = cursor.row(f"SELECT count(*), count(version), coalesce(sum(version), 0) FROM {self.rows}")
        return self.noting(rows=rows, checksum=(checksum[0], checksum[1]))

    def _write(self, cursor: Cursor, query: str, row_bytes: int = 0) -> tuple[Part, ...]:
        return write_parts(self.folder, cursor.batches(query, max(row_bytes, self.row_bytes)))
