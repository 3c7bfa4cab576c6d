"""The connection URL, with the TLS options of the `mysql` client."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from mantrix_assets.errors import ProjectError, suggest

_OPTIONS = ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket", "connect-timeout")
_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_FORM = "Write mysql://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any of @ : / ? # in the password."


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    socket: str | None
    user: str
    password: str = field(repr=False)
    database: str | None
    timeout: int
    tls: ssl.SSLContext | None
    needs_tls: bool

    @property
    def server(self) -> str:
        return self.socket or f"{self.host}:{self.port}"


def parse(url: str, folder: Path, where: str) -> Address:
    try:
        return _parse(url, folder)
    except ProjectError as error:
        raise ProjectError(f"{where}: {error}") from None


def _parse(url: str, folder: Path) -> Address:
    try:
        parts = urlsplit(url)
        port = parts.port or 3306
    except ValueError:
        raise ProjectError(f"the url is not valid. {_FORM}") from None
    is_mysql = parts.scheme.partition("+")[0] in ("mysql", "mariadb")
    if not (is_mysql and parts.username) or parts.fragment or "@" in parts.path:
        raise ProjectError(f"the url is not valid. {_FORM}")
    pairs = parse_qsl(parts.query, keep_blank_values=True)
    options = {name.lower().replace("_", "-"): value for name, value in pairs}
    for name in options.keys() - _OPTIONS:
        raise ProjectError(f"the url has the unknown option {name!r}. {suggest(name, _OPTIONS)}")
    if not (parts.hostname or options.get("socket")):
        raise ProjectError(f"the url names no host. {_FORM}")
    timeout = options.get("connect-timeout", "10")
    if not (timeout.isdecimal() and 0 < int(timeout) <= 3600):
        raise ProjectError("the url's connect-timeout must be a number of seconds from 1 to 3600.")
    mode = options.get("ssl-mode", "verify_ca" if "ssl-ca" in options else "preferred")
    mode = mode.lower().replace("-", "_")
    if mode not in _MODES:
        raise ProjectError(f"the url has the unknown ssl-mode {mode!r}. {suggest(mode, _MODES)}")
    return Address(
        host=parts.hostname or "localhost",
        port=port,
        socket=options.get("socket"),
        user=unquote(parts.username),
        password=unquote(parts.password or ""),
        database=unquote(parts.path.removeprefix("/")) or None,
        timeout=int(timeout),
        tls=None if mode == "disabled" else _context(mode, options, folder),
        needs_tls=mode not in ("disabled", "preferred"),
    )


def _context(mode: str, options: dict[str, str], folder: Path) -> ssl.SSLContext:
    files = {name: folder / options[name] for name in ("ssl-ca", "ssl-cert", "ssl-key") if name in options}
    for name, path in files.items():
        if not path.is_file():
            raise ProjectError(f"the url's {name} names {path}, which is not a file.")
    if "ssl-key" in files and "ssl-cert" not in files:
        raise ProjectError("the url has ssl-key without ssl-cert. Give both.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    try:
        if "ssl-ca" in files:
            context.load_verify_locations(files["ssl-ca"])
        elif mode.startswith("verify"):
            context.load_default_certs()
        else:
            context.verify_mode = ssl.CERT_NONE
        if "ssl-cert" in files:
            # The empty password keeps OpenSSL from prompting for one.
            context.load_cert_chain(files["ssl-cert"], files.get("ssl-key"), password="")
    except OSError as error:
        raise ProjectError(
            f"the url's {' or '.join(files)} cannot be used: {error}. Give unencrypted PEM files."
        ) from None
    return context
