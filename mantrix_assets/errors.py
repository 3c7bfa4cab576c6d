"""The errors that users see, and the scrubbing that keeps secrets out of them."""

import difflib
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote


class MantrixError(Exception):
    """Says where, what and how to fix it. Shown without a traceback."""

    def __str__(self) -> str:
        return scrub(super().__str__())


class ProjectError(MantrixError):
    """A mistake in the project's files."""


class TransientError(MantrixError):
    """A fault that may pass, such as a cut connection. The read or delivery is tried again."""


class MissingTableError(MantrixError):
    """The destination has no such table."""


class UniqueClashError(MantrixError):
    """A written row collides with another on a unique key."""


_secrets: set[str] = set()
_PASSWORDS = (
    re.compile(r"://[^:/@]*:(.+)@"),
    re.compile(r"(?:password|secret|token)\w*\s*=\s*('[^']*'|[^\s&]+)", re.IGNORECASE),
)


def protect(secret: str) -> str:
    """Has `scrub` remove this secret, and any password inside it, from now on."""
    parts = [found.strip("'") for pattern in _PASSWORDS for found in pattern.findall(secret)]
    # A driver that cannot parse an unescaped password quotes it in pieces.
    pieces = [piece for part in parts for piece in re.split(r"[@/:?#]", part) if len(piece) > 3]
    for part in (secret, *parts, *pieces):
        _secrets.update({part, unquote(part), quote(unquote(part), safe="")} - {""})
    return secret


def scrub(text: str) -> str:
    for secret in sorted(_secrets.copy(), key=len, reverse=True):
        # A very short password is hidden only as a whole word, or no message would stay legible.
        pattern = re.escape(secret) if len(secret) > 3 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "***", text)
    return text


def explain(error: BaseException) -> str:
    """The text of any error, safe to show and to store."""
    if isinstance(error, MantrixError):
        return str(error)
    return scrub(f"{type(error).__name__}: {error}")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the right one."""
    names = {candidate.lower(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {names[close[0]]!r}?"
    shown = sorted(names.values())
    if not shown:
        return "There are none."
    return f"Choose from: {', '.join(shown[:20])}{', ...' if len(shown) > 20 else ''}."
