"""A Strapi site as a source."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from mantrix_assets.connectors.http.client import HttpError
from mantrix_assets.connectors.http.source import HttpSource
from mantrix_assets.connectors.source import Snapshot, Stream
from mantrix_assets.connectors.strapi import StrapiSettings
from mantrix_assets.connectors.strapi.client import StrapiClient
from mantrix_assets.connectors.strapi.entries import DeclaredReader, EntriesReader, api_id, scope
from mantrix_assets.connectors.strapi.inferred import InferredReader
from mantrix_assets.connectors.strapi.schema import Schemas, fetch_schemas
from mantrix_assets.errors import MantrixError, ProjectError
from mantrix_assets.project.connections import Connection


class StrapiConnector(HttpSource[StrapiClient]):
    TAKES_WHERE = True

    def __init__(self, connection: Connection) -> None:
        assert isinstance(connection.settings, StrapiSettings)
        super().__init__(StrapiClient(connection.settings))
        self._typed_in = connection.settings.api_ids
        self._scratch: Path | None = None
        self._lock = threading.Lock()
        self._fetched: list[Schemas | None] = []

    @property
    def location(self) -> str:
        return f"{self.client.base_url}{self.client.prefix}"

    def test(self) -> str:
        names, refused = self._api_ids(), []
        for name in names:
            try:
                self._probe(name)
            except HttpError as error:
                if error.status != 403:
                    raise
                refused.append(name)
        if missing := [name for name in refused if name in self._typed_in or refused == names]:
            raise MantrixError(f"Strapi knows the token, but it needs {scope(', '.join(missing))}.")
        readable = ", ".join(name for name in names if name not in refused) or "none"
        return " ".join(
            [
                f"Strapi 5. Readable content types: {readable}.",
                *([f"Not readable: {', '.join(refused)}."] if refused else []),
                *([] if self._schemas() else ["The token may not read schemas, so types come from values."]),
            ]
        )

    def discover(self) -> Sequence[str]:
        return [f"strapi.{name}" for name in self._api_ids()]

    def snapshot(self, scratch: Path) -> AbstractContextManager[Snapshot]:
        self._scratch, self._fetched = scratch, []
        return super().snapshot(scratch)

    def open(self, stream: Stream) -> EntriesReader:
        name, schemas = api_id(stream), self._schemas()
        if name == stream.name:
            raise ProjectError(f"a Strapi stream is `strapi.` and an API id, such as strapi.{name}.")
        if schemas and name not in schemas.types:
            raise self.unknown(stream)
        with self.client.naming(stream.name, scope(name)):
            if schemas is None:
                return InferredReader(self.client, stream, self._scratch)
            self._probe(name)
            return DeclaredReader(self.client, stream, schemas)

    def _probe(self, name: str) -> None:
        """Raises if the entries cannot be read. It sends no sort, which version 4 could fail on obscurely."""
        with self.client.naming(f"strapi.{name}"):
            self.client.find(name, {"pagination": {"pageSize": 1}})

    def _api_ids(self) -> list[str]:
        schemas = self._schemas()
        if schemas is None and not self._typed_in:
            raise ProjectError(
                "Strapi does not list its content types to this token. Name them in the connection's "
                "`api_ids`, or use a token with Content-type-builder's getContentTypes and getComponents. "
                "If it has those, check base_url and api_prefix."
            )
        return list(dict.fromkeys([*(schemas.types if schemas else ()), *self._typed_in]))

    def _schemas(self) -> Schemas | None:
        with self._lock:
            if not self._fetched:
                self._fetched.append(fetch_schemas(self.client))
            return self._fetched[0]
