"""DuckDB macros that compute as PostgreSQL does. All are immutable, and each is created only where it is used."""

import re
from collections.abc import Iterable

from mantrix_assets.sql.macros import dates, documents, numbers, sequences
from mantrix_assets.sql.macros.registry import MACROS

__all__ = ["MACROS", "creation", "dates", "documents", "numbers", "sequences"]


def creation(names: Iterable[str]) -> str:
    """SQL that creates the macros among these functions, after those that they call."""
    ordered: dict[str, None] = {}

    def add(name: str) -> None:
        if name in MACROS and name not in ordered:
            for called in re.findall(r"\b(mx_\w+)\(", MACROS[name]):
                add(called)
            ordered[name] = None

    for name in sorted(names):
        add(name)
    return "".join(f"CREATE MACRO IF NOT EXISTS {name}{MACROS[name]};" for name in ordered)
