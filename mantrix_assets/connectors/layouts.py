"""The parts of a layout that are worked out in the same way for every database."""

import re
from collections.abc import Collection, Sequence

from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.source import Column, Stream
from mantrix_assets.errors import MantrixError, suggest


def find_column(name: str, columns: Collection[str]) -> str | None:
    """The column with this name, in any letter case unless that leaves a choice."""
    if name in columns:
        return name
    similar = [column for column in columns if column.lower() == name.lower()]
    return similar[0] if len(similar) == 1 else None


def plan_columns(
    stream: Stream, available: Collection[str], own_key: Sequence[str], has_cursor: bool = True
) -> tuple[list[str], tuple[str, ...], str | None]:
    """The columns to read, the key and the cursor, as the source spells them."""

    def spelled(name: str, role: str) -> str:
        if (found := find_column(name, available)) is None:
            raise MantrixError(f"{stream.name} has no column {name!r} for its {role}. {suggest(name, available)}")
        return found

    key = tuple(spelled(name, "key") for name in stream.key or own_key)
    cursor = spelled(stream.cursor, "cursor") if stream.cursor and has_cursor else None
    return [name for name in available if name not in stream.exclude or name in (*key, cursor)], key, cursor


def moves_on_edit(column: str) -> bool:
    """As far as its name tells."""
    return bool(re.search("updat|modif|chang|edit", column, re.IGNORECASE))


def rank_cursors(columns: Sequence[Column], key: Sequence[str], built_in: Sequence[str] = ()) -> tuple[str, ...]:
    """Times of change first, then the system's own row version, other times, and a numeric key."""
    times = [column.name for column in columns if family(column.type) == "timestamp"]
    edits = [name for name in times if moves_on_edit(name)]
    serial = [each.name for each in columns if [each.name] == list(key) and family(each.type) == "integer"]
    return tuple(dict.fromkeys([*edits, *built_in, *times, *serial]))
