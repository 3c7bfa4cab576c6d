# Run history, schedules and the run queue in PostgreSQL. Point DAGSTER_HOME at a copy of this folder.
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

telemetry:
  enabled: false
