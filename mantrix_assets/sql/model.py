"""A model bound to its streams in the DuckDB session, ready to be evaluated."""

import contextlib
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import duckdb

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.destination import Field
from mantrix_assets.errors import MantrixError, ProjectError
from mantrix_assets.sql import decimals, habits, macros
from mantrix_assets.sql.lineage import STAMP, Lineage, Origin, Output
from mantrix_assets.sql.normalise import Input, RawColumn, normalise
from mantrix_assets.sql.templates import pointing_at
from mantrix_assets.sql.traits import traits_of
from mantrix_assets.sql.tree import TableName, Tree
from mantrix_assets.staging.session import Cursor, Session

if TYPE_CHECKING:
    from mantrix_assets.sql.postgres.values import Type

OUTPUT = "main.output"
"""The view that `Field.sql` selects from."""


@dataclass(frozen=True)
class Statement:
    sql: str
    dialect: str
    label: str
    """The file that errors point at."""
    draft: str = ""
    """That file's text, where `sql` was rendered from it."""


class BoundModel:
    """The SQL runs as it was written. A column that it only passes through stays in its stored form, so that
    values which DuckDB has no type for still arrive."""

    def __init__(
        self, session: Session, statements: Mapping[TableName, Statement], inputs: Mapping[TableName, Input]
    ) -> None:
        """The last statement is the model; the others are what it refs, each after those that it reads."""
        self.inputs = inputs
        self.fields: list[Field] = []
        self.stamps: set[str] = set()
        self.from_star: set[str] = set()
        self.left_out: list[str] = []
        """Excluded columns that the SQL selects."""
        self._origins: dict[str, Origin] = {}
        self._catalog = f"model_{uuid.uuid4().hex}"
        self._session = session
        self.cursor: Cursor = session.cursor()
        self._statements = statements
        self._name = list(statements)[-1]
        self.label = statements[self._name].label
        self._trees: dict[TableName, Tree] = {}
        self._translated: dict[TableName, list[tuple[str, Type]]] = {}
        try:
            self._raw = {
                (table, column.name): column
                for table, source in inputs.items()
                for column in normalise(self.cursor, source)
            }
            self._unsized = {origin for origin, raw in self._raw.items() if raw.is_unsized}
            for name, statement in statements.items():
                with self._locating(name):
                    self._trees[name] = self._read(name, statement)
            with self.explaining():
                self._bind()
        except BaseException:
            self.close()
            raise

    @property
    def row_bytes(self) -> int:
        return sum(source.mirror.row_bytes for source in self.inputs.values()) + 16 * len(self.fields)

    @property
    def definition(self) -> list[str]:
        """All that decides the output, apart from the rows."""
        return [*(tree.sql for tree in self._trees.values()), *map(self._projection, self.inputs)]

    def keyed_as_source(self, fields: Sequence[Field]) -> bool:
        """Whether these fields are exactly the unmodified key of the only stream."""
        if len(self.inputs) != 1 or not all(field.origin for field in fields):
            return False
        (source,) = self.inputs.values()
        names = [field.origin.name for field in fields if field.origin]
        return bool(names) and sorted(names) == sorted(source.mirror.manifest.key)

    def keys_of(self, rows: str, fields: Sequence[Field]) -> str:
        """A relation like the output, with only these key fields, for rows of the only stream."""
        columns = (f"{self._value(self._origins[each.name])} AS {self._aliases[each.name]}" for each in fields)
        return f"(SELECT {', '.join(columns)} FROM {rows})"

    def read_from(self, rows: str | None) -> None:
        """Evaluates the model over only some rows of its only stream, or over all rows again."""
        for table, source in self.inputs.items():
            self._create_stream(table, rows or source.mirror.rows)

    @contextlib.contextmanager
    def explaining(self, label: str | None = None) -> Iterator[None]:
        """Turns DuckDB's errors into the user's."""
        try:
            yield
        except (duckdb.Error, OSError) as error:
            # An error in a streamed result arrives as Arrow's, which is an OSError without a number.
            if getattr(error, "errno", None):
                raise
            message, _, place = str(error).partition("\n\nLINE ")
            message = re.sub(r"^(\w+: )?Invalid Input Error: ", "", message).strip()
            if label and (line := place.partition(":")[0]).isdigit():
                raise ProjectError(f"{label}:{line}: {message}") from None
            raise MantrixError(f"{label}: {message}" if label else message) from None

    def close(self) -> None:
        with contextlib.suppress(duckdb.Error):
            self.cursor.run(f"USE memory; DETACH {self._catalog}")
        self.cursor.close()

    @contextlib.contextmanager
    def _locating(self, name: TableName) -> Iterator[None]:
        statement = self._statements[name]
        with pointing_at(statement.draft, statement.sql, statement.label), self.explaining(statement.label):
            yield

    def _read(self, name: TableName, statement: Statement) -> Tree:
        if statement.dialect != "postgres":
            return habits.with_habits(Tree(statement.sql, statement.label))
        # Importing sqlglot takes longer than a small run.
        from mantrix_assets.sql.postgres.queries import translate_model

        sql, self._translated[name] = translate_model(statement.sql, statement.label, self._postgres_table)
        return Tree(sql, statement.label)

    def _postgres_table(self, table: TableName) -> tuple[list[tuple[str, "Type"]], tuple[str, ...]]:
        key = self.inputs[table].mirror.manifest.key if table in self.inputs else ()
        own = [(raw.column.name, raw) for (each, _), raw in self._raw.items() if each == table and raw.column]
        kept = tuple(raw.name for name, raw in own if name in key and not raw.cast)
        return self._postgres_columns(table), kept if len(kept) == len(key) else ()

    def _postgres_columns(self, table: TableName) -> list[tuple[str, "Type"]]:
        from mantrix_assets.sql.postgres.values import Type, type_of

        if table in self._translated:
            return self._translated[table]
        if table in self._statements:
            names = list(self._statements)
            earlier = {name: self._statements[name] for name in names[: names.index(table) + 1]}
            with contextlib.closing(BoundModel(self._session, earlier, self.inputs)) as model:
                return [(field.name, type_of(field.type, field.origin, loose=True)) for field in model.fields]
        columns = []
        for origin in (origin for origin in self._raw if origin[0] == table):
            raw = self._raw[origin] = self._raw[origin].sized(self.cursor, self.inputs[table].mirror.rows)
            type = type_of(raw.type, None if raw.cast else raw.column, origin in self._unsized and not raw.cast)
            columns.append((raw.name, type if raw.column else Type("excluded")))
        return columns

    def _bind(self) -> None:
        self._shown = {origin for origin, raw in self._raw.items() if raw.column}
        lineage = self._trace()
        if lineage.named_hidden:
            self._shown |= lineage.named_hidden
            lineage = self._trace()
        outputs = [each for each in lineage.tables[self._name] if not each.hidden]
        self._used = lineage.used
        used = [self._raw[origin] for origin in self._used - {STAMP}]
        floats = any(family(raw.cast or raw.column.type) == "float" for raw in used if raw.column)
        self.traits = traits_of(
            self._trees.values(), () if STAMP in self._used else lineage.stamps, floats, len(self.inputs)
        )
        if self.traits.order_sensitive:
            self.cursor.close()
            self.cursor = self._session.cursor(ordered=True)
        schemas = {quoting.name(schema) for schema, _ in (*self.inputs, *self._trees)}
        creations = "".join(f"; CREATE SCHEMA {schema}" for schema in schemas)
        self.cursor.run(f"ATTACH ':memory:' AS {self._catalog}; USE {self._catalog}{creations}")
        self._create_habits(lineage)
        passed = {each.origin for each in outputs if each.origin}
        columns = self._define(passed)
        if len(columns) != len(outputs) or any(
            each.origin and each.name and not name.lower().startswith(each.name.lower())
            for each, (name, _) in zip(outputs, columns, strict=False)
        ):
            # Something such as COLUMNS() changed the width, so no output can be traced.
            self._used |= passed
            if STAMP in passed:
                self.traits = traits_of(self._trees.values(), (), floats, len(self.inputs))
            columns = self._define(passed)
            outputs = [Output(None) for _ in columns]
        self._describe(columns, outputs)

    def _create_habits(self, lineage: Lineage) -> None:
        written = [tree for name, tree in self._trees.items() if name not in self._translated]
        inexact = habits.inexact_json(written, lineage.reads_fields) if written else set()
        nodes = [node for tree in self._trees.values() for node in tree.nodes]
        called = {name for tree in self._trees.values() for name in tree.calls}
        for origin in self._used - {STAMP}:
            if self._raw[origin].type in inexact:
                self._raw[origin] = replace(self._raw[origin], reparsed=True)
                called.add("mx_outgrows_double")
        jsonb = any(node["type_name"].lower() == "jsonb" for node in nodes if "type_name" in node)
        if sql := macros.creation(called) + "CREATE TYPE jsonb AS JSON" * jsonb:
            self.cursor.run(sql)

    def _trace(self) -> Lineage:
        streams: dict[TableName, list[Output]] = {table: [] for table in self.inputs}
        for origin in self._raw:
            streams[origin[0]].append(Output(origin[1], origin, from_star=True, hidden=origin not in self._shown))
        return Lineage(streams, self._trees)

    def _define(self, passed: set[Origin]) -> list[tuple[str, str]]:
        for origin in sorted((self._used | passed) - {STAMP}):
            raw = self._raw[origin]
            if raw.column is None and origin in self._used:
                raise ProjectError(
                    f"{self.label}: computes with {raw.name!r} of {raw.stream}, which is excluded. "
                    "Take it out of the SQL, or out of `exclude`."
                )
            self._raw[origin] = raw.sized(self.cursor, self.inputs[origin[0]].mirror.rows)
        written = [tree for name, tree in self._trees.items() if name not in self._translated]
        used_types = (self._raw[origin].type for origin in self._used - {STAMP})
        at_risk = bool(written) and decimals.at_risk(self._trees.values(), used_types)
        for table, source in self.inputs.items():
            # DuckDB shows the types in a plan only if it reads no files.
            self._create_stream(table, source.mirror.scan(()) if at_risk else source.mirror.rows)
        for name, tree in self._trees.items():
            with self._locating(name):
                sql = decimals.unrounded(self.cursor, tree) if at_risk else tree.sql
                if at_risk and tree in written:
                    decimals.check_merges(self.cursor, tree if sql == tree.sql else Tree(sql, tree.label))
                if name != self._name:
                    self.cursor.run(f"CREATE OR REPLACE VIEW {quoting.name(*name)} AS {sql}")
                else:
                    columns = self._columns(sql)
        aliases = ", ".join(f"f{index}" for index in range(len(columns)))
        self.cursor.run(f"CREATE OR REPLACE VIEW {OUTPUT}({aliases}) AS {sql}")
        if at_risk:
            self.read_from(None)
        return columns

    def _create_stream(self, table: TableName, rows: str) -> None:
        self.cursor.run(
            f"CREATE OR REPLACE VIEW {quoting.name(*table)} AS SELECT {self._projection(table)} FROM {rows}"
        )

    def _columns(self, sql: str) -> list[tuple[str, str]]:
        try:
            return self.cursor.columns(sql)
        except duckdb.Error:
            # Only a statement's error has a line.
            self.cursor.run(f"DESCRIBE {sql}")
            raise

    def _is_stored(self, origin: Origin) -> bool:
        raw = self._raw[origin]
        return bool(raw.column and raw.column.decode and not raw.cast and origin not in self._used)

    def _value(self, origin: Origin) -> str:
        return self._raw[origin].stored if self._is_stored(origin) else self._raw[origin].typed()

    def _projection(self, table: TableName) -> str:
        shown = (origin for origin in self._raw if origin[0] == table and origin in self._shown)
        return ", ".join(f"{self._value(origin)} AS {quoting.name(origin[1])}" for origin in shown)

    def _describe(self, columns: list[tuple[str, str]], outputs: list[Output]) -> None:
        self._aliases: dict[str, str] = {}
        for index, ((name, type), output) in enumerate(zip(columns, outputs, strict=True)):
            alias, origin = f"f{index}", output.origin
            raw: RawColumn | None = self._raw.get(origin) if origin else None
            if raw and raw.column is None:
                self.left_out += [] if output.from_star else [name]
                continue
            if any(name.lower() == other.lower() for other in self._aliases):
                raise ProjectError(f"{self.label}: has two output columns called {name!r}. Give one an alias.")
            field = Field(name, type, alias)
            if origin and raw and raw.column and not raw.cast:
                self._origins[name] = origin
                field = Field(name, type, alias, raw.column)
                if self._is_stored(origin):
                    field = Field(name, raw.column.type, f"({raw.decoded(alias)})", raw.column, alias)
            is_unsized = origin in self._unsized and not (raw and raw.cast) if origin else self._used & self._unsized
            self.fields.append(decimals.widened(field) if is_unsized else field)
            self._aliases[name] = alias
            self.stamps |= {name} if origin == STAMP and STAMP not in self._used else set()
            self.from_star |= {name} if output.from_star else set()
        if not self.fields:
            raise ProjectError(f"{self.label}: selects only excluded columns. Select another.")
