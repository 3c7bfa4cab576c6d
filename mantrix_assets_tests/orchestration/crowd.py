"""A project of 200 pipelines, and a program that loads its definitions. The benchmark times it."""

import json

LOAD = """
import json, sys
from mantrix_assets import defs
repository = defs.get_repository_def()
repository.load_all_definitions()
print(json.dumps([len(repository.asset_graph.materializable_asset_keys), list(sys.modules)]))
"""


def declare_200_pipelines(project):
    kinds = {"postgres": "url", "mysql": "url", "mongodb": "url", "stripe": "token", "airtable": "token"}
    project.write(
        "connections.yaml",
        json.dumps({kind: {"type": kind, secret: {"env": "UNSET"}} for kind, secret in kinds.items()}),
    )
    streams = {f"public.t{number}": {"sync": "incremental", "cursor": "updated_at"} for number in range(5)}
    for number in range(200):
        declared = {
            "source": {"connection": list(kinds)[number % len(kinds)], "streams": streams},
            "destinations": {"replica": {"connection": "postgres", "copy": {"schema": f"s{number}"}}},
            "schedule": {"cron": f"{number % 60} */2 * * *"},
        }
        project.write(f"pipelines/p{number}/pipeline.yaml", json.dumps(declared))
