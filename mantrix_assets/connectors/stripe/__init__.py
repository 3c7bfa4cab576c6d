"""Stripe, as a source."""

from typing import Annotated

from pydantic import Field

from mantrix_assets.connectors.http import BaseUrl, HttpSettings
from mantrix_assets.project.connections import ConnectionType
from mantrix_assets.project.scalars import Text


class StripeSettings(HttpSettings):
    base_url: BaseUrl = "https://api.stripe.com"
    account: Annotated[Text, Field(pattern=r"^acct_[A-Za-z0-9]+$")] | None = None
    """A connected account to read instead of the key's own."""


TYPE = ConnectionType(StripeSettings, "mantrix_assets.connectors.stripe.connector:StripeConnector", has_own_cursor=True)
