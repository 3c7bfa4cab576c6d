"""Mantrix: ELT pipelines in YAML and plain SQL, as a Dagster code location."""

from typing import Any


# Dagster finds `defs` through `dir()`. It is built on first use, so the command starts without Dagster.
def __dir__() -> list[str]:
    return ["defs"]


def __getattr__(name: str) -> Any:
    if name == "defs":
        from mantrix_assets.definitions import defs

        return defs
    raise AttributeError(name)
