"""The folder that holds staging: immutable Parquet parts, and small documents that are replaced atomically."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mantrix_assets.errors import MantrixError

FORMAT = 1
_DOCUMENT = "state.json"
_IGNORE = "# Mantrix staging holds a copy of the source's data.\n*\n"


class DamagedError(MantrixError):
    """A document or one of its parts is not as it was written."""


class Slot:
    """The state of one stream or model: a document, and the parts that it names. To change it, hold its
    pipeline's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.location = str(folder)
        """Where it is kept, for messages."""

    def load(self) -> dict[str, Any] | None:
        try:
            return unsealed((self.folder / _DOCUMENT).read_bytes(), f"{self.location}/{_DOCUMENT}")
        except FileNotFoundError:
            return None

    def fetch(self, parts: Collection[str]) -> None:
        """Puts a fresh copy of these parts in `folder`, where the store keeps another."""

    def save(self, state: dict[str, Any], parts: Collection[str]) -> None:
        """Makes `state` current, then removes the files that it does not name."""
        with tempfile.NamedTemporaryFile(dir=self.create(), delete=False) as file:
            file.write(sealed(state))
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self.folder / _DOCUMENT)
        self.sweep(parts)

    def sweep(self, parts: Collection[str]) -> None:
        for path in self.folder.glob("*"):
            if path.name != _DOCUMENT and path.name not in parts:
                path.unlink(missing_ok=True)

    def create(self) -> Path:
        return _created(self.folder)

    def clear(self) -> None:
        (self.folder / _DOCUMENT).unlink(missing_ok=True)
        self.sweep(())


class Store:
    def __init__(self, root: Path | str) -> None:
        self.root = Path(root).expanduser().absolute()

    def slot(self, pipeline: str, group: str, name: str) -> Slot:
        """`group` is `raw` or a destination."""
        # The digest keeps names apart that the file system would not, and keeps them short.
        legible = re.sub(r"[^A-Za-z0-9_.]", "_", name)[:60]
        return Slot(self.root / pipeline / group / f"{legible}-{digest(name)[:8]}")

    @contextlib.contextmanager
    def lock(self, pipeline: str, waiting: Callable[[], None]) -> Iterator[None]:
        """Holds a pipeline's state. The operating system frees it when the process dies."""
        lock = FileLock(self._private(pipeline) / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            waiting()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def confirm_locks(self) -> None:
        """Raises if a lock has passed to another run, which a file's lock never does."""

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that is private to one run. Those left by killed runs are removed here."""
        parent = self._private(".scratch")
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

    def _private(self, name: str) -> Path:
        """A folder in the root that other accounts cannot enter, even if an archive restored it otherwise."""
        try:
            # A mounted volume may belong to another account.
            if _is_ours(_created(self.root)):
                with contextlib.suppress(PermissionError):
                    _close(self.root)
            return _close(_created(self.root / name))
        except OSError as error:
            raise MantrixError(
                f"Staging cannot be kept in {self.root}: {error.strerror}. "
                "Set MANTRIX_STAGING to a folder that this account owns."
            ) from None


def open_store(location: str) -> Store:
    """`location` is a folder, or s3://BUCKET/PREFIX."""
    if "://" not in location:
        return Store(location)
    try:
        from mantrix_assets.staging.s3 import S3Store
    except ModuleNotFoundError as error:
        raise MantrixError(
            f"MANTRIX_STAGING is a URL, which needs {error.name}. Install Mantrix with its `s3` extra."
        ) from None
    return S3Store(location)


def sealed(state: dict[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, "checksum": digest(state), "state": state}).encode()


def unsealed(content: bytes, location: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        stored = json.loads(content)
        if stored["format"] > FORMAT:
            raise MantrixError(f"{location} was written by a newer Mantrix. Upgrade this one.")
        state: dict[str, Any] = stored["state"]
        if stored["checksum"] == digest(state):
            return state
    raise DamagedError(f"{location} is damaged")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _created(folder: Path) -> Path:
    # `mkdir(parents=True)` would leave the parents open to everyone.
    if not folder.is_dir():
        _created(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _is_ours(root: Path) -> bool:
    """A folder that also holds other things, or is meant for everyone as /tmp is, keeps its permissions."""
    if (root / ".gitignore").exists():
        return (root / ".gitignore").read_bytes() == _IGNORE.encode()
    return not root.stat().st_mode & stat.S_ISVTX and not any(root.iterdir())


def _close(folder: Path) -> Path:
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_bytes(_IGNORE.encode())
    folder.chmod(0o700)
    return folder
