"""Real database servers for the tests: installed from conda-forge, and started on free loopback ports."""

import asyncio
import contextlib
import os
import pwd
import shutil
import socket
import tempfile
import time
from pathlib import Path

from filelock import FileLock

# Outside the checkout, because the account that runs a server must be able to read its install.
INSTALLS = Path(os.environ.get("MANTRIX_TEST_SERVERS") or Path(tempfile.gettempdir(), f"mantrix-servers-{os.getuid()}"))


def install(name, *specs):
    """The `bin` folder of an environment that holds these packages."""
    prefix = INSTALLS / name
    INSTALLS.mkdir(mode=0o755, exist_ok=True)
    with FileLock(INSTALLS / f"{name}.lock"):
        done = prefix / "installed.txt"
        if not done.exists() or done.read_text() != " ".join(specs):
            asyncio.run(_install(prefix, specs))
            done.write_text(" ".join(specs))
    return prefix / "bin"


async def _install(prefix, specs):
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def unprivileged():
    """Arguments for `subprocess` that leave root, as which some servers refuse to run."""
    if os.getuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextlib.contextmanager
def data_folder(name):
    folder = Path(tempfile.mkdtemp(prefix=f"mantrix-{name}-"))
    if account := unprivileged():
        os.chown(folder, account["user"], account["group"])
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(ready, what, seconds=90):
    """Calls `ready` until it returns something true without raising."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if result := ready():
                return result
        except Exception as error:
            last = error
        time.sleep(0.05)
    raise TimeoutError(f"gave up waiting for {what}: {last}")
