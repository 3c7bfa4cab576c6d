import os
import shutil
import subprocess

import psycopg
import pytest

from mantrix_assets_tests.servers import data_folder, free_port, unprivileged, wait_until
from mantrix_assets_tests.servers.postgres import PASSWORD


@pytest.fixture
def pooler(postgres):
    """Gives a database's URL through PgBouncer in transaction mode."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("pgbouncer is not installed")
    port = free_port()

    def url(database):
        return database.url.replace(f":{postgres.port}/", f":{port}/")

    with data_folder("pgbouncer") as folder:
        (folder / "users").write_text(f'"owner" "{PASSWORD}"\n')
        (folder / "settings").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\n"
            "server_round_robin = 1\nserver_reset_query_always = 1\n"
        )
        with subprocess.Popen([program, "-q", "settings"], cwd=folder, **unprivileged()) as process:
            try:
                address = f"postgresql://owner:{PASSWORD}@127.0.0.1:{port}/postgres"
                wait_until(lambda: psycopg.connect(address).close() is None, "PgBouncer")
                yield url
            finally:
                process.kill()
