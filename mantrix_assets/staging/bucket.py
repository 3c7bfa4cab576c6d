"""Objects under one prefix of an S3-compatible store. The endpoint and credentials come from AWS's usual
variables and files."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import boto3
from botocore import exceptions
from botocore.config import Config

from mantrix_assets.errors import MantrixError, TransientError

ATTEMPTS = 4
CONNECTIONS = 8
_LOCATION = re.compile(r"s3://([\w.-]+)((?:/[^/?#@:]+)*)/*", re.ASCII)
_CUT = (
    exceptions.ConnectionError,
    exceptions.ConnectionClosedError,
    exceptions.ReadTimeoutError,
    exceptions.ResponseStreamingError,
    exceptions.IncompleteReadError,
)
_SETTINGS = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_DEFAULT_REGION and AWS_ENDPOINT_URL"
_UNCONDITIONAL = (
    "does not enforce conditional writes (If-Match and If-None-Match), so two runs could overwrite each "
    "other's state. Upgrade the store, or set MANTRIX_STAGING to another."
)


@dataclass(frozen=True)
class Stored:
    content: bytes
    tag: str
    age: float
    """Seconds since it was written, by the store's clock, so that the machines' clocks need not agree."""


class Bucket:
    def __init__(self, location: str) -> None:
        if not (match := _LOCATION.fullmatch(location)):
            # It is not quoted, since it may hold a credential.
            raise MantrixError(
                "MANTRIX_STAGING must be a folder or s3://BUCKET/PREFIX. Credentials go in AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and the address of a store other than Amazon's in AWS_ENDPOINT_URL."
            )
        self.location = location.rstrip("/")
        self._name, self._prefix = match[1], f"{match[2]}/"[1:]
        config = Config(
            connect_timeout=5,
            read_timeout=20,
            retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
            max_pool_connections=5 * CONNECTIONS,
        )
        with self._explaining():
            self._client = boto3.Session().client("s3", config=config)

    def read(self, key: str) -> Stored | None:
        with self._explaining(), contextlib.suppress(self._client.exceptions.NoSuchKey):
            answer = self._client.get_object(**self._at(key))
            now = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
            return Stored(answer["Body"].read(), answer["ETag"], (now - answer["LastModified"]).total_seconds())
        return None

    def download(self, key: str, path: Path) -> None:
        """Does nothing if there is no such object."""
        with self._explaining(), contextlib.suppress(self._client.exceptions.NoSuchKey):
            body = self._client.get_object(**self._at(key))["Body"]
            with contextlib.closing(body), path.open("wb") as file:
                shutil.copyfileobj(body, file, 1 << 20)

    def write(self, key: str, content: bytes | IO[bytes]) -> None:
        with self._explaining():
            self._client.put_object(**self._at(key), Body=content)

    def swap(self, key: str, content: bytes, tag: str | None) -> str | None:
        """Writes only over the version with this tag or, given None, where there is no object. Gives the new
        tag, or None if refused. A write that was sent twice may be refused because its first copy arrived."""
        condition: dict[str, Any] = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        with self._explaining():
            try:
                return self._client.put_object(**self._at(key), Body=content, **condition)["ETag"]
            except exceptions.ClientError as error:
                if _code(error) in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                    return None
                if _code(error) == "NotImplemented":
                    raise MantrixError(f"The store of {self.location} {_UNCONDITIONAL}") from None
                raise

    def names(self, folder: str) -> set[str]:
        prefix = f"{self._prefix}{folder}/"
        with self._explaining():
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix)
            return {each["Key"].removeprefix(prefix) for page in pages for each in page.get("Contents", ())}

    def remove(self, key: str) -> None:
        with self._explaining():
            self._client.delete_object(**self._at(key))

    def check_conditional_writes(self) -> None:
        """Some stores accept the conditions and ignore them."""
        probe = ".conditional-writes"
        # The first write may be the one that creates it.
        overwrote = self.swap(probe, b"", None) and self.swap(probe, b"", None)
        if overwrote or self.swap(probe, b"", f'"{"0" * 32}"'):
            raise MantrixError(f"The store of {self.location} {_UNCONDITIONAL}")

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Gives only the kind of fault, because the library's and the store's own words may quote a credential."""
        subject = f"Staging at {self.location}"
        try:
            yield
        except exceptions.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status >= 500 or status == 429 or _code(error) == "RequestTimeout":
                raise TransientError(f"{subject} is not available ({_code(error)}). Run again later.") from None
            fix = f"{_SETTINGS}, and that the account may list, get, put and delete objects there."
            if _code(error) == "NoSuchBucket":
                fix = "Create the bucket, or correct MANTRIX_STAGING."
            raise MantrixError(f"{subject} refused {error.operation_name} ({_code(error)}). {fix}") from None
        except _CUT as error:
            host = urlsplit(self._client.meta.endpoint_url).hostname
            raise TransientError(
                f"{subject} cannot be reached on {host} ({type(error).__name__}). "
                "Check AWS_ENDPOINT_URL and the network."
            ) from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise MantrixError(f"{subject} cannot be used ({type(error).__name__}). {_SETTINGS}.") from None


def _code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
