"""Strapi 5's Content API, as a source."""

from typing import Annotated

from pydantic import AfterValidator

from mantrix_assets.connectors.http import HttpSettings
from mantrix_assets.project.connections import ConnectionType, StreamOptions
from mantrix_assets.project.scalars import Flag, Names, Text


def _prefix(path: str) -> str:
    if not path.startswith("/") or set(path) & set("?#"):
        raise ValueError("expected a path such as /api")
    return path.rstrip("/")


class StrapiSettings(HttpSettings):
    api_prefix: Annotated[Text, AfterValidator(_prefix)] = "/api"
    api_ids: Names = ()
    """What to test and discover with a token that may not list the content types."""


class StrapiOptions(StreamOptions):
    drafts: Flag = False
    locales: Names = ()
    """Codes, or `all`. By default only the site's default locale."""


TYPE = ConnectionType(
    StrapiSettings,
    "mantrix_assets.connectors.strapi.connector:StrapiConnector",
    StrapiOptions,
    has_own_cursor=True,
)
