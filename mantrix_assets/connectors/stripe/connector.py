"""The Stripe source."""

from collections.abc import Sequence

from mantrix_assets.connectors.http.source import HttpReader, HttpSource
from mantrix_assets.connectors.source import Stream
from mantrix_assets.connectors.stripe import StripeSettings, readers, streams
from mantrix_assets.connectors.stripe.client import StripeClient
from mantrix_assets.connectors.stripe.streams import Children, Listing
from mantrix_assets.errors import MantrixError
from mantrix_assets.project.connections import Connection

STREAMS = {f"stripe.{name}": declared for name, declared in streams.STREAMS.items()}
_READERS = {
    streams.ACCOUNT.path: readers.AccountReader,
    streams.BALANCE.path: readers.BalanceReader,
    streams.EVENTS.path: readers.EventReader,
    streams.INVOICE_ITEMS.path: readers.InvoiceItemReader,
}


class StripeConnector(HttpSource[StripeClient]):
    def __init__(self, connection: Connection) -> None:
        assert isinstance(connection.settings, StripeSettings)
        self._settings = connection.settings
        super().__init__(StripeClient(self._settings))
        if self._settings.account:
            self.client.headers["Stripe-Account"] = self._settings.account

    @property
    def location(self) -> str:
        return f"{self.client.base_url} {self._settings.account or 'own account'}, {self._mode} mode"

    def test(self) -> str:
        listings = {name: found for name, found in streams.STREAMS.items() if isinstance(found, Listing)}
        allowed = self.client.each(self._allows, listings.values())
        refused = [name for name, is_allowed in zip(listings, allowed, strict=True) if not is_allowed]
        if len(refused) == len(listings):
            raise MantrixError("Stripe knows this key, but it may read nothing. Give it read permissions.")
        found = f"Stripe in {self._mode} mode. The key may read"
        if not refused:
            return f"{found} every list."
        hint = " Incremental streams need events." if "events" in refused else ""
        return f"{found} every list but {', '.join(refused)}.{hint}"

    def discover(self) -> Sequence[str]:
        return list(STREAMS)

    def open(self, stream: Stream) -> HttpReader[StripeClient]:
        declared = STREAMS.get(stream.name)
        if declared is None:
            raise self.unknown(stream)
        if isinstance(declared, Children):
            return readers.ChildReader(self.client, stream, declared)
        return _READERS.get(declared.path, readers.ListingReader)(self.client, stream, declared)

    @property
    def _mode(self) -> str:
        return "live" if "_live_" in self._settings.token.reveal() else "test"

    def _allows(self, listing: Listing) -> bool:
        return self.client.allows(f"/v1/{listing.path}", {} if listing is streams.ACCOUNT else {"limit": 1})
