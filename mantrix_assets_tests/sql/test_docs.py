import re
from decimal import Decimal
from pathlib import Path

import yaml

PAGE = (Path(__file__).parents[2] / "docs" / "sql.md").read_text(encoding="utf-8")


def test_the_examples_run(shop, app, warehouse):
    app.run("""
        create table orders (
            id int primary key, status text, total numeric, placed_at timestamptz, doc jsonb, card text
        );
        insert into orders values (7, 'paid', 10, '2024-05-01 10:00Z', '{"price": 0.10, "tags": ["new"]}', '4111')
    """)
    warehouse.run("""
        create table m0 (status text primary key, orders int, mean numeric);
        create table m1 (id int primary key, price text, tags int, local_time timestamp, code text);
        create table m2 (status text primary key, half int, third numeric, month text, first_tag text)
    """)
    models = {
        f"m{number}": {"sql": sql, "table": f"public.m{number}", "deletes": "keep"}
        | ({"dialect": "postgres"} if "dialect: postgres" in sql else {})
        for number, sql in enumerate(re.findall(r"```sql\n(.*?)```", PAGE, re.S))
    }
    shop.simple({"public.orders": {}}, models, **yaml.safe_load(re.findall(r"```yaml\n(.*?)```", PAGE, re.S)[0]))
    shop.run()
    assert warehouse.rows("table m0") == [("paid", 1, 10)]
    assert warehouse.rows("select price, tags, local_time::time::text, code from m1") == [
        ("0.10", 1, "12:00:00", "70616964")
    ]
    assert warehouse.rows("table m2") == [("paid", 3, Decimal("3.3333333333333333"), "2024-05", "new")]
