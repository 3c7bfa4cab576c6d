"""dlt in its fastest arrangement, as a script or as a Dagster module. It runs in the peers' environment."""

import json
import os

import dlt
from dlt.sources.sql_database import sql_database

job = json.loads(os.environ["BENCH_JOB"])
source = sql_database(
    job["source"].replace("mysql://", "mysql+pymysql://").replace("postgresql://", "postgresql+psycopg2://"),
    table_names=job["tables"],
    backend="connectorx",
    backend_kwargs={"return_type": "arrow_stream", "conn": job["source"]},
)
for resource in source.resources.values():
    resource.apply_hints(primary_key=job["key"], write_disposition={"disposition": "merge", "strategy": "upsert"})
    if job["cursor"]:
        resource.apply_hints(incremental=dlt.sources.incremental(job["cursor"]))
pipeline = dlt.pipeline(
    "bench", pipelines_dir="dlt", destination=dlt.destinations.postgres(job["destination"]), dataset_name="public"
)

if __name__ == "__main__":
    pipeline.run(source, loader_file_format="csv")
else:
    import dagster
    from dagster_dlt import DagsterDltResource, dlt_assets

    @dlt_assets(dlt_source=source, dlt_pipeline=pipeline)
    def assets(context: dagster.AssetExecutionContext, dlt: DagsterDltResource):
        yield from dlt.run(context=context, loader_file_format="csv")

    defs = dagster.Definitions([assets], resources={"dlt": DagsterDltResource()}, executor=dagster.in_process_executor)
