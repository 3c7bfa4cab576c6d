"""Checks that rows are held as they were sent, where a trigger, rule, policy or view has a say.

The server sums a hash of each column on both sides, so no row travels back and a difference has a name.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.postgres import wire
from mantrix_assets.connectors.postgres.target import Target
from mantrix_assets.errors import MantrixError

_ROWS = ""
_CAUSE = "a trigger, rule, view or row security policy"


class Readback:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._expected: Counter[str] = Counter()

    @contextlib.contextmanager
    def appending(self) -> Iterator[None]:
        """Without a key, rows are found only in what the whole table gains."""
        target = self._target
        if target.plan.key or not target.relation.may_alter_writes:
            yield
            return
        self._expected = self._held(target.compared, f"{target.quoted} AS t")
        yield
        if differing := _differing(self._expected, self._held(target.compared, f"{target.quoted} AS t")):
            what = "hides or redirects the new rows" if _ROWS in differing else f"changes {', '.join(differing)}"
            raise MantrixError(
                f"{target.name}: {_CAUSE} {what}. Without a key, such rows would be appended again by later runs. "
                "Change it, take the columns that it sets out of the model, or give the table a key."
            )

    def check(self, batch: pa.RecordBatch | None) -> None:
        """Call it once the batch has been written."""
        target = self._target
        if not batch or not target.relation.may_alter_writes:
            return
        batch = batch.select([name for name in batch.schema.names if name in target.compared])
        values = {
            each.name: f"({wire.parsed(each, f's.p{index}')})::{each.declared}"
            for index, each in enumerate(target.attributes(batch))
        }
        sent = self._sums(values, f"{target.unnest(batch)} AS s", batch)
        if not target.plan.key:
            self._expected.update(sent)
            return
        keys = batch.select(target.plan.key)
        differing = _differing(sent, self._held(values, target.joined(keys), keys))
        if _ROWS in differing:
            raise MantrixError(
                f"{target.name}: rows that were just written are not found by their {', '.join(target.plan.key)}, "
                f"because {_CAUSE} changes the key or hides them. Change it, or choose other `upsert_keys`."
            )
        for column in differing:
            target.warn(
                f"Column {column} of {target.name} does not hold what the model gives, because {_CAUSE} changes it. "
                "Change that, or take the column out of the model."
            )

    def _held(self, columns: Iterable[str], rows: str, batch: pa.RecordBatch | None = None) -> Counter[str]:
        return self._sums({name: f"t.{quoting.name(name)}" for name in columns}, rows, batch)

    def _sums(self, values: dict[str, str], rows: str, batch: pa.RecordBatch | None) -> Counter[str]:
        sums = (f'sum(hashtextextended({value}::text COLLATE "C", 0))' for value in values.values())
        ((totals,),) = self._target.ask(f"SELECT ARRAY[count(*), {', '.join(sums)}] FROM {rows}", batch)
        return Counter({name: int(total or 0) for name, total in zip([_ROWS, *values], totals, strict=True)})


def _differing(expected: Counter[str], found: Counter[str]) -> list[str]:
    return [name for name in found if found[name] != expected[name]]
