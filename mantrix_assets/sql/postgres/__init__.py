"""`dialect: postgres`: translates what DuckDB can compute as PostgreSQL does, and refuses the rest."""
