"""A model bound to its streams in the DuckDB session, ready to be evaluated."""

import contextlib
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import duckdb

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.destination import Field
from mantrix_assets.errors import MantrixError, ProjectError
from mantrix_assets.sql.lineage import STAMP, Lineage, Origin, Output
from mantrix_assets.sql.normalise import Input, RawColumn, normalise
from mantrix_assets.sql.traits import traits_of
from mantrix_assets.sql.tree import TableName, Tree
from mantrix_assets.staging.session import Cursor, Session

OUTPUT = "main.output"
"""The view that `Field.sql` selects from."""


@dataclass(frozen=True)
class Statement:
    sql: str
    dialect: str
    label: str
    """The file that errors point at."""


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
        self._trees = {name: Tree(statement.sql, statement.label) for name, statement in statements.items()}
        self._name, self._tree = list(self._trees.items())[-1]
        self.label = self._tree.label
        self._raw = {
            (table, column.name): column
            for table, source in inputs.items()
            for column in normalise(self.cursor, source)
        }
        try:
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
            view = f"SELECT {self._projection(table)} FROM {rows or source.mirror.rows}"
            self.cursor.run(f"CREATE OR REPLACE VIEW {quoting.name(*table)} AS {view}")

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
        self.traits = traits_of(self._trees.values(), () if STAMP in self._used else lineage.stamps, floats)
        if self.traits.order_sensitive:
            self.cursor.close()
            self.cursor = self._session.cursor(ordered=True)
        schemas = {quoting.name(schema) for schema, _ in (*self.inputs, *self._trees)}
        self.cursor.run(f"ATTACH ':memory:' AS {self._catalog}; USE {self._catalog}")
        self.cursor.run("; ".join(f"CREATE SCHEMA {schema}" for schema in schemas))
        passed = {each.origin for each in outputs if each.origin}
        columns = self._define(passed)
        if len(columns) != len(outputs) or any(
            each.origin and each.name and not name.lower().startswith(each.name.lower())
            for each, (name, _) in zip(outputs, columns, strict=False)
        ):
            # Something such as COLUMNS() changed the width, so no output can be traced.
            self._used |= passed
            if STAMP in passed:
                self.traits = traits_of(self._trees.values(), (), floats)
            columns = self._define(passed)
            outputs = [Output(None) for _ in columns]
        self._describe(columns, outputs)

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
        self.read_from(None)
        for name, tree in self._trees.items():
            with self.explaining(tree.label):
                if name == self._name:
                    break
                self.cursor.run(f"CREATE OR REPLACE VIEW {quoting.name(*name)} AS {tree.sql}")
        with self.explaining(self.label):
            columns = self.cursor.columns(self._tree.sql)
        aliases = ", ".join(f"f{index}" for index in range(len(columns)))
        self.cursor.run(f"CREATE OR REPLACE VIEW {OUTPUT}({aliases}) AS {self._tree.sql}")
        return columns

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
            self.fields.append(field)
            self._aliases[name] = alias
            self.stamps |= {name} if origin == STAMP and STAMP not in self._used else set()
            self.from_star |= {name} if output.from_star else set()
        if not self.fields:
            raise ProjectError(f"{self.label}: selects only excluded columns. Select another.")
