"""Renders a draft's Jinja in a sandbox."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any

import jinja2
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from mantrix_assets.errors import MantrixError, ProjectError

MAX_SQL_CHARACTERS = 1_000_000
MAX_STEPS = 100_000


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})
    steps = 0

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = super().call(context, function, *args, **kwargs)
        self.steps += 1 + (len(result) if isinstance(result, range) else 0)
        if self.steps > MAX_STEPS:
            raise OverflowError(f"the template takes more than {MAX_STEPS} steps")
        return result

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(side) if isinstance(side, int | float) else len(side) for side in (left, right)]
        repeats = not (isinstance(left, int | float) and isinstance(right, int | float))
        if operator == "**" and (sizes[0] > 2**64 or sizes[1] > 1000):
            raise OverflowError("the template computes too large a number")
        if repeats and sizes[0] * sizes[1] > MAX_SQL_CHARACTERS:
            raise OverflowError(f"the template expands past {MAX_SQL_CHARACTERS} characters")
        return super().call_binop(context, operator, left, right)


def render(draft: str, label: str, names: Mapping[str, Callable[..., str] | str]) -> str:
    pieces, size = [], 0
    try:
        for piece in _Sandbox(undefined=jinja2.StrictUndefined).from_string(draft).generate(names):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_SQL_CHARACTERS:
                raise OverflowError(f"the template expands past {MAX_SQL_CHARACTERS} characters")
    except jinja2.TemplateSyntaxError as error:
        raise ProjectError(f"{label}:{error.lineno}: {error.message} Correct the Jinja there.") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in reversed(frames) if frame.filename == "<template>"), 1)
        hint = "" if isinstance(error, MantrixError) else f". A template here can use {', '.join(names)}."
        raise ProjectError(f"{label}:{line}: {error}{hint}") from None
    return "".join(pieces).rstrip()
