"""A pipeline's lock in an object store.

One object, the index, names both the lock's holder and the current document of every slot, and is only ever
replaced by a conditional write. So the write that takes a lock over is also what makes its former holder's
next save fail. Clocks decide when that happens, and never whether it is safe.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace

from mantrix_assets.errors import MantrixError, TransientError
from mantrix_assets.staging.bucket import Bucket, Stored
from mantrix_assets.staging.store import DamagedError, sealed, unsealed

LEASE_SECONDS: float = 30
_RENEWALS = 6
"""In each lease, so that a few may fail."""
_MOST_REFUSALS = 5


class LockLostError(MantrixError):
    pass


@dataclass(frozen=True)
class Index:
    documents: dict[str, str] = field(default_factory=dict)
    """The name of each slot's document."""
    holder: str | None = None
    seconds: float = 0
    """How long the lock lasts after this write."""
    writes: int = 0
    """An object's tag is a hash of its content, so no two versions may be alike."""


def read_index(bucket: Bucket, pipeline: str) -> tuple[Index, Stored | None]:
    if (stored := bucket.read(_key(pipeline))) is None:
        return Index(), None
    try:
        return Index(**unsealed(stored.content, f"{bucket.location}/{_key(pipeline)}")), stored
    except DamagedError as error:
        # Starting afresh unasked would drop the rows that `keep_deleted` has kept.
        raise MantrixError(f"{error}. Restore it, or delete it to read every stream in full.") from None


class Lease:
    def __init__(self, bucket: Bucket, pipeline: str) -> None:
        self._bucket, self._pipeline = bucket, pipeline
        self._name = uuid.uuid4().hex
        self._writing = threading.Lock()
        self._is_lost = False

    @contextlib.contextmanager
    def held(self, waiting: Callable[[], None]) -> Iterator[None]:
        while not self._take():
            waiting()
            time.sleep(LEASE_SECONDS / 30)
        over = threading.Event()
        renewing = threading.Thread(target=self._renew_until, args=[over], daemon=True)
        renewing.start()
        try:
            yield
        finally:
            over.set()
            renewing.join()
            # A lock that cannot be given back runs out.
            with contextlib.suppress(MantrixError):
                self._write(lambda index: replace(index, holder=None))

    def publish(self, slot: str, document: str | None) -> None:
        """Makes a document current, or raises. When it returns, the lock has been held without a break."""

        def change(index: Index) -> Index:
            others = {name: each for name, each in index.documents.items() if name != slot}
            return replace(index, documents=others | ({slot: document} if document else {}))

        self._write(change)

    def confirm(self) -> None:
        """Asks the store only if renewals have been failing, or this process has stood still."""
        if self._is_lost or time.monotonic() - self._renewed > LEASE_SECONDS / 2:
            self.renew()

    def renew(self) -> None:
        self._write(replace)

    def _take(self) -> bool:
        index, stored = read_index(self._bucket, self._pipeline)
        # The store's times are in whole seconds.
        if stored and index.holder not in (None, self._name) and stored.age < index.seconds + 1:
            return False
        self.index, self._tag = index, stored.tag if stored else None
        self._writes = index.writes
        return self._swap(replace(index, holder=self._name, seconds=LEASE_SECONDS))

    def _renew_until(self, over: threading.Event) -> None:
        while not over.wait(LEASE_SECONDS / _RENEWALS):
            with contextlib.suppress(MantrixError):
                self.renew()

    def _write(self, change: Callable[[Index], Index]) -> None:
        with self._writing:
            for _ in range(_MOST_REFUSALS):
                if self._is_lost:
                    raise LockLostError(
                        f"This run lost its lock on pipeline {self._pipeline} in {self._bucket.location}, so it "
                        f"stopped. That happens when it stalls or is cut off for {LEASE_SECONDS:g} seconds. "
                        "The next run carries on."
                    )
                if self._swap(change(self.index)):
                    return
                # A write of our own may have arrived although its answer did not.
                found, stored = read_index(self._bucket, self._pipeline)
                self._is_lost, self._tag = found.holder != self._name, stored.tag if stored else None
        raise TransientError(f"Staging at {self._bucket.location} keeps refusing writes. Run again later.")

    def _swap(self, index: Index) -> bool:
        self._writes += 1
        index, sent = replace(index, writes=self._writes), time.monotonic()
        if tag := self._bucket.swap(_key(self._pipeline), sealed(asdict(index)), self._tag):
            self.index, self._tag, self._renewed = index, tag, sent
        return tag is not None


def _key(pipeline: str) -> str:
    return f"{pipeline}/index.json"
