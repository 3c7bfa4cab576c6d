"""What things are called in Dagster. Every name has a prefix, so that it cannot clash with a user's own."""

import hashlib
import re

import dagster as dg

from mantrix_assets.project.declared import RAW
from mantrix_assets.project.pipeline import Model, Pipeline

STEP_PREFIX = "mantrix_pipeline_"
PIPELINE_TAG_PREFIX = "mantrix/"
"""A run has one such tag for each pipeline in it, whose value says how far that pipeline got."""
TRIGGER_TAG = "mantrix.run/trigger"
ALIVE_TAG = "mantrix.run/alive_at"


def identifier(name: str, also: str = "") -> str:
    """Dagster can neither name nor select by other characters. The digest keeps apart what they told apart."""
    plain = re.sub(rf"[^A-Za-z0-9_{also}]", "_", name)
    return name if plain == name else f"{plain}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"


def asset_key(pipeline: str, group: str, name: str) -> dg.AssetKey:
    return dg.AssetKey([pipeline, group, identifier(name, also="-")])


def stream_key(pipeline: Pipeline, stream: str) -> dg.AssetKey:
    return asset_key(pipeline.name, RAW, pipeline.staged_names[stream])


def model_key(model: Model) -> dg.AssetKey:
    return asset_key(model.pipeline.name, model.destination, model.name)


def step_name(pipeline: str) -> str:
    return STEP_PREFIX + identifier(pipeline)


def job_name(pipeline: str) -> str:
    return f"mantrix_sync_{identifier(pipeline)}"


def pipeline_tag(pipeline: str) -> str:
    return PIPELINE_TAG_PREFIX + identifier(pipeline)


def resource_key(connection: str) -> str:
    return f"mantrix_{identifier(connection)}"
