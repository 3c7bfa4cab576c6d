"""The form of pipeline.yaml."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from mantrix_assets.project.scalars import Count, Declared, Duration, Flag, FromEnv, Names, Text, keyword

RAW = "raw"
PREFLIGHT, KEYS = "preflight", "keys"
"""The checks that every model with a table has."""


def plain_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]{1,100}", name):
        raise ValueError(f"the name {name!r} may hold only letters, digits and underscores")
    return name


def _or_empty(value: Any) -> Any:
    """`public.orders:` with nothing after it takes every default."""
    return {} if value is None else value


Name = Annotated[str, AfterValidator(plain_name)]
Keyword = BeforeValidator(keyword, json_schema_input_type=str | FromEnv)


class DeclaredStream(Declared):
    sync: Annotated[Literal["full_table", "incremental"], Keyword] = "full_table"
    cursor: Text | None = None
    key: Names = ()
    exclude: Names = ()
    where: Text | None = None
    deps: Names = ()
    audit_every: Duration | None = None
    full_read_every: Duration | None = None
    keep_deleted: Flag | None = None
    staged_as: Name | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _cursor_is_used(self) -> Self:
        if self.cursor and "sync" not in self.model_fields_set:
            raise ValueError("has a cursor but no sync mode. Add `sync: incremental`")
        return self


class DeclaredSource(Declared):
    connection: Text
    base: Text | None = None
    streams: Annotated[dict[str, Annotated[DeclaredStream, BeforeValidator(_or_empty)]], Field(min_length=1)]


class Rules(Declared):
    """Normalisation of one stream for one destination."""

    rename: dict[str, Text] = Field(default_factory=dict)
    cast: dict[str, Text] = Field(default_factory=dict)
    exclude: Names = ()


class AcceptedValues(Declared):
    column: Text
    values: Annotated[Names, Field(min_length=1)]


class Check(Declared):
    not_null: Names = ()
    unique: Names = ()
    accepted_values: AcceptedValues | None = None
    sql: Text | None = None
    name: Name | None = None

    @field_validator("accepted_values", mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1 and isinstance(next(iter(value.values())), list):
            ((column, values),) = value.items()
            return {"column": column, "values": values}
        return value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.not_null, self.unique, self.accepted_values, self.sql))) != 1:
            raise ValueError("a check has exactly one of not_null, unique, accepted_values and sql")
        return self

    @property
    def label(self) -> str:
        if self.name or self.sql:
            return self.name or "sql"
        kind = "not_null" if self.not_null else "unique" if self.unique else "accepted_values"
        columns = [self.accepted_values.column] if self.accepted_values else self.not_null or self.unique
        return re.sub(r"[^A-Za-z0-9]+", "_", "_".join([kind, *columns]))


class Deletes(Declared):
    mode: Literal["keep", "delete", "mark"]
    mark: Text | None = None


def _deletes(value: Any) -> Any:
    if isinstance(value, dict) and set(value) == {"mark"}:
        return {"mode": "mark", **value}
    if isinstance(value, Deletes):
        return value
    if keyword(value) not in ("keep", "delete"):
        raise ValueError("expected keep, delete or {mark: COLUMN}")
    return {"mode": keyword(value)}


DeletesSetting = Annotated[
    Deletes, BeforeValidator(_deletes, json_schema_input_type=str | FromEnv | dict[Literal["mark"], Text])
]


class DeclaredModel(Declared):
    table: Text | None = None
    upsert_keys: Names | None = None
    deletes: DeletesSetting | None = None
    fields: dict[str, Text] = Field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    dialect: Annotated[Literal["duckdb", "postgres"], Keyword] = "duckdb"

    @model_validator(mode="after")
    def _delivery_has_a_table(self) -> Self:
        if not self.table and (self.upsert_keys or self.deletes or self.fields):
            raise ValueError("says how it is delivered, but not where. Add `table`")
        return self

    @property
    def named_checks(self) -> dict[str, Check]:
        named: dict[str, Check] = {}
        for position, check in enumerate(self.checks, 1):
            taken = check.label in (*named, PREFLIGHT, KEYS)
            named[f"{check.label}_{position}" if taken else check.label] = check
        return named


class Copy(Declared):
    into: Text = Field(alias="schema")
    deletes: DeletesSetting | None = None


class Schedule(Declared):
    every_hours: Annotated[Count, Field(le=24)] | None = None
    cron: Text | None = None
    after: Text | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.every_hours, self.cron, self.after))) != 1:
            raise ValueError("a schedule has exactly one of every_hours, cron and after")
        return self


class DeclaredDestination(Declared):
    connection: Text
    base: Text | None = None
    display_name: Text | None = None
    normalise: dict[str, Rules] = Field(default_factory=dict)
    models: dict[Name, Annotated[DeclaredModel, BeforeValidator(_or_empty)]] = Field(default_factory=dict)
    copies: Copy | None = Field(default=None, alias="copy")
    schedule: Schedule | None = None


class NewRows(Declared):
    every: Duration = timedelta(minutes=5)


class PipelineFile(Declared):
    version: Annotated[Count, Field(le=1)] = 1
    source: DeclaredSource
    destinations: dict[Name, DeclaredDestination] = Field(default_factory=dict)
    schedule: Schedule | None = None
    on_new_rows: NewRows | None = None
    active: Flag = False
