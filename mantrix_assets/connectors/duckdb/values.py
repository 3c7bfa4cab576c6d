"""The stored form of each DuckDB type, and assignment between types at any depth of nesting."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import duckdb
from duckdb.sqltypes import DuckDBPyType

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import assign, family, incompatible
from mantrix_assets.connectors.destination import Conversion, Field, TableColumn
from mantrix_assets.connectors.source import Column
from mantrix_assets.errors import MantrixError

_PLAIN = {"BOOLEAN", "VARCHAR", "BLOB", "DATE", "TIME", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"}
_LISTS, _RECORDS = ("list", "array"), ("struct", "tuple")


def form(type: str) -> str:
    """The type itself if Arrow and Parquet hold it exactly, and otherwise text."""
    is_number = family(type) in ("integer", "decimal", "float") and "HUGEINT" not in type and type != "BIGNUM"
    return type if is_number or type in _PLAIN else "VARCHAR"


def stored(value: str, type: str) -> str:
    """SQL for a value's stored form."""
    if form(type) == type:
        return value
    return f"CAST({_wrapped(value, _parsed(type)) if _is_nested(type) else value} AS VARCHAR)"


def restored(value: str, type: str) -> str:
    """SQL for the value that has this stored form."""
    return f"CAST({_castable(value, type)} AS {type})"


def _castable(value: str, type: str) -> str:
    if _is_nested(type) and _is_ambiguous(parsed := _parsed(type)):
        return _unwrapped(f"CAST({value} AS {_wrapper(parsed)})", parsed)
    return value


def has_variant(type: str) -> bool:
    """No cast or export of a VARIANT keeps the types of the values in it."""
    return _is_nested(type) and _holds(_parsed(type), lambda each: each.id == "variant")


def has_list(type: str) -> bool:
    return _is_nested(type) and _holds(_parsed(type), lambda each: each.id in (*_LISTS, "map"))


def declared(type: str) -> str:
    """The type of a new column for values of this type."""
    if family(type) == "json" or has_variant(type):
        return "JSON"
    return "VARCHAR" if family(type) == "null" else str(_parsed(type)) if _is_nested(type) else type


def column_of(column: TableColumn) -> Column:
    decode = None if form(column.native) == column.native else f"CAST({_castable('$value', column.native)} AS $type)"
    return Column(column.name, column.native, column.native, "duckdb", decode)


def convert(field: Field, native: str) -> Conversion:
    if has_variant(native):
        raise MantrixError(f"{native} cannot be written exactly. Make it JSON, or a plain type, in the table")
    if field.stored and field.origin and (field.origin.system, field.origin.native) == ("duckdb", native):
        return Conversion(field.stored, "VARCHAR", lossless=True)
    typed = _assigned(field, native, 0)
    return replace(typed, sql=stored(typed.sql, native), form=form(native))


def _is_nested(type: str) -> bool:
    return family(type) in ("list", "nested")


@functools.cache
def _parsed(type: str) -> DuckDBPyType:
    # The module's own connection would be shared between threads.
    with _parser().cursor() as cursor:
        return cursor.sqltype(type)


@functools.cache
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1}).execute("CREATE TYPE jsonb AS JSON")


def _members(type: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    if type.id not in (*_LISTS, *_RECORDS, "map", "union"):
        return []
    members = cast("list[tuple[str, DuckDBPyType]]", type.children)
    # An array also lists its size, and a union its tag.
    return members[:1] if type.id == "array" else members[1:] if type.id == "union" else members


def _holds(type: DuckDBPyType, test: Callable[[DuckDBPyType], bool]) -> bool:
    return test(type) or any(_holds(member, test) for _, member in _members(type))


def _is_ambiguous(type: DuckDBPyType) -> bool:
    """DuckDB's text leaves out a union's tag, and does not quote the JSON inside another value."""
    return _holds(type, lambda each: each.id == "union" or str(each) == "JSON")


def _wrapper(type: DuckDBPyType) -> str:
    """A type of the same shape whose text is exact: JSON is text, and a union is a tuple with a tag."""
    if not _is_ambiguous(type):
        return str(type)
    inner = [_wrapper(member) for _, member in _members(type)]
    if type.id in _LISTS:
        return f"{inner[0]}[]"
    if type.id == "map":
        return f"MAP({', '.join(inner)})"
    if type.id == "union":
        return f"TUPLE(VARCHAR, {', '.join(inner)})"
    return f"TUPLE({', '.join(inner)})" if inner else "VARCHAR"


def _wrapped(value: str, type: DuckDBPyType, depth: int = 0) -> str:
    if not _is_ambiguous(type):
        return value
    if type.id == "union":
        members = (_wrapped(_member(value, name), member, depth) for name, member in _members(type))
        return _unless_null(f"union_tag({value})", f"row(CAST(union_tag({value}) AS VARCHAR), {', '.join(members)})")
    return _rebuilt(value, type, depth, _wrapped) if _members(type) else f"CAST({value} AS VARCHAR)"


def _unwrapped(value: str, type: DuckDBPyType, depth: int = 0) -> str:
    if not _is_ambiguous(type):
        return value
    if type.id == "union":
        cases = (
            f"WHEN {quoting.text(name)} THEN CAST(union_value({quoting.name(name)} := "
            f"CAST({_unwrapped(f'struct_extract_at({value}, {place})', member, depth)} AS {member})) AS {type})"
            for place, (name, member) in enumerate(_members(type), 2)
        )
        return f"CASE struct_extract_at({value}, 1) {' '.join(cases)} END"
    return _rebuilt(value, type, depth, _unwrapped) if _members(type) else f"CAST({value} AS JSON)"


def _member(union: str, name: str) -> str:
    return f"union_extract({union}, {quoting.text(name)})"


def _unless_null(value: str, result: str) -> str:
    return f"CASE WHEN {value} IS NOT NULL THEN {result} END"


def _parts(value: str, type: DuckDBPyType, depth: int) -> list[str]:
    """SQL for each member of a record, or for the element or the entry that `_over` is at."""
    if type.id in _LISTS:
        return [f"mantrix_{depth}"]
    holder = f"mantrix_{depth}" if type.id == "map" else value
    return [f"struct_extract_at({holder}, {index + 1})" for index in range(len(_members(type)))]


def _over(value: str, type: DuckDBPyType, depth: int, body: str) -> str:
    return f"list_transform({f'map_entries({value})' if type.id == 'map' else value}, lambda mantrix_{depth}: {body})"


def _joined(value: str, type: DuckDBPyType, depth: int, parts: list[str], named: bool = True) -> str:
    """A value of the same kind as `value`, with these in the place of its `_parts`."""
    if type.id in _LISTS:
        return _over(value, type, depth, parts[0])
    if type.id == "map":
        return f"map_from_entries({_over(value, type, depth, f'struct_pack(k := {parts[0]}, v := {parts[1]})')})"
    if type.id == "tuple" or (type.id == "struct" and not named):
        return _unless_null(value, f"row({', '.join(parts)})")
    fields = (f"{quoting.name(name)} := {part}" for (name, _), part in zip(_members(type), parts, strict=True))
    return _unless_null(value, f"struct_pack({', '.join(fields)})")


def _rebuilt(value: str, type: DuckDBPyType, depth: int, change: Callable[[str, DuckDBPyType, int], str]) -> str:
    pairs = zip(_parts(value, type, depth), _members(type), strict=True)
    parts = [change(part, member, depth + 1) for part, (_, member) in pairs]
    return _joined(value, type, depth, parts, named=False)


def _assigned(field: Field, native: str, depth: int) -> Conversion:
    """The field as `native`. DuckDB's own cast of a nested value drops fields, and cuts elements short."""
    if field.type != native and native.startswith("ENUM") and family(native) == "text":
        text = assign(field, "VARCHAR", native)
        return replace(text, sql=f"TRY_CAST({text.sql} AS {native})")
    if field.type == native or not (_is_nested(native) and _is_nested(field.type)):
        return assign(field, native, native)
    given, wanted = _parsed(field.type), _parsed(native)
    parts, guards = [], []
    members = zip(_parts(field.sql, given, depth), _members(given), _targets(field, given, wanted), strict=True)
    for part, (_, member), target in members:
        inner = _assigned(Field(field.name, str(member), part), str(target), depth + 1)
        lost = f"{part} IS NOT NULL AND ({inner.sql}) IS NULL"
        for condition, fault in (*inner.guards, (lost, f"does not fit {target}. Change it in the model")):
            anywhere = f"list_bool_or({_over(field.sql, given, depth, condition)})"
            guards.append((condition if given.id in _RECORDS else anywhere, fault))
        parts.append(inner.sql)
    if wanted.id == "array":
        size = wanted.children[1][1]
        guards.append((f"len({field.sql}) <> {size}", f"does not have the {size} elements of {native}"))
    if wanted.id == "map":
        distinct = f"list_unique({_over(field.sql, given, depth, parts[0])})"
        guards.append((f"{distinct} < cardinality({field.sql})", f"has keys that are equal in {native}"))
    return Conversion(f"CAST({_joined(field.sql, given, depth, parts)} AS {native})", native, tuple(guards))


def _targets(field: Field, given: DuckDBPyType, wanted: DuckDBPyType) -> list[DuckDBPyType]:
    """The type that each member is assigned to."""
    if given.id == wanted.id == "struct":
        types = {name.lower(): member for name, member in _members(wanted)}
        if lost := [name for name, _ in _members(given) if name.lower() not in types]:
            raise MantrixError(f"{wanted} has no field {lost[0]!r}. Add it there, or leave it out in the model")
        return [types[name.lower()] for name, _ in _members(given)]
    alike = any(given.id in kinds and wanted.id in kinds for kinds in (_LISTS, _RECORDS, ("map",)))
    if not alike or len(_members(given)) != len(_members(wanted)):
        raise incompatible(field, str(wanted))
    return [member for _, member in _members(wanted)]
