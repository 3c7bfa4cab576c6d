app: {type: duckdb, path: data/app.duckdb}
warehouse: {type: duckdb, path: data/warehouse.duckdb}
