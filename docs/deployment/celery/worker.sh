#!/bin/sh
# One run per process, so that each loads the project as it is now and gives its memory back.
# No prefetching, so that a busy or dead worker holds no run that another could start.
exec celery --app dagster_celery.app worker --concurrency 2 --max-tasks-per-child 1 --disable-prefetch "$@"
