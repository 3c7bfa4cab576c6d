"""Asana, as a source."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from mantrix_assets.connectors.http import BaseUrl, HttpSettings
from mantrix_assets.project.connections import ConnectionType
from mantrix_assets.project.scalars import Count, Flag, FromEnv, from_env

Gid = Annotated[
    str,
    Field(pattern=r"^\d+$"),
    BeforeValidator(lambda value: str(from_env(value)), json_schema_input_type=str | int | FromEnv),
]


class AsanaSettings(HttpSettings):
    base_url: BaseUrl = "https://app.asana.com/api/1.0"
    workspace: Gid | None = None
    """By default every workspace of the token's user is read."""
    requests_per_minute: Count = 150
    """The free plan's limit. Paid plans allow 1,500."""
    tasks_outside_projects: Flag = True
    """Finding them takes a listing for each user."""


TYPE = ConnectionType(AsanaSettings, "mantrix_assets.connectors.asana.connector:AsanaConnector", has_own_cursor=True)
