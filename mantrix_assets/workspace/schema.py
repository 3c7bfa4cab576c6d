"""JSON Schemas of the project files, so that editors complete and check them."""

import json
from typing import Any

from mantrix_assets.project.connections import BUILT_IN, connection_type
from mantrix_assets.project.declared import PipelineFile

_ENV = {"$ref": "#/$defs/FromEnv"}


def json_schema(file: str) -> str:
    """`file` is `pipeline` or `connections`."""
    return json.dumps(_pipeline() if file == "pipeline" else _connections(), indent=1)


def _pipeline() -> dict[str, Any]:
    """Adds the short forms that validators accept, which pydantic cannot see."""
    schema = PipelineFile.model_json_schema()
    shapes = schema["$defs"]
    for shape, setting, words in (
        ("DeclaredStream", "sync", ["full_table", "incremental"]),
        ("DeclaredModel", "dialect", ["duckdb", "postgres"]),
        ("DeclaredModel", "deletes", ["keep", "delete"]),
        ("Copy", "deletes", ["keep", "delete"]),
    ):
        shapes[shape]["properties"][setting]["anyOf"].insert(0, {"enum": words})
    for shape in ("DeclaredStream", "DeclaredModel"):
        shapes[shape]["type"] = ["object", "null"]
    shapes["AcceptedValues"]["properties"]["values"] = {"type": "array"}
    short = {"type": "object", "maxProperties": 1, "additionalProperties": {"type": "array"}}
    shapes["Check"]["properties"]["accepted_values"]["anyOf"].append(short)
    return schema


def _connections() -> dict[str, Any]:
    shapes, choices = dict[str, Any](), []
    for name in BUILT_IN:
        schema = connection_type(name).settings.model_json_schema()
        shapes |= schema.pop("$defs", {})
        choices.append({"if": {"properties": {"type": {"const": name}}}, "then": schema})
    kind = {"anyOf": [{"enum": list(BUILT_IN)}, {"type": "string"}, _ENV]}
    entry = {"type": "object", "required": ["type"], "properties": {"type": kind}, "allOf": choices}
    return {"$defs": shapes, "type": ["object", "null"], "additionalProperties": entry}
