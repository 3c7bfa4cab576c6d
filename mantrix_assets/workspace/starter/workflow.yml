# Set the repository secret MANTRIX_ENV to the lines of production's .env file, MANTRIX_SECRET_KEY among them.
name: mantrix
on:
  pull_request:
  push:
permissions:
  contents: read
env:
  MANTRIX_READ_ONLY: "1"
jobs:
  mantrix:
    if: github.event_name == 'pull_request' || github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    concurrency: mantrix-${{ github.ref }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt
      - run: printenv DOTENV > .env
        env:
          DOTENV: ${{ secrets.MANTRIX_ENV }}
      - if: github.event_name == 'pull_request'
        run: mantrix ddl --check && mantrix validate --require-published
      # Claims are empty files which record that a model may delete from its table.
      - if: github.event_name == 'push'
        uses: actions/cache@v4
        with:
          path: pipelines/*/*/claims
          key: mantrix-claims-${{ github.run_id }}
          restore-keys: mantrix-claims-
      - if: github.event_name == 'push'
        run: dagster asset materialize -m mantrix_assets --select '*'
