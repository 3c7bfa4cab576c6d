"""Secrets are named or encrypted in project files, and revealed only when a connection opens."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import model_validator

from mantrix_assets.errors import ProjectError, protect
from mantrix_assets.project.scalars import Declared

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

KEY_VARIABLE = "MANTRIX_SECRET_KEY"


class Secret(Declared):
    env: str | None = None
    encrypted: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _never_plain(cls, value: Any) -> Any:
        if not isinstance(value, dict) or len(value) != 1:
            raise ValueError(
                "a secret cannot be plain text, or have a default. Write {env: NAME}, "
                "or store it encrypted with `mantrix connection add`"
            )
        if "env" in value and not str(value["env"]).isidentifier():
            raise ValueError("env takes the name of an environment variable, not its value")
        return value

    def reveal(self) -> str:
        if self.env is None:
            return protect(_decrypt(self.encrypted or ""))
        if not (value := os.environ.get(self.env, "").strip()):
            raise ProjectError(f"The environment variable {self.env} is not set. Set it, or add it to .env.")
        return protect(value)


def encrypt(secret: str) -> str:
    from cryptography.fernet import Fernet

    path = key_file()
    if not os.environ.get(KEY_VARIABLE) and not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(Fernet.generate_key())
    return _cipher().encrypt(secret.encode()).decode()


def key_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path("mantrix") / "secret.key"


def _decrypt(token: str) -> str:
    from cryptography.fernet import InvalidToken

    try:
        return _cipher().decrypt(token).decode()
    except (InvalidToken, ValueError):
        raise ProjectError(
            f"A secret in connections.yaml was encrypted with another key. Set {KEY_VARIABLE} to that key, "
            "or store the secret again with `mantrix connection add`."
        ) from None


def _cipher() -> "Fernet":
    from cryptography.fernet import Fernet

    key, origin = os.environ.get(KEY_VARIABLE), KEY_VARIABLE
    if not key:
        path = key_file()
        if not path.exists():
            raise ProjectError(f"There is no key for encrypted secrets. Set {KEY_VARIABLE}, or restore {path}.")
        if os.name == "posix" and path.stat().st_mode & 0o077:
            raise ProjectError(f"{path} is open to other users. Run `chmod 600 {path}`.")
        key, origin = path.read_text(), str(path)
    try:
        return Fernet(protect(key.strip()))
    except ValueError:
        raise ProjectError(
            f"{origin} is not a key of 32 bytes in base64. `openssl rand -base64 32` makes one."
        ) from None
