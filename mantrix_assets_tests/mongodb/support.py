import contextlib

import bson
from bson.raw_bson import RawBSONDocument


def load(project, source, table, stream=None, sql="select * from {items}", **model):
    """One model over the stream `items` of a MongoDB or a PostgreSQL database."""
    schema = source.name if source.type == "mongodb" else "public"
    model = {"table": table, "sql": sql.replace("{items}", f"raw.{schema}__items"), **model}
    project.simple({f"{schema}.items": stream or {}}, {"items": model})


def counts(result):
    (model,) = result.models
    return model.inserted, model.updated, model.deleted


def warnings(result):
    return " ".join(warning for each in (*result.streams, *result.models) for warning in each.warnings)


def exactly(collection):
    """Each document's fields as BSON, so that types count as well as values."""
    options = bson.CodecOptions(RawBSONDocument, datetime_conversion=bson.DatetimeConversion.DATETIME_MS)
    found = collection.with_options(options).find().sort("_id")
    return [{name: bson.encode({"": value}) for name, value in document.items()} for document in found]


@contextlib.contextmanager
def failing(server, commands, mode, **how):
    """Has the server fail these commands, for the product's connections only."""
    data = {"failCommands": commands, "appName": "mantrix", **how}
    server.client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)
    try:
        yield
    finally:
        server.client.admin.command("configureFailPoint", "failCommand", mode="off")
