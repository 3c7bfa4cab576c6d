# Keeps run history in .dagster/, with or without DAGSTER_HOME. This is Dagster's SQLite storage, tuned for many assets.
storage:
  custom:
    module: mantrix_assets.orchestration.storage
    class: SqliteStorage
    config: {base_dir: .dagster}
telemetry:
  enabled: false
nux:
  enabled: false
