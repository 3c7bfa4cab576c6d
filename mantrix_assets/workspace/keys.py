"""Works out the key of a table that does not exist yet."""

import sqlglot
from sqlglot import exp

from mantrix_assets.connectors.layouts import find_column
from mantrix_assets.errors import suggest
from mantrix_assets.sql.model import BoundModel
from mantrix_assets.sync.query import Query


def choose_key(query: Query, bound: BoundModel) -> list[str]:
    """Names of the model's columns. Raises unless it is certain, since a table without a key is never updated."""
    model, names = query.model, [field.name for field in bound.fields]
    if (declared := model.declared.upsert_keys) is not None:
        for name in declared:
            if not find_column(name, names):
                message = f"upsert_keys: the model delivers no column {name!r}. {suggest(name, names)}"
                raise model.error(message, "upsert_keys")
        return [find_column(name, names) or name for name in declared]
    if len(bound.inputs) == 1 and (bound.traits.row_by_row or bound.traits.one_per_row):
        (source,) = bound.inputs.values()
        own = source.mirror.manifest.key
        passed = {field.origin.name: field for field in reversed(bound.fields) if field.origin}
        fields = [passed[name] for name in own if name in passed]
        if bound.keyed_as_source(fields) or model.copied or not own:
            return [field.name for field in fields] if len(fields) == len(own) else []
    if grouped := _grouped(query.revision.sql, query.revision.dialect, names):
        return grouped
    raise model.error(
        f"it is not clear which columns of {model.name} identify a row. "
        "Set `upsert_keys: [COLUMN]`, or `upsert_keys: []` for a table that is only appended to."
    )


def _grouped(sql: str, dialect: str, names: list[str]) -> list[str] | None:
    """The output columns that make up the whole of a plain GROUP BY."""
    try:
        select = sqlglot.parse_one(sql, dialect=dialect)
    except sqlglot.errors.SqlglotError:
        return None
    if not isinstance(select, exp.Select) or not (group := select.args.get("group")) or select.is_star:
        return None
    items = [item.unalias() for item in select.expressions]
    if len(items) != len(names) or group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        return None
    if any(item.find(exp.Explode, exp.Unnest) for item in items):
        return None
    if group.args.get("all"):
        plain = [(name, item) for name, item in zip(names, items, strict=True) if not item.find(exp.AggFunc)]
        # A function that sqlglot does not know may be an aggregate.
        if any(item.find(exp.Anonymous, exp.Window) for _, item in plain):
            return None
        return [name for name, item in plain if item.find(exp.Column)]
    key = []
    for term in group.expressions:
        if term.is_int:
            key.append(names[int(term.name) - 1])
        elif term in items:
            key.append(names[items.index(term)])
        elif isinstance(term, exp.Column) and (name := _selected(term, items, names)):
            key.append(name)
        else:
            return None
    return list(dict.fromkeys(key))


def _selected(column: exp.Column, items: list[exp.Expr], names: list[str]) -> str | None:
    """The output that a grouped column means, where only one of the two is qualified or it is an alias."""
    for item, name in zip(items, names, strict=True):
        if (
            isinstance(item, exp.Column)
            and item.name.lower() == column.name.lower()
            and not (item.table and column.table)
        ):
            return name
    name = "" if column.table else find_column(column.name, names) or ""
    # SQL prefers an input column to an alias, so `lower(city) as city ... group by city` may repeat a value.
    uses = items[names.index(name)].find_all(exp.Column) if name else ()
    return name if name and all(each.name.lower() != column.name.lower() for each in uses) else None
