"""The Chinook sample database (Luis Rocha, MIT licence), through `dagster asset materialize`."""

import re

REVENUE = """
    select g.name as genre, i.billing_country as country, sum(l.unit_price * l.quantity) as revenue,
           count(distinct i.customer_id) as customers
    from raw.public__invoice_line l
    join raw.public__invoice i using (invoice_id)
    join raw.public__track t using (track_id)
    join raw.public__genre g using (genre_id)
    group by 1, 2
"""
EDITS = """
    insert into genre values (100, 'Sea Shanty');
    update track set genre_id = 100 where track_id % 50 = 0;
    update invoice set billing_country = 'Iceland' where invoice_id < 10;
    update invoice_line set quantity = 3 where invoice_line_id % 97 = 0;
    delete from invoice_line where invoice_id = 20; delete from invoice where invoice_id = 20;
    insert into invoice (invoice_id, customer_id, invoice_date, billing_country, total)
        values (900, 1, '2019-01-01', 'Peru', 1.98);
    insert into invoice_line values (9000, 900, 50, 0.99, 2);
    delete from playlist_track where playlist_id = 17;
    insert into employee (employee_id, last_name, first_name, reports_to) values (20, 'A', 'B', 21), (21, 'C', 'D', 1);
    update employee set reports_to = 20 where employee_id = 8
"""


def test_every_table_equals_the_sources_own_answer(shop, app, warehouse, test_data):
    script = (test_data / "data/chinook/postgresql.sql").read_text(encoding="utf-8-sig")
    script = re.sub(r"(?m)^(\\c .*|(DROP|CREATE) DATABASE .*)$", "", script)
    app.run(script)
    warehouse.run(script.partition("INSERT INTO")[0])
    warehouse.run(
        "create table revenue (genre text, country text, revenue numeric, customers int, primary key (genre, country))"
    )
    tables = [name for (name,) in app.rows("select tablename from pg_tables where schemaname = 'public'")]
    assert len(tables) == 11
    streams = {f"public.{table}": {"sync": "incremental", "cursor": "xmin"} for table in tables}
    streams["public.invoice"] = {"sync": "incremental", "cursor": "invoice_date"}
    revenue = {"table": "revenue", "deletes": "delete", "sql": REVENUE}
    shop.simple(streams, {"revenue": revenue}, copy={"schema": "public", "deletes": "delete"})
    answers = {table: f"table {table}" for table in tables} | {"revenue": REVENUE.replace("raw.public__", "")}

    for edits in ("select", EDITS):
        app.run(edits)
        shop.materialize()
        for table, sql in answers.items():
            wanted = app.rows(f"select q::text from ({sql}) as q order by 1")
            assert wanted
            assert warehouse.rows(f"select q::text from {table} as q order by 1") == wanted, table
