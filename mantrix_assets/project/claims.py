"""Remembers that a table held no one else's rows when a model that deletes first wrote to it.

Staging may be thrown away and nothing may be left in a destination, so this is kept with the project: one
empty file for each model and table, which makes it safe to write from several runs and to merge in git.
"""

import hashlib
from pathlib import Path

from mantrix_assets.project.pipeline import Model


def claim_path(model: Model, location: str, table: str) -> Path:
    digest = hashlib.sha256(f"{location}\n{table}".encode()).hexdigest()[:16]
    return model.folder / "claims" / f"{model.name}.{digest}.v1"
