"""Mantrix: ELT pipelines in YAML and plain SQL, as a Dagster code location."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mantrix_assets.orchestration.component import MantrixComponent as MantrixComponent
    from mantrix_assets.orchestration.definitions import build_definitions as build_definitions

# These are imported on first use, so that the command starts without Dagster.
_MODULES = {
    "defs": "definitions",
    "build_definitions": "orchestration.definitions",
    "MantrixComponent": "orchestration.component",
}


def __dir__() -> list[str]:
    """Dagster looks through these for the code location."""
    return ["defs"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
