"""Models: templates, analysis, normalisation and the PostgreSQL dialect."""
