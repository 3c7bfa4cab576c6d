"""The code location."""

from mantrix_assets.memory import spare_the_collector
from mantrix_assets.orchestration.definitions import code_location

spare_the_collector()
defs = code_location()
