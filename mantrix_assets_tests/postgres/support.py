INCREMENTAL = {"sync": "incremental", "cursor": "xmin"}


def same(app, warehouse, *tables):
    queries = [f"select t::text from {table} as t order by 1" for table in tables]
    return [*map(app.rows, queries)] == [*map(warehouse.rows, queries)]


def trigger(when, body):
    return f"""
        create function meddle() returns trigger language plpgsql as $$ begin {body}; end $$;
        create trigger meddle {when} for each row execute function meddle()
    """
