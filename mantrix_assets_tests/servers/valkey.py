import contextlib
import subprocess

import redis

from mantrix_assets_tests.servers import data_folder, free_port, install, wait_until

PASSWORD = "test-broker-4711"


@contextlib.contextmanager
def valkey_server():
    """Gives its URL."""
    program, port = install("valkey", "valkey-server=9") / "valkey-server", free_port()
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"
    with data_folder("valkey") as folder:
        options = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", PASSWORD, "--save", ""]
        process = subprocess.Popen([program, *options, "--logfile", "log"], cwd=folder)
        try:
            with redis.Redis.from_url(url) as client:
                wait_until(client.ping, "Valkey")
            yield url
        finally:
            process.kill()
            process.wait()
