"""The part of Airtable's formula language that the fake understands. Anything else is a `FormulaError`."""

import operator
import re
from datetime import datetime

_TOKEN = re.compile(r"\s*('(?:[^'\\\n]|\\.)*'|\{[^}]*\}|-?\d+(?:\.\d+)?|[A-Z_]+\(|!=|<=|>=|[=<>,)])")
_COMPARISONS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt}
_FUNCTIONS = {
    "AND": lambda record, *values: all(values),
    "OR": lambda record, *values: any(values),
    "NOT": lambda record, value: not value,
    "IF": lambda record, test, yes, no: yes if test else no,
    "IS_BEFORE": lambda record, one, other: one < other,
    "DATETIME_PARSE": lambda record, text: datetime.fromisoformat(text),
    "DATESTR": lambda record, day: day[:10],
    "RECORD_ID": lambda record: record.id,
    "CREATED_TIME": lambda record: record.created.replace(microsecond=0),
    "LAST_MODIFIED_TIME": lambda record: record.modified and record.modified.replace(microsecond=0),
}


class FormulaError(Exception):
    pass


def parse(formula, field_ids):
    """A test of a record. `field_ids` gives the id for each name and id."""
    tokens = _TOKEN.findall(formula)[::-1]
    if _TOKEN.sub("", formula).strip():
        raise FormulaError

    def expression():
        left = operand(tokens.pop())
        if not tokens or tokens[-1] not in _COMPARISONS:
            return left
        compare, right = _COMPARISONS[tokens.pop()], operand(tokens.pop())
        return lambda record: compare(*_alike(left(record), right(record)))

    def operand(token):
        if token[0] == "{":
            id = field_ids[token[1:-1]]
            return lambda record: record.cells.get(id, "")
        if token[-1] != "(":
            value = re.sub(r"\\(.)", r"\1", token[1:-1]) if token[0] == "'" else float(token)
            return lambda record: value
        function, arguments = _FUNCTIONS[token[:-1]], []
        while tokens[-1] != ")":
            if arguments and tokens.pop() != ",":
                raise FormulaError
            arguments.append(expression())
        tokens.pop()
        return lambda record: function(record, *(argument(record) for argument in arguments))

    try:
        test = expression()
    except (KeyError, IndexError, ValueError):
        raise FormulaError from None
    if tokens:
        raise FormulaError

    def matches(record):
        try:
            return bool(test(record))
        except TypeError:
            return False

    return matches


def _alike(left, right):
    """A blank cell equals zero."""
    return (left or 0, right) if isinstance(right, float) else (left, right)
