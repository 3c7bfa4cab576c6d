"""The code location."""

from mantrix_assets.orchestration.definitions import build_definitions

defs = build_definitions()
