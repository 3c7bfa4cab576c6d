# Runs on Celery workers. The daemon, the webserver and every worker have a copy in their DAGSTER_HOME.
storage:
  postgres:
    postgres_db:
      # Plain `postgresql` selects psycopg 3, with which Dagster's runs fail.
      scheme: postgresql+psycopg2
      hostname: {env: DAGSTER_PG_HOST}
      port: {env: DAGSTER_PG_PORT}
      username: {env: DAGSTER_PG_USER}
      password: {env: DAGSTER_PG_PASSWORD}
      db_name: {env: DAGSTER_PG_DATABASE}
      params:
        # Dagster stores a run's times without a zone, and reads them back as UTC.
        options: -c timezone=UTC

run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker: {env: CELERY_BROKER_URL}
    backend: {env: CELERY_RESULT_BACKEND}

concurrency:
  runs:
    # The sum of the workers' --concurrency. Other runs wait in Dagster's queue, where they cannot time out.
    max_concurrent_runs: 4

run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  start_timeout_seconds: 600
  # Frees the place of a run that no schedule started, if its worker has died. Keep it above your longest sync.
  max_runtime_seconds: 86400

telemetry:
  enabled: false
