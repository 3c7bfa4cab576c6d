# Keeps run history in .dagster/, with or without DAGSTER_HOME.
storage:
  sqlite:
    base_dir: .dagster
telemetry:
  enabled: false
