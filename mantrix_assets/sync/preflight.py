"""Fits a model's output to its table, before anything is written."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from mantrix_assets.connectors.destination import Assignment, Field, Plan, SqlDestination, Table, TableColumn
from mantrix_assets.connectors.layouts import find_column
from mantrix_assets.errors import MantrixError, MissingTableError, suggest
from mantrix_assets.project.declared import Deletes
from mantrix_assets.project.pipeline import Model
from mantrix_assets.sql.model import BoundModel
from mantrix_assets.sync.ownership import check_ownership
from mantrix_assets.sync.workbench import Workbench

# The type of a mark, its value on a row that is in the output, and its value on a row that has left.
_MARKS = (("TIMESTAMP WITH TIME ZONE", "CAST(NULL AS TIMESTAMPTZ)", "now()"), ("BOOLEAN", "false", "true"))


@dataclass
class Fit:
    plan: Plan
    marking: Assignment | None = None
    """Marks a row as deleted. The plan's last assignment is then the one that clears the mark."""
    warnings: list[str] = field(default_factory=list)


def preflight(bench: Workbench, model: Model, bound: BoundModel, published: Collection[str] | None) -> Fit:
    """`published` are the columns that the revision had; None means that all of today's count as such."""
    assert model.declared.table
    destination, warnings = bench.destination(model), list[str]()
    add_it = f"Add it with `mantrix ddl {model.path} --apply`" if isinstance(destination, SqlDestination) else "Add it"
    try:
        table = destination.table(model.declared.table)
    except MissingTableError as error:
        raise model.error(f"{str(error).rstrip('.?')}. {add_it}, or correct its name.", "table") from None
    check_ownership(bench, model, table)
    fields = {each.name: each for each in bound.fields}
    mapping = {_field(model, name, fields, "fields"): column for name, column in model.declared.fields.items()}
    assignments, problems = list[Assignment](), list[str]()
    for each in bound.fields:
        if mapping and each.name not in mapping:
            continue
        column = _column(table, mapping.get(each.name, each.name))
        if column and column.writable:
            try:
                is_empty = each.origin is not None and each.origin.is_empty
                conversion = destination.convert(replace(each, type='"NULL"') if is_empty else each, table, column)
                assignments.append(Assignment(each, column, conversion, each.name in bound.stamps))
            except MantrixError as error:
                problems.append(f"Column {column.name}: {str(error).rstrip('.')}.")
            continue
        incidental = each.name in bound.from_star and not mapping
        if incidental and column:
            warnings.append(f"Column {each.name} is left out: {table.name} computes it itself.")
        elif incidental and published is not None and each.name not in published:
            warnings.append(f"Column {each.name} is left out: {table.name} has no such column. {add_it}.")
        elif column:
            problems.append(f"Column {column.name} cannot be written. Take it out of the model.")
        else:
            name = mapping.get(each.name, each.name)
            hint = suggest(name, (known.name for known in table.columns or ()))
            problems.append(f"It has no column {name!r}. {add_it}, or change the model. {hint}")
    if problems:
        raise MantrixError(f"The model does not fit {table.name}. {' '.join(problems)}")
    key = _key(model, bound, table, assignments)
    deletes = model.declared.deletes
    if model.copied and not key:
        # One setting serves all of a pipeline's copies, and a log table among them should not stop the rest.
        deletes = None
    _check_deletes(model, deletes, bound, table, key, warnings)
    marking = None
    if deletes and deletes.mark:
        clearing, marking = _mark(bench, model, table, deletes.mark)
        assignments.append(clearing)
    _check_coverage(table, assignments)
    plan = Plan(table, tuple(assignments), key, deletes.mode if deletes else "keep")
    return Fit(plan, marking, [*warnings, *destination.check(plan)])


def _field(model: Model, name: str, fields: Collection[str], setting: str) -> str:
    if (found := find_column(name, fields)) is None:
        raise model.error(f"{setting}: the model delivers no column {name!r}. {suggest(name, fields)}", setting)
    return found


def _column(table: Table, name: str) -> TableColumn | None:
    if table.columns is None:
        return TableColumn(name)
    columns = {alias: column for column in table.columns for alias in (*column.aliases, column.name)}
    return columns.get(find_column(name, columns) or "")


def _key(model: Model, bound: BoundModel, table: Table, assignments: Sequence[Assignment]) -> tuple[str, ...]:
    columns = {each.field.name: each.column.name for each in assignments}
    covered = [key for key in table.keys or () if set(key) <= set(columns.values())]
    choices = " or ".join(f"({', '.join(key)})" for key in table.keys or ()) or "none; add a primary key"
    if model.declared.upsert_keys is not None:
        key = tuple(columns[_field(model, name, columns, "upsert_keys")] for name in model.declared.upsert_keys)
    elif model.copied and (own := _source_key(bound, columns)) and (table.keys is None or own in covered):
        key = own
    elif table.primary_key and set(table.primary_key) <= set(columns.values()):
        key = table.primary_key
    elif len(covered) == 1:
        key = covered[0]
    elif table.keys == ():
        key = ()
    else:
        known = f" Its keys are {choices}." if table.keys else ""
        raise model.error(
            f"the model's columns do not settle which rows of {table.name} to update.{known} "
            f"Set `upsert_keys`{', or `upsert_keys: []` to append only' if table.keys else ''}."
        )
    if key and table.keys is not None and sorted(key) not in map(sorted, table.keys):
        raise model.error(
            f"upsert_keys: ({', '.join(key)}) is not a primary or unique key of {table.name}. Its keys are "
            f"{choices}. A partial or expression index does not count, and the key of a partitioned table "
            "includes its partition columns.",
            "upsert_keys",
        )
    if stamps := [name for name in bound.stamps if columns.get(name) in key]:
        raise model.error(f"{stamps[0]} is a load stamp, so it cannot be a key. Choose other `upsert_keys`.")
    return key


def _source_key(bound: BoundModel, columns: dict[str, str]) -> tuple[str, ...]:
    fields = {each.origin.name: each for each in bound.fields if each.origin and each.name in columns}
    key = [name for source in bound.inputs.values() for name in source.mirror.manifest.key]
    return tuple(columns[fields[name].name] for name in key) if set(key) <= set(fields) else ()


def _check_deletes(
    model: Model, deletes: Deletes | None, bound: BoundModel, table: Table, key: Sequence[str], warnings: list[str]
) -> None:
    if key and deletes is None and not bound.traits.one_per_row:
        raise model.error(
            f"rows can leave the output of {model.name}, so say what happens to them: "
            "add `deletes: delete`, `deletes: keep` or `deletes: {mark: COLUMN}`."
        )
    if not key and deletes and deletes.mode != "keep":
        raise model.error(f"deletes: needs a key. Give {table.name} a primary key, or use `keep`.", "deletes")
    if not key:
        warnings.append(f"{table.name} is written without a key, so rows are only appended and never updated.")
        if not bound.traits.stable:
            warnings.append("The model's values may differ on each run, and each run would then append them again.")


def _mark(bench: Workbench, model: Model, table: Table, name: str) -> tuple[Assignment, Assignment]:
    if (column := _column(table, name)) and column.writable:
        for type, *values in _MARKS:
            with contextlib.suppress(MantrixError):
                fields = [Field(name, type, value) for value in values]
                convert = bench.destination(model).convert
                clearing, marking = (Assignment(each, column, convert(each, table, column)) for each in fields)
                if column.nullable or type == "BOOLEAN":
                    return clearing, marking
    message = f"deletes: {table.name} needs a nullable timestamp, or a boolean, column {name!r}. Add it."
    raise model.error(message, "deletes")


def _check_coverage(table: Table, assignments: Sequence[Assignment]) -> None:
    written = [each.column.name for each in assignments]
    if all(each.is_stamp for each in assignments):
        raise MantrixError(f"The model has no column of {table.name}. Check the table's name and columns.")
    if twice := [name for name in written if written.count(name) > 1]:
        raise MantrixError(f"Column {twice[0]} of {table.name} would be written twice. Leave one of them out.")
    if missing := [each.name for each in table.columns or () if each.required and each.name not in written]:
        raise MantrixError(
            f"{table.name} requires {', '.join(missing)}, which the model does not deliver. "
            "Select it in the model, or give the column a default."
        )
