"""Deletes rows, and makes sure that those went and no others that the delivery answers for."""

from collections.abc import Sequence

import pyarrow as pa

from mantrix_assets.connectors.destination import Rows
from mantrix_assets.connectors.postgres.catalog import distrust_empty_statistics
from mantrix_assets.connectors.postgres.target import Target
from mantrix_assets.errors import MantrixError


def remove(target: Target, keys: Rows, group: Sequence[Target]) -> int:
    with target.explaining():
        distrust_empty_statistics(target.session, target.relation)
        followers = {each: each.fingerprint.census() for each in group if target.name in each.relation.follows}
        asked = deleted = 0
        for batch in filter(len, keys.batches):
            asked += len(batch)
            deleted += _delete(target, batch)
        for follower, before in followers.items():
            after = follower.fingerprint.census()
            lost = before[0] - after[0]
            if follower is target:
                # A cascade may have reached some of the keys before their own batch did.
                deleted, lost = lost, lost - asked
            if lost > 0:
                raise MantrixError(
                    f"Deleting from {target.name} would cascade to {lost:,} rows of {follower.name} that its model "
                    "delivers or keeps. Have that model delete them too, or keep their parents. If they move to a "
                    "new parent in this run, make the foreign key NO ACTION and DEFERRABLE."
                )
            if after != before:
                follower.fingerprint.in_doubt = True
                if follower is not target:
                    follower.warn(
                        f"Deleting from {target.name} reset a foreign key in rows of {follower.name}, "
                        "so the next run compares that table in full."
                    )
    return deleted


def _delete(target: Target, keys: pa.RecordBatch) -> int:
    target.fingerprint.replacing(keys)
    rows = f"{target.unnest(keys)} AS s WHERE {target.same(keys, target.plan.key)}"
    deleted = target.session.run(f"DELETE FROM {target.quoted} AS t USING {rows}", target.parameters(keys)).rowcount
    doubtful = deleted < len(keys) or target.relation.may_alter_writes
    if doubtful and target.ask(f"SELECT FROM {target.joined(keys)} LIMIT 1", keys):
        raise MantrixError(
            f"{target.name} keeps rows that were to be deleted. A trigger, rule or row security policy skips them. "
            "Change it, or use `deletes: keep` or `deletes: {mark: COLUMN}`."
        )
    return deleted
