"""Renders a draft's Jinja in a sandbox."""

import contextlib
import difflib
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from mantrix_assets.errors import MantrixError, ProjectError

MAX_SQL_CHARACTERS = 1_000_000
MAX_STEPS = 100_000


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})
    steps = 0

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._step()
        return _bounded(super().call(context, function, *args, **kwargs))

    def counted(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._step()
            yield item

    def _step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise OverflowError(f"the template takes more than {MAX_STEPS} steps")

    def limited(self, draft: str) -> jinja2.Template:
        """Counts each turn of a loop, and measures each value that is kept."""
        self.filters |= {"counted": self.counted, "bounded": _bounded}
        template = self.parse(draft)
        for loop in list(template.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "counted", [], [], None, None, lineno=loop.lineno)
        for kept in list(template.find_all(nodes.Assign)):
            kept.node = nodes.Filter(kept.node, "bounded", [], [], None, None, lineno=kept.lineno)
        return self.from_string(template.set_environment(self))  # type: ignore[arg-type]

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(side) if isinstance(side, int | float) else len(side) for side in (left, right)]
        repeats = not (isinstance(left, int | float) and isinstance(right, int | float))
        if operator == "**" and (sizes[0] > 2**64 or sizes[1] > 1000):
            raise OverflowError("the template computes too large a number")
        if repeats and sizes[0] * sizes[1] > MAX_SQL_CHARACTERS:
            raise OverflowError(f"the template expands past {MAX_SQL_CHARACTERS} characters")
        return super().call_binop(context, operator, left, right)


def _bounded(value: Any) -> Any:
    if isinstance(value, str | list | tuple) and len(value) > MAX_SQL_CHARACTERS:
        raise OverflowError(f"the template expands past {MAX_SQL_CHARACTERS} characters")
    return value


@contextlib.contextmanager
def pointing_at(draft: str, sql: str, label: str) -> Iterator[None]:
    """Turns the line of an error in rendered SQL into the line of the draft that gave it."""
    try:
        yield
    except ProjectError as error:
        if not draft or not (found := re.match(rf"{re.escape(label)}:(\d+):", str(error))):
            raise
        line = _draft_line(draft, sql, int(found[1]))
        raise ProjectError(f"{label}:{line}:{str(error)[found.end() :]}") from None


def _draft_line(draft: str, sql: str, line: int) -> int:
    written, rendered = draft.rstrip().split("\n"), sql.split("\n")
    index = min(line, len(rendered)) - 1
    for tag, start, end, low, high in difflib.SequenceMatcher(None, written, rendered, False).get_opcodes():
        if low <= index < high:
            if tag == "equal" or end - start == high - low:
                return start + index - low + 1
            closest = difflib.get_close_matches(rendered[index], written[start:end] or written, 1, 0)[0]
            return written.index(closest, start if end > start else 0) + 1
    return line


def render(draft: str, label: str, names: Mapping[str, Callable[..., str] | str]) -> str:
    pieces, size = [], 0
    try:
        for piece in _Sandbox(undefined=jinja2.StrictUndefined).limited(draft).generate(names):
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
