"""Column names for fields that people name, and rename, in a service where each field also has an id."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from mantrix_assets.connectors.source import Notice, Stream
from mantrix_assets.errors import ProjectError, suggest


@dataclass(frozen=True)
class Named:
    columns: dict[str, str]
    """The column of each field that is not excluded, by the field's id."""
    notices: list[Notice]


def native(type: str, id: str) -> str:
    """A column's native type. The id in it is how the next read recognises the field."""
    return f"{type} {id}"


def name_columns(
    fields: Mapping[str, str], stream: Stream, pinned: Mapping[str, str], reserved: Collection[str]
) -> Named:
    """Names `fields`, given by id: as the project pins them, or as the mirror has them, or as they are."""
    for column, id in pinned.items():
        if id not in fields:
            raise ProjectError(
                f"options.columns gives {column!r} the id {id!r}, which no field has. {suggest(id, fields)}"
            )
        if column.lower() in reserved or list(pinned.values()).count(id) > 1:
            raise ProjectError(f"options.columns cannot use {column!r}: the name or the field is taken.")
    kept = {column.native.partition(" ")[2]: column.name for column in stream.known}
    chosen = {id: column for column, id in pinned.items()}
    names: dict[str, str] = {}
    taken = set(reserved)
    for id in sorted(fields, key=lambda id: (id not in chosen, id not in kept, id)):
        name = chosen.get(id) or kept.get(id) or fields[id]
        # SQL ignores the case of names.
        names[id] = name if name and name.lower() not in taken else f"{name}_{id}"
        taken.add(names[id].lower())

    spellings = {id: {names[id].lower(), fields[id].lower()} for id in fields}
    for name in sorted(stream.exclude):
        if name.lower() not in set(reserved).union(*spellings.values()):
            # If it was renamed, carrying on would read what was meant to stay out.
            raise ProjectError(
                f"`exclude` names {name!r}, which is not a field. If the field was deleted, remove the name. If it "
                f"was renamed, use the new name, or tie the old one to its id in options.columns."
            )
    excluded = {name.lower() for name in stream.exclude}
    columns = {id: names[id] for id in fields if spellings[id].isdisjoint(excluded)}
    notices = [
        Notice(
            f"the field {fields[id]!r} is read as the column {name!r}. To keep that name if staging is "
            f"deleted, give the stream `options: {{columns: {{{name!r}: {id!r}}}}}`."
        )
        for id, name in columns.items()
        if id not in chosen and name != fields[id]
    ]
    return Named(columns, notices)
