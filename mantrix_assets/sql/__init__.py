"""Models: templates, analysis, normalisation and the confined DuckDB session."""
