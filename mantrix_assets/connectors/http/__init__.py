"""What the connectors to HTTP services share. This module holds only settings, to stay light."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from mantrix_assets.project.connections import ConnectionSettings
from mantrix_assets.project.scalars import Text
from mantrix_assets.project.secrets import Secret


def _base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected an address such as https://api.example.com")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the address cannot hold a user, a password or a query. Put the secret in `token`")
    return url.rstrip("/")


BaseUrl = Annotated[Text, AfterValidator(_base_url)]


class HttpSettings(ConnectionSettings):
    token: Secret
    base_url: BaseUrl
