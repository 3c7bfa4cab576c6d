import socket
import subprocess
import sys
import threading
import traceback

import pytest
from pymysql.constants import CLIENT

from mantrix_assets.connectors.mysql.address import parse
from mantrix_assets.connectors.mysql.link import Link
from mantrix_assets.errors import MantrixError, TransientError
from mantrix_assets_tests.servers import free_port


def test_the_settings_load_no_driver():
    code = "import sys, mantrix_assets.connectors.mysql; print({'pymysql', 'pyarrow', 'duckdb'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_connection_test_says_what_the_account_may_do(opened, source):
    assert opened(source.url).test().endswith("owner@% sees 0 tables. It may write.")
    user, password = source.name, "p@ss/wörd#4:?"
    source.run(f"create table t (id int); create user {user} identified by '{password}'")
    url = source.url_for(user, password)
    with pytest.raises(MantrixError, match="may not read any table"):
        opened(url.rpartition("/")[0]).test()
    with pytest.raises(MantrixError, match=r"to database.*Grant"):
        opened(url).test()
    source.run(f"create role {user}_role; grant select, insert on {source.name}.* to {user}_role")
    source.run(f"grant {user}_role to {user}; set default role {user}_role to {user}")
    assert opened(url).test().endswith("sees 1 table. To write, it needs UPDATE, DELETE, CREATE TEMPORARY TABLES.")


@pytest.mark.parametrize(
    ("url", "kind", "message"),
    [
        ("mysql://owner:plum-42@127.0.0.1:{port}", MantrixError, "Check the user and password"),
        ("mysql://owner:plum-42@127.0.0.1:{unused}", TransientError, "Check the host and port"),
        ("mysql://owner:plum-42/x@127.0.0.1:{port}", MantrixError, "percent-encode"),
        ("postgres://owner:plum-42@127.0.0.1:{port}", MantrixError, "Write mysql://"),
        ("mysql://owner:plum-42@127.0.0.1:{port}?sslmode=required", MantrixError, "Did you mean 'ssl-mode'"),
        ("mysql://owner:plum-42@127.0.0.1:{port}?ssl-mode=require", MantrixError, "Did you mean 'required'"),
        ("mysql://owner:plum-42@127.0.0.1:{port}?ssl-ca=absent.pem", MantrixError, "absent.pem, which is not a file"),
        ("mysql://owner:plum-42@127.0.0.1:{port}?connect-timeout=soon", MantrixError, "number of seconds"),
    ],
)
def test_a_faulty_url_is_explained_without_its_password(opened, mysql, url, kind, message):
    with pytest.raises(kind, match=f"Connection app: .*{message}") as raised:
        opened(url.format(port=mysql.port, unused=free_port())).test()
    assert "plum-42" not in "".join(traceback.format_exception(raised.value))


def test_a_port_that_stays_silent_times_out(opened):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(TransientError, match="timed out"):
        opened(f"mysql://owner:plum-42@127.0.0.1:{silent.getsockname()[1]}?connect-timeout=1").test()


def test_tls_options(opened, mysql, source):
    data = mysql.folder / "data"
    assert "with TLS" in opened(source.url).test()
    assert "without TLS" in opened(f"{source.url}?ssl-mode=DISABLED").test()
    assert "with TLS" in opened(f"{source.url}?ssl-mode=verify_ca&ssl-ca={data}/ca.pem").test()
    for options in (
        "ssl-mode=verify_ca",
        f"ssl-ca={data}/client-cert.pem",
        f"ssl-mode=verify_identity&ssl-ca={data}/ca.pem",
    ):
        with pytest.raises(MantrixError, match="certificate is not trusted"):
            opened(f"{source.url}?{options}").test()
    source.run(f"create user {source.name} identified by 'pw-5813' require x509; grant select on *.* to {source.name}")
    url = source.url_for(source.name, "pw-5813")
    with pytest.raises(MantrixError, match="requires TLS"):
        opened(url).test()
    assert "with TLS" in opened(f"{url}?ssl-cert={data}/client-cert.pem&ssl-key={data}/client-key.pem").test()


def test_required_tls_sends_nothing_to_a_server_without_it(opened, mysql):
    with socket.create_connection(("127.0.0.1", mysql.port)) as real:
        greeting = bytearray(real.recv(1024))
    # The capability flags follow the version, the connection's id and the first part of the salt.
    greeting[greeting.index(0, 5) + 15] &= ~(CLIENT.SSL >> 8)
    received = []

    def greet():
        with plain.accept()[0] as client:
            client.sendall(greeting)
            received.append(client.recv(1024))

    with socket.create_server(("127.0.0.1", 0)) as plain:
        (server := threading.Thread(target=greet)).start()
        with pytest.raises(MantrixError, match="SSL is required"):
            opened(f"mysql://owner:plum-42@127.0.0.1:{plain.getsockname()[1]}?ssl-mode=required").test()
        server.join()
    assert received == [b""]


def test_a_socket_can_stand_for_the_host(opened, mysql, source):
    url = source.url.replace(f"127.0.0.1:{mysql.port}", "")
    assert "It may write" in opened(f"{url}?socket={mysql.folder}/socket").test()


def test_connections_are_reused_within_the_limit_and_replaced_when_cut(opened, source):
    user = source.name
    source.run(f"create user {user} identified by 'pw-5813' with max_user_connections 2; grant select on *.* to {user}")
    connector, listed = opened(source.url_for(user, "pw-5813"), max_connections=2), []
    threads = [threading.Thread(target=lambda: listed.append(connector.discover())) for _ in range(12)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert listed == [[]] * 12
    source.run(f"alter user {user} with max_user_connections 9")
    for (id,) in source.rows(f"select id from information_schema.processlist where user = '{user}'"):
        source.run(f"kill {id}")
    assert connector.discover() == []


def test_server_wide_limits_do_not_cut_a_read_short(within, source, target):
    for database in (source, target):
        database.run("create table t (id int primary key, a int, b int)")
    source.run("insert into t (id) values (1), (2), (3); set global sql_select_limit = 2, global sql_safe_updates = 1")
    try:
        assert within.copy() == (3, 0, 0)
    finally:
        source.run("set global sql_select_limit = default, global sql_safe_updates = 0")


def test_no_file_is_ever_sent(source, tmp_path):
    (tmp_path / "private").write_text("from the disk\n")
    source.run("create table t (line text); set global local_infile = 1")
    link = Link(parse(source.url, tmp_path, "app"), "app")
    statement = f"load data local infile '{tmp_path}/private' into table t"
    try:
        link.load(statement, b"from memory\n", "t")
        link.run("commit", "t")
        with pytest.raises(RuntimeError, match="local_infile option is false"):
            link.run(statement, "t")
    finally:
        link.close()
        source.run("set global local_infile = 0")
    assert source.rows("select * from t") == [("from memory",)]
