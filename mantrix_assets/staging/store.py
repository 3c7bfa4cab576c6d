"""The folder that holds staging: immutable Parquet parts, and small documents that are replaced atomically."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mantrix_assets.errors import MantrixError

FORMAT = 1
_DOCUMENT = "state.json"


class DamagedError(MantrixError):
    """A document or one of its parts is not as it was written."""


class Slot:
    """The state of one stream or model: a document, and the parts that it names."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self) -> dict[str, Any] | None:
        try:
            stored = json.loads((self.folder / _DOCUMENT).read_bytes())
            if stored["format"] > FORMAT:
                raise MantrixError(f"{self.folder} was written by a newer Mantrix. Upgrade this one.")
            state: dict[str, Any] = stored["state"]
            if stored["checksum"] == digest(state):
                return state
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            pass
        raise DamagedError(f"{self.folder / _DOCUMENT} is damaged")

    def save(self, state: dict[str, Any], parts: Collection[str]) -> None:
        """Makes `state` current, then removes the files that it does not name."""
        self.create()
        with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as file:
            json.dump({"format": FORMAT, "checksum": digest(state), "state": state}, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self.folder / _DOCUMENT)
        self.sweep(parts)

    def sweep(self, parts: Collection[str]) -> None:
        for path in self.folder.glob("*"):
            if path.name != _DOCUMENT and path.name not in parts:
                path.unlink(missing_ok=True)

    def create(self) -> Path:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.folder

    def clear(self) -> None:
        (self.folder / _DOCUMENT).unlink(missing_ok=True)
        self.sweep(())


class Store:
    def __init__(self, location: str) -> None:
        self.root = Path(location).absolute()

    def slot(self, pipeline: str, group: str, name: str) -> Slot:
        """`group` is `raw` or a destination."""
        # The digest keeps names apart that the file system would not, and keeps them short.
        legible = re.sub(r"[^A-Za-z0-9_.]", "_", name)[:60]
        return Slot(self._pipeline(pipeline) / group / f"{legible}-{digest(name)[:8]}")

    @contextlib.contextmanager
    def lock(self, pipeline: str, waiting: Callable[[], None]) -> Iterator[None]:
        """Holds a pipeline's state. The operating system frees it when the process dies."""
        folder = self._pipeline(pipeline)
        folder.mkdir(mode=0o700, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            waiting()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that is private to one run. Those left by killed runs are removed here."""
        parent = self._pipeline(".scratch")
        parent.mkdir(mode=0o700, exist_ok=True)
        with FileLock(parent / ".lock"):
            for left in parent.glob("run-*"):
                with contextlib.suppress(Timeout, OSError), FileLock(left / ".lock", blocking=False):
                    shutil.rmtree(left, ignore_errors=True)
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
            in_use = FileLock(folder / ".lock")
            in_use.acquire()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            in_use.release()

    def _pipeline(self, name: str) -> Path:
        if not self.root.exists():
            # It holds a copy of the source's data.
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.root / ".gitignore").write_text("*\n")
        return self.root / name


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
