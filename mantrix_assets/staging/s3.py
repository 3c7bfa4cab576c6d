"""Staging in an S3-compatible store, with a local folder as a cache of its parts."""

import contextlib
import functools
import uuid
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from mantrix_assets.errors import MantrixError
from mantrix_assets.staging.bucket import CONNECTIONS, Bucket
from mantrix_assets.staging.lease import Lease, read_index
from mantrix_assets.staging.store import DamagedError, Slot, Store, digest, sealed, unsealed


@dataclass
class _Hold:
    lease: Lease
    parts: dict[Path, Collection[str]] = field(default_factory=dict)
    """What the current document names, for each slot that has been loaded or saved under this lock."""


class S3Slot(Slot):
    """Documents are immutable objects here, as parts are. The pipeline's index says which one is current."""

    def __init__(self, folder: Path, key: str, bucket: Bucket, holds: dict[str, _Hold]) -> None:
        super().__init__(folder)
        self._key, self._bucket, self._holds = key, bucket, holds
        self._pipeline = key.partition("/")[0]
        self.location = f"{bucket.location}/{key}"

    def load(self) -> dict[str, Any] | None:
        document = self._document()
        if hold := self._holds.get(self._pipeline):
            hold.parts[self.folder] = document["parts"] if document else ()
        return document["state"] if document else None

    def fetch(self, parts: Collection[str]) -> None:
        def download(name: str) -> None:
            # Another process may be reading the cache, so a part appears whole or not at all.
            arriving = self.folder / f"{uuid.uuid4().hex}.arriving"
            try:
                self._bucket.download(f"{self._key}/{name}", arriving)
                with contextlib.suppress(FileNotFoundError):
                    arriving.replace(self.folder / name)
            finally:
                arriving.unlink(missing_ok=True)

        self.create()
        _each(download, parts)
        if hold := self._holds.get(self._pipeline):
            # A part that the lock's next holder has replaced must not be reported as damage.
            hold.lease.renew()

    def save(self, state: dict[str, Any], parts: Collection[str]) -> None:
        self._replace(sealed({"state": state, "parts": sorted(parts)}), set(parts))

    def clear(self) -> None:
        self._replace(None, set())

    def _document(self) -> dict[str, Any] | None:
        hold, missing = self._holds.get(self._pipeline), None
        while True:
            index = hold.lease.index if hold else read_index(self._bucket, self._pipeline)[0]
            if (name := index.documents.get(self._key)) is None:
                return None
            if name == missing:
                raise DamagedError(f"{self.location}/{name} is missing")
            if stored := self._bucket.read(f"{self._key}/{name}"):
                return unsealed(stored.content, f"{self.location}/{name}")
            # A run may have replaced it since the index was read.
            missing = name
            if hold:
                hold.lease.renew()

    def _replace(self, document: bytes | None, parts: set[str]) -> None:
        hold = self._holds.get(self._pipeline)
        assert hold, "a slot changes only under its pipeline's lock"
        hold.lease.confirm()
        # Listing comes before publishing, which proves that the lock was still held. However late the removals
        # below arrive, they cannot touch an object of the next holder's.
        held = self._bucket.names(self._key)
        _each(functools.partial(self._upload, inherited=hold.parts.get(self.folder, ())), parts - held)
        name = None
        if document:
            name = f"{uuid.uuid4().hex}.json"
            self._bucket.write(f"{self._key}/{name}", document)
        hold.lease.publish(self._key, name)
        hold.parts[self.folder] = parts
        self.sweep(parts)
        _each(lambda unused: self._bucket.remove(f"{self._key}/{unused}"), held - parts)

    def _upload(self, name: str, inherited: Collection[str]) -> None:
        try:
            with (self.folder / name).open("rb") as file:
                self._bucket.write(f"{self._key}/{name}", file)
        except FileNotFoundError:
            # A part that was already lost is noticed by whoever needs it.
            if name not in inherited:
                raise MantrixError(f"{self.folder / name} was removed during the run. Run again.") from None


class S3Store(Store):
    def __init__(self, location: str) -> None:
        self._bucket = Bucket(location)
        self._holds: dict[str, _Hold] = {}
        self._check_once = functools.cache(self._bucket.check_conditional_writes)
        super().__init__(platformdirs.user_cache_path("mantrix") / digest(self._bucket.location)[:16])

    def slot(self, pipeline: str, group: str, name: str) -> Slot:
        folder = super().slot(pipeline, group, name).folder
        return S3Slot(folder, folder.relative_to(self.root).as_posix(), self._bucket, self._holds)

    @contextlib.contextmanager
    def lock(self, pipeline: str, waiting: Callable[[], None]) -> Iterator[None]:
        """Holds a pipeline's state on every machine. It runs out soon after the process dies."""
        self._check_once()
        hold, waiting = _Hold(Lease(self._bucket, pipeline)), functools.cache(waiting)
        # The file's lock guards this machine's cache, even from a run that has lost its lease.
        with super().lock(pipeline, waiting), hold.lease.held(waiting):
            self._holds[pipeline] = hold
            try:
                yield
            finally:
                del self._holds[pipeline]
                # Other machines replace parts too, and a slot that is only read here is never saved here.
                for folder, parts in hold.parts.items():
                    Slot(folder).sweep(parts)

    def confirm_locks(self) -> None:
        for hold in list(self._holds.values()):
            hold.lease.confirm()


def _each(action: Callable[[str], None], names: Collection[str]) -> None:
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(action, names))
