"""The result of an aggregation as raw BSON, a reply at a time."""

import contextlib
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import bson
import numpy as np
from bson.raw_bson import RawBSONDocument
from pymongo import ReadPreference
from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from mantrix_assets.connectors.mongodb.client import Client, Document
from mantrix_assets.connectors.mongodb.elements import Buffer

# Replies of a few megabytes decode faster than the 16 MB that the server would send.
_DOCUMENTS = 8192
_UNDECODED = bson.CodecOptions(RawBSONDocument)


def aggregate(
    client: Client, collection: Collection[Document], pipeline: Sequence[Document], options: Mapping[str, Any]
) -> Generator[Buffer, None, None]:
    """The next reply arrives while the caller works on this one."""
    with client.explaining(collection.full_name, "find"):
        # A cursor lives on one server, and only the driver can return to one of several routers or secondaries.
        has_one_server = collection.read_preference == ReadPreference.PRIMARY and not client.is_sharded
        replies = (_by_command if has_one_server else _by_cursor)(collection, pipeline, options)
        with contextlib.closing(replies), ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(next, replies, None)
            while (reply := coming.result()) is not None:
                coming = ahead.submit(next, replies, None)
                yield reply


def _by_cursor(
    collection: Collection[Document], pipeline: Sequence[Document], options: Mapping[str, Any]
) -> Generator[Buffer, None, None]:
    with collection.aggregate_raw_batches(pipeline, batchSize=_DOCUMENTS, **options) as cursor:
        for batch in cursor:
            yield Buffer(cast(bytes, batch))


def _by_command(
    collection: Collection[Document], pipeline: Sequence[Document], options: Mapping[str, Any]
) -> Generator[Buffer, None, None]:
    """Even the driver's raw cursor makes an object of each document, which takes as long as all our decoding."""
    database, name, cursor_id = collection.database, collection.name, 0
    concern = {"readConcern": collection.read_concern.document} if collection.read_concern.level else {}
    command = {"aggregate": name, "pipeline": pipeline, "cursor": {"batchSize": _DOCUMENTS}, **concern, **options}
    with database.client.start_session(causal_consistency=False) as session:
        try:
            while True:
                reply = Buffer(database.command(command, session=session, codec_options=_UNDECODED)["cursor"].raw)
                fields = reply.fields(np.zeros(1, np.int64))
                (cursor_id,) = reply.values(fields[b"id"])
                reply.use_array(fields.get(b"firstBatch") or fields[b"nextBatch"])
                yield reply
                if not cursor_id:
                    return
                command = {"getMore": cursor_id, "collection": name, "batchSize": _DOCUMENTS}
        except GeneratorExit:
            if cursor_id:
                with contextlib.suppress(PyMongoError):
                    database.command({"killCursors": name, "cursors": [cursor_id]}, session=session)
            raise
