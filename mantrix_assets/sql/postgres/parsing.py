"""PostgreSQL text as a syntax tree that keeps each function and operator as it was written."""

import contextlib
import re
import string
from collections.abc import Iterator
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.postgres import PostgresParser
from sqlglot.tokenizer_core import TokenType

from mantrix_assets.errors import ProjectError
from mantrix_assets.sql.tree import TOO_DEEP

_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}
_INTERVAL_FIELDS = ("YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND")


class Refusal(Exception):
    """What cannot be translated, and a way to write it."""

    line: int | None = None


class JsonOperator(exp.Expression):
    arg_types: ClassVar[dict[str, bool]] = {"this": True, "expression": True, "symbol": True}


def _json_operator(symbol: str) -> Any:
    return lambda parser, left, right: parser.expression(JsonOperator(this=left, expression=right, symbol=symbol))


class _Parser(PostgresParser):
    FUNCTIONS: ClassVar[Any] = {}
    FUNCTION_PARSERS: ClassVar[Any] = {
        name: PostgresParser.FUNCTION_PARSERS[name] for name in ("CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM")
    }
    JSON_OPERATORS: ClassVar[Any] = {
        TokenType.ARROW: _json_operator("->"),
        TokenType.DARROW: _json_operator("->>"),
        TokenType.HASH_ARROW: _json_operator("#>"),
        TokenType.DHASH_ARROW: _json_operator("#>>"),
        TokenType.PLACEHOLDER: _json_operator("?"),
    }
    # To sqlglot, `f(doc -> 'key')` may hold a lambda.
    LAMBDAS: ClassVar[Any] = {TokenType.FARROW: PostgresParser.LAMBDAS[TokenType.FARROW]}

    def _parse_interval(self, *args: Any, **kwargs: Any) -> Any:
        """sqlglot's own splits the text, and takes a following alias for its unit."""
        if not self._match_pair(TokenType.INTERVAL, TokenType.STRING):
            return None
        token = self._prev
        text = token.text
        if self._match_texts(_INTERVAL_FIELDS):
            if not re.fullmatch(r"-?\d+", text):
                self.raise_error("Write the units inside the quotes, as in interval '1 day 2 hours'")
            text += f" {self._prev.text}"
        literal = self.expression(exp.Literal.string(text), token)
        return self.expression(exp.Cast(this=literal, to=exp.DataType(this=exp.DType.INTERVAL)))


def parse(sql: str, label: str) -> exp.Expr:
    dialect = Postgres()
    try:
        found = _Parser(dialect=dialect).parse(dialect.tokenize(sql), sql)
    except ParseError as error:
        first = error.errors[0]
        near = f" near {first['highlight']!r}" if first["highlight"] else ""
        problem = re.sub(r" but got <Token.*| for <class.*", "", first["description"], flags=re.S)
        raise ProjectError(f"{label}:{first['line']}: {problem}{near}. Correct the SQL there.") from None
    except TokenError:
        raise ProjectError(f"{label}: a quote or a comment is never closed. Close it.") from None
    except RecursionError:
        raise ProjectError(f"{label}: {TOO_DEEP}") from None
    statements = [each for each in found if each and not isinstance(each, exp.Semicolon)]
    if len(statements) != 1 or not isinstance(statements[0], exp.Query | exp.Values):
        raise ProjectError(f"{label}: a model is exactly one SELECT.")
    return statements[0]


def tables(sql: str, label: str) -> dict[tuple[str, str], int]:
    """The schema-qualified tables that it reads, each with its line."""
    found = parse(sql, label).find_all(exp.Table)
    return {(table.db.lower(), table.name): line_of(table) for table in found if table.db and table.name}


def line_of(node: exp.Expr) -> int:
    lines = [each.meta["line"] for each in node.walk() if "line" in each.meta]
    return int(min(lines)) if lines else line_of(node.parent) if node.parent else 1


def name_of(node: exp.Expr) -> str:
    """PostgreSQL folds a name without quotes to lower case."""
    return node.name if node.args.get("quoted") else node.name.translate(_FOLD)


def function_name(node: exp.Expr) -> str:
    """Also the name that PostgreSQL gives its column. Empty if it is not a call."""
    match node:
        case exp.Anonymous():
            return name_of(node.this) if isinstance(node.this, exp.Identifier) else node.name.lower()
        case exp.Window() | exp.Filter() | exp.WithinGroup():
            return function_name(node.this)
        case exp.Dot() if node.this.name.lower() == "pg_catalog":
            return function_name(node.expression)
        case exp.Trim():
            return _TRIMS.get(node.args.get("position") or "", "btrim")
    names: dict[type, str] = {exp.Extract: "extract", exp.Substring: "substring", exp.StrPosition: "position"}
    return (names | {exp.AtTimeZone: "timezone", exp.Unnest: "unnest", exp.Explode: "unnest"}).get(type(node), "")


@contextlib.contextmanager
def at(node: exp.Expr) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        refusal.line = refusal.line or line_of(node)
        raise


def only(node: exp.Expr, *parts: str) -> None:
    """Refuses a node that has any other part, which would otherwise be ignored."""
    for part, value in node.args.items():
        if part not in parts and value not in (None, False, []):
            raise unsupported(f"{part.strip('_').upper()} in this place")


def unsupported(what: str) -> Refusal:
    return Refusal(f"{what} has no exact translation. Write it another way, or move it to a model in DuckDB's dialect.")
