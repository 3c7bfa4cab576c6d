"""A stream as one destination's SQL sees it: decoded from its stored forms, then renamed, cast and excluded."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import duckdb

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.layouts import find_column
from mantrix_assets.connectors.source import Column
from mantrix_assets.errors import MantrixError, suggest
from mantrix_assets.project.declared import Rules
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.staging.session import Cursor


@dataclass(frozen=True)
class Input:
    stream: str
    mirror: Mirror
    rules: Rules
    excluded: tuple[str, ...] = ()
    """Excluded on the stream itself."""


@dataclass(frozen=True)
class RawColumn:
    stream: str
    name: str
    column: Column | None = None
    """None if it is excluded."""
    stored: str = "NULL"
    cast: str | None = None
    rounds: bool = False
    """Some stored number has more digits than the column's type."""
    reparsed: bool = False
    """DuckDB may read the numbers of its JSON into doubles."""

    def decoded(self, value: str) -> str:
        assert self.column
        column = self.column
        if not column.decode:
            return value
        decoded = column.decode.replace("$type", column.type).replace("$value", value)
        if self.rounds:
            scale = re.findall(r",(\d+)", column.type)[0]
            decoded = rf"CASE WHEN NOT regexp_matches({value}, '\.\d{{{scale}}}\d*[1-9]') THEN {decoded} END"
        problem = (
            f"{self.stream}, column {column.name}: holds a value that SQL cannot compute with as {column.type}. "
            "Select the column unchanged, or cast it to text under `normalise`."
        )
        return _or_stop(value, f"TRY({decoded})", problem)

    def typed(self) -> str:
        if not self.reparsed:
            return self._typed()
        problem = (
            f"{self.stream}, column {self.name}: holds a JSON number with more digits than "
            "DuckDB's JSON functions keep. "
            "Take values out with ->, ->> or jsonb_array_elements, and build JSON under `dialect: postgres`."
        )
        outgrows = f"mx_outgrows_double(CAST({self.stored} AS VARCHAR))"
        if self.type.endswith("[]"):
            outgrows = f"list_contains([mx_outgrows_double(mx_doc) FOR mx_doc IN {self._typed()}], true)"
        return f"CASE WHEN {outgrows} THEN error({quoting.text(problem)}) ELSE {self._typed()} END"

    @property
    def type(self) -> str:
        return self.cast or (self.column.type if self.column else "NULL")

    @property
    def is_unsized(self) -> bool:
        return bool(self.column and re.fullmatch(r"DECIMAL(\[\])?", self.column.type))

    def _typed(self) -> str:
        if self.column is None:
            return "NULL"
        if not self.cast:
            return self.decoded(self.stored)
        given, wanted = family(self.column.type), family(self.cast)
        # The stored text is the source's own spelling, and holds the values that no type here can.
        spelled = wanted == "text" and given != "text" and self.column.stored_type == "VARCHAR"
        value = self.stored if spelled else self.decoded(self.stored)
        cast = f"TRY_CAST({value} AS {self.cast})"
        if (given, wanted) == ("text", "integer"):
            cast = rf"CASE WHEN regexp_full_match({value}, '\s*[-+]?\d+\s*') THEN {cast} END"
        problem = f"{self.stream}, column {self.column.name}: holds a value that cannot be cast to {self.cast}."
        return _or_stop(self.stored, cast, f"{problem} Correct the value, or change the rule under `normalise`.")

    def sized(self, cursor: Cursor, rows: str) -> "RawColumn":
        """Gives a bare DECIMAL the scale of the longest fraction in the stream."""
        if self.column is None or not self.is_unsized:
            return self
        if self.column.type == "DECIMAL":
            lengths = [f"strlen(split_part({self.stored}, '.', {part}))" for part in (1, 2)]
        else:
            found = (f"regexp_extract_all({self.stored}, '{digits}', 1)" for digits in (r"[^.\d](\d+)", r"\.(\d+)"))
            lengths = [f"list_max([strlen(digits) FOR digits IN {each}])" for each in found]
        whole, fraction = cursor.row(f"SELECT {', '.join(f'coalesce(max({n}), 0)' for n in lengths)} FROM {rows}")
        scale = min(fraction, 38 - min(whole, 38))
        # Two decimals of 38 digits cannot meet in a CASE without one being rounded.
        type = self.column.type.replace("DECIMAL", f"DECIMAL({min(max(whole, 19) + scale, 38)},{scale})")
        return replace(self, column=replace(self.column, type=type), rounds=scale < fraction)


def normalise(cursor: Cursor, source: Input) -> list[RawColumn]:
    columns = {column.name: column for column in source.mirror.manifest.columns}
    rules = source.rules
    spellings = {*columns, *source.mirror.manifest.unread}
    excluded = {find_column(name, spellings) or name for name in (*source.excluded, *rules.exclude)}

    def resolve(rule: str, name: str, aliases: Iterable[tuple[str, str]] = ()) -> str:
        found = find_column(name, {*columns, *excluded}) or next((old for old, new in aliases if new == name), None)
        if found is None:
            raise MantrixError(f"normalise, {source.stream}: cannot {rule} {name!r}. {suggest(name, columns)}")
        return found

    renames = {resolve("rename", old): new for old, new in rules.rename.items()}
    casts = {resolve("cast", name, renames.items()): type for name, type in rules.cast.items()}
    result = [
        RawColumn(
            source.stream,
            renames.get(name, name),
            column,
            source.mirror.stored_name(name),
            _cast_type(cursor, source.stream, name, casts[name]) if name in casts else None,
        )
        for name, column in columns.items()
        if name not in excluded
    ]
    seen: dict[str, RawColumn] = {}
    for each in result:
        if (other := seen.setdefault(each.name.lower(), each)) is not each:
            raise MantrixError(
                f"{source.stream}: the columns {other.name!r} and {each.name!r} are one name to SQL. "
                "Rename or exclude one of them under `normalise`."
            )
    return result + [RawColumn(source.stream, name) for name in sorted(excluded) if name.lower() not in seen]


def _cast_type(cursor: Cursor, stream: str, column: str, type: str) -> str:
    where = f"normalise, {stream}: cannot cast {column} to {type!r}"
    if re.search(r"\b(numeric|decimal|dec)\b(?!\s*\()", type, re.IGNORECASE):
        raise MantrixError(f"{where}, which would round to three decimals. Give its digits, as in numeric(18,6).")
    try:
        return str(cursor.connection.sqltype(re.sub(r"(?i)\bjsonb\b", "json", type)))
    except duckdb.Error:
        raise MantrixError(f"{where}. Use a type such as text, bigint, numeric(12,2), date or json.") from None


def _or_stop(value: str, result: str, problem: str) -> str:
    return f"CASE WHEN {value} IS NOT NULL THEN coalesce({result}, error({quoting.text(problem)})) END"
