"""How a macro is defined."""

import re

from mantrix_assets import quoting

MACROS: dict[str, str] = {}
"""Each macro's parameters and body, by name."""


def let(body: str, **values: str) -> str:
    return f"invoke(lambda {', '.join(values)}: {body}, {', '.join(values.values())})"


def define(signature: str, body: str) -> None:
    """A macro repeats an argument wherever its body names it. Passed through a lambda, it is computed once."""
    name, *parameters = re.findall(r"\w+", signature)
    values = {parameter: f"given_{parameter}" for parameter in parameters}
    MACROS[name] = f"({', '.join(values.values())}) AS {let(body, **values)}"


def unless(condition: str, problem: str, value: str) -> str:
    return f"CASE WHEN {condition} THEN error({quoting.text(problem)}) ELSE {value} END"
