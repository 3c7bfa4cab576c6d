"""The code location."""

from mantrix_assets.orchestration.definitions import code_location

defs = code_location()
