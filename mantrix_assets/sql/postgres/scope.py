"""The names that an expression can see, resolved by PostgreSQL's rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from mantrix_assets.errors import suggest
from mantrix_assets.sql.postgres.casts import settled
from mantrix_assets.sql.postgres.parsing import Refusal
from mantrix_assets.sql.postgres.values import Value

Named = tuple[str, Value]


@dataclass
class Relation:
    """A query or a table."""

    sql: str
    columns: list[Named]
    """With those that are excluded, which can be named but are not in `*`."""
    key: tuple[str, ...] = ()


@dataclass
class Scope:
    translate: Callable[[exp.Expr, "Scope"], Relation]
    """Translates a subquery."""
    express: Callable[[exp.Expr, "Scope"], Value]
    """Translates an expression."""
    outer: "Scope | None" = None
    ctes: Mapping[str, Relation] = field(default_factory=dict)
    tables: dict[str, Relation] = field(default_factory=dict)
    """By the name that the model gives each; `sql` is the alias that it has in the translation."""
    columns: list[Named] = field(default_factory=list)
    scalars: dict[str, Value] = field(default_factory=dict)
    """A function's alias also stands for its only column."""
    windows: dict[str, exp.Expr] = field(default_factory=dict)

    def inner(self) -> "Scope":
        return Scope(self.translate, self.express, self, self.ctes)

    def value(self, node: exp.Expr) -> Value:
        return self.express(node, self)

    def one_column(self, node: exp.Expr) -> tuple[Relation, Value]:
        query = self.translate(node, self)
        if len(query.columns) != 1 or query.columns[0][1].kind == "excluded":
            raise Refusal("this subquery must select one column that is not excluded. Correct it.")
        return query, settled(query.columns[0][1])

    def table(self, name: str) -> Relation:
        if name in self.tables:
            return self.tables[name]
        if self.outer is None:
            raise Refusal(f"there is no table {name!r} here. Check its name, or add it to FROM.")
        return self.outer.table(name)

    def column(self, name: str) -> Value:
        scope: Scope | None = self
        while scope:
            if found := find(name, scope.columns) or scope.scalars.get(name):
                return found
            scope = scope.outer
        if name in self.tables:
            raise Refusal(f"the whole row {name!r} has no exact translation. Name its columns.")
        raise missing(name, self.columns)


def find(name: str, columns: Sequence[Named]) -> Value | None:
    found = [value for each, value in columns if each == name]
    found = [value for value in found if value.kind != "excluded"] or found[:1]
    if len({value.sql for value in found}) > 1:
        raise Refusal(f"{name!r} could be one of several columns. Put its table's name before it.")
    return found[0] if found else None


def missing(name: str, columns: Sequence[Named]) -> Refusal:
    names = [each for each, value in columns if value.kind != "excluded"]
    if name in dict(columns):
        return Refusal(f"computes with {name!r}, which is excluded. Take it out of the SQL, or out of `exclude`.")
    if other := next((each for each in names if each.lower() == name.lower()), None):
        return Refusal(f'there is no column {name!r}. Names without quotes are lower case, so write "{other}".')
    return Refusal(f"there is no column {name!r}. {suggest(name, names)}")
