"""One connection to the server.

PyMySQL connects, authenticates and runs statements. Bulk rows bypass its cursors, which build a Python object
for each value, and its `LOAD DATA LOCAL`, which sends whatever file the server names. This is the only module
that touches its packet layer.
"""

import contextlib
import struct
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from socket import SHUT_RDWR
from typing import Any, cast

import pymysql
from pymysql.constants import CLIENT, COMMAND, CR
from pymysql.protocol import FieldDescriptorPacket

from mantrix_assets.connectors.mysql.address import Address
from mantrix_assets.connectors.mysql.failures import explained, failure
from mantrix_assets.connectors.mysql.packets import Chunk, Splitter, WireColumn

# Each of these has a server-wide default that could change a result or cut a long transfer short.
_SESSION = """
    SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
        autocommit = 0, completion_type = 0, foreign_key_checks = 1, unique_checks = 1, sql_notes = 0,
        sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_safe_updates = 0,
        sql_auto_is_null = 0, net_read_timeout = 28800, net_write_timeout = 28800,
        wait_timeout = 28800, lock_wait_timeout = 600, {}
"""
_UNSAFE_FOR_BINLOG = 1592
_FILE_PACKET_BYTES = 2**18
_DRAINED_CHUNKS = 16


@dataclass(frozen=True)
class Server:
    version: str
    packet_bytes: int

    @property
    def is_mariadb(self) -> bool:
        return "mariadb" in self.version.lower()


class Link:
    def __init__(self, address: Address, where: str) -> None:
        self._driver = cast(Any, pymysql.Connection)(
            host=address.host,
            port=address.port,
            unix_socket=address.socket,
            user=address.user,
            password=address.password.encode(),
            database=address.database,
            charset="utf8mb4",
            ssl=address.tls,
            ssl_disabled=address.tls is None,
            connect_timeout=address.timeout,
            read_timeout=address.timeout,
            # With `local_infile` left off, the driver itself refuses every request for a file.
            client_flag=CLIENT.LOCAL_FILES | CLIENT.FOUND_ROWS | CLIENT.MULTI_STATEMENTS,
            program_name="mantrix",
            defer_connect=True,
        )
        self.is_reading = False
        self._driver._ssl_required = address.needs_tls
        with explained(where):
            self._driver.connect()
        self._driver._read_timeout = None
        self.server = Server(*self.rows("SELECT @@version, @@max_allowed_packet", where)[0])
        # Without this, a long list of keys is not looked up in the index.
        ranges = "in_predicate_conversion_threshold" if self.server.is_mariadb else "range_optimizer_max_mem_size"
        self.run(_SESSION.format(f"{ranges} = 0"), where)
        self.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; ROLLBACK", where)

    @property
    def is_open(self) -> bool:
        return bool(self._driver.open)

    def close(self) -> None:
        """Also wakes a thread that is waiting for the server."""
        if self.is_open:
            with contextlib.suppress(OSError):
                self._driver._sock.shutdown(SHUT_RDWR)
            self._driver._force_close()

    def rows(self, sql: str, where: str) -> list[Any]:
        with self._command(where):
            self._driver.query(sql)
            return list(self._driver._result.rows or ())

    def run(self, sql: str | bytes, where: str) -> int:
        """Runs statements up to the first that fails, and counts the rows that they matched."""
        with self._command(where):
            count: int = self._driver.query(sql)
            while self._driver._result.has_next:
                count += self._driver.next_result()
            return count

    def load(self, sql: str, content: bytes, where: str) -> int:
        """Answers `LOAD DATA LOCAL` with this content, whichever file is asked for. A warning is an error."""
        with self._command(where):
            self._driver._execute_command(COMMAND.COM_QUERY, sql)
            if not self._driver._read_packet().is_load_local_packet():
                raise pymysql.InternalError(CR.CR_COMMANDS_OUT_OF_SYNC, "The server asked for no rows")
            size = min(_FILE_PACKET_BYTES, self.server.packet_bytes // 2)
            for start in range(0, len(content), size):
                self._driver.write_packet(content[start : start + size])
            self._driver.write_packet(b"")
            done = self._driver._read_ok_packet()
        for _, code, message in self.rows("SHOW WARNINGS", where) if done.warning_count else ():
            if code != _UNSAFE_FOR_BINLOG:
                raise failure(where, code, message)
        return int(done.affected_rows)

    def chunks(self, sql: str, where: str) -> Generator[Chunk, None, None]:
        """The rows of one query, as the server sent them. The next chunk arrives while this one is in use.

        A prepared statement costs the server a third less than a text result, keeps every bit of a float, and
        cannot hold a second statement.
        """
        with self._command(where):
            statement, columns = self._execute(sql, where)
            splitter = Splitter(columns, self._receive)
            receiver, self.is_reading = ThreadPoolExecutor(1), True
            try:
                coming = receiver.submit(splitter.next)
                while chunk := coming.result():
                    coming = receiver.submit(splitter.next)
                    yield chunk
            except GeneratorExit:
                # Reading a short remainder keeps the snapshot alive for the other streams.
                with contextlib.suppress(pymysql.MySQLError):
                    for _ in range(_DRAINED_CHUNKS):
                        receiver.submit(splitter.next).result()
                raise
            finally:
                self.is_reading = False
                if splitter.is_done and self.is_open:
                    self._driver._execute_command(COMMAND.COM_STMT_CLOSE, statement)
                else:
                    self.close()
                receiver.shutdown()

    def _command(self, where: str) -> contextlib.AbstractContextManager[None]:
        if self.is_reading:
            raise RuntimeError("The previous result has not been read to its end.")
        return explained(where)

    def _execute(self, sql: str, where: str) -> tuple[bytes, list[WireColumn]]:
        self._driver._execute_command(COMMAND.COM_STMT_PREPARE, sql)
        statement, columns, parameters = struct.unpack_from("<x4sHH", self._driver._read_packet().get_all_data())
        self._definitions(parameters)
        self._definitions(columns)
        if parameters:
            raise failure(where, 1064, "The query has a ? outside quotes")
        self._driver._execute_command(COMMAND.COM_STMT_EXECUTE, statement + struct.pack("<BI", 0, 1))
        return statement, self._definitions(self._driver._read_packet().read_length_encoded_integer())

    def _definitions(self, count: int) -> list[WireColumn]:
        packets = [self._driver._read_packet(FieldDescriptorPacket) for _ in range(count)]
        if count:
            self._driver._read_packet()
        return [WireColumn(packet.type_code, packet.flags) for packet in packets]

    def _receive(self, size: int) -> bytes:
        try:
            received: bytes = self._driver._rfile.read1(size)
        except (OSError, ValueError, AttributeError):
            # The last two come from a link that another thread has closed.
            received = b""
        if not received:
            raise pymysql.OperationalError(CR.CR_SERVER_LOST, "The connection was lost during the read")
        return received
