"""Airtable, as a source and as a destination."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from mantrix_assets.connectors.http import BaseUrl, HttpSettings
from mantrix_assets.project.connections import ConnectionType, StreamOptions
from mantrix_assets.project.scalars import Names, Text


def _base_id(base: str) -> str:
    if not re.fullmatch(r"app[A-Za-z0-9]+", base):
        raise ValueError("expected a base's id, which starts with `app` and is the first part of its address")
    return base


class AirtableSettings(HttpSettings):
    base_url: BaseUrl = "https://api.airtable.com"
    base: Annotated[Text, AfterValidator(_base_id)] | None = None


class AirtableOptions(StreamOptions):
    columns: dict[str, Text] = Field(default_factory=dict)
    """Column names, each with the id of its field."""
    as_json: Names = ()
    """Columns to read as JSON, whatever their field's type."""


TYPE = ConnectionType(
    AirtableSettings,
    "mantrix_assets.connectors.airtable.connector:AirtableConnector",
    AirtableOptions,
    is_destination=True,
    has_own_cursor=True,
)
