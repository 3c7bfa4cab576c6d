"""The only Dagster imports: resources, assets, checks, jobs, schedules and sensors."""
