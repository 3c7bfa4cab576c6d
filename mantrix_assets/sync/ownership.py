"""Who may write to a table."""

import contextlib
import re

from mantrix_assets.connectors.destination import Table
from mantrix_assets.errors import MantrixError
from mantrix_assets.project.pipeline import Model
from mantrix_assets.sync.workbench import Workbench


def check_ownership(bench: Workbench, model: Model, table: Table) -> None:
    location = bench.destination_connector(model).location
    if table.name in model.pipeline.source.streams and bench.source(model.pipeline).location == location:
        raise model.error(f"{table.name} is one of this pipeline's own streams. Write to another table.", "table")
    for other in (other for pipeline in bench.project.pipelines()[0] for other in pipeline.models):
        if other.path != model.path and (_owns(model) or _owns(other)) and _writes(bench, other, location, table):
            owner = model if _owns(model) else other
            raise model.error(
                f"{other.path} also writes to {table.name}, and {owner.path} removes the rows that are not its "
                "own. Give each model its own table, or use `deletes: keep` on both.",
                "table",
            )


def _owns(model: Model) -> bool:
    return model.declared.deletes is not None and model.declared.deletes.mode != "keep"


def _writes(bench: Workbench, model: Model, location: str, table: Table) -> bool:
    # Another pipeline's secret may be absent here, and its table may not exist yet.
    with contextlib.suppress(MantrixError):
        name = model.declared.table
        if not name or not model.live or bench.destination_connector(model).location != location:
            return False
        # Only a table without a schema in its name can go by a quite different one, such as an id.
        if "." in table.name and _last_part(name) != _last_part(table.name):
            return False
        return bench.destination(model).table(name).name == table.name
    return False


def _last_part(name: str) -> str:
    return re.sub(r'^.*\.|["`]', "", name).lower()
