"""The tables that are moved, as PostgreSQL creates and fills them."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Table:
    columns: dict[str, tuple[str, str]]
    """Each column's type, and its value in row number `n`."""
    key: tuple[str, ...] = ("id",)
    name: str = "orders"

    def create(self, name: str | None = None) -> str:
        columns = ", ".join(f"{column} {type}" for column, (type, _) in self.columns.items())
        return f"create table {name or self.name} ({columns}, primary key ({', '.join(self.key)}))"

    def fill(self, rows: int) -> str:
        values = ", ".join(value for _, value in self.columns.values())
        return f"insert into {self.name} select {values} from generate_series(1, {rows}) as n"

    def plus(self, **columns: tuple[str, str]) -> "Table":
        return replace(self, columns=self.columns | columns)

    def keyed_for_mongodb(self) -> "Table":
        return replace(self, key=("_id",), columns={"_id" if k == "id" else k: v for k, v in self.columns.items()})


def _random(salt: int, below: int) -> str:
    return f"abs(hashint8extended(n, {salt}) % {below})"


_PLACED = "timestamptz '2024-01-01Z' + n * interval '1 second'"
ORDERS = Table(
    {
        "id": ("bigint", "n"),
        "customer_id": ("integer not null", f"1 + {_random(1, 100_000)}"),
        "order_number": ("varchar(20) not null", "to_char(n, 'FM\"ORD-\"0000000000')"),
        "status": ("text not null", f"('{{new,paid,shipped,returned,cancelled}}'::text[])[1 + {_random(2, 5)}]"),
        "quantity": ("smallint", _random(3, 40)),
        "total_amount": ("numeric(12,2)", f"{_random(4, 1_000_000)} * 0.01"),
        "discount": ("double precision", f"nullif({_random(5, 7)}, 0) * {_random(6, 1000)} / 6997.0"),
        "is_gift": ("boolean", f"{_random(7, 11)} = 0"),
        "ship_date": ("date", f"date '2024-01-01' + {_random(8, 900)}::int"),
        "token": ("uuid", "md5('token' || n)::uuid"),
        "note": (
            "text",
            f"case when {_random(9, 5)} > 0 then concat_ws(' ', 'note', md5('a' || n), md5('b' || n)) end",
        ),
        "attributes": (
            "jsonb",
            f"jsonb_build_object('channel', ('{{web,app,store}}'::text[])[1 + n % 3], 'coupon', {_random(10, 97)}, "
            f"'tags', jsonb_build_array('a', {_random(11, 13)}))",
        ),
        "created_at": ("timestamptz not null", _PLACED),
        "updated_at": ("timestamptz not null", f"{_PLACED} + interval '1 hour'"),
    }
)
CUSTOMERS = Table({"id": ("integer", "n"), "country": ("text", f"'country ' || {_random(12, 50)}")}, name="customers")

MYSQL_ORDERS = """
    create table orders (
        id bigint primary key, customer_id int not null, order_number varchar(20) not null, status varchar(20) not null,
        quantity smallint, total_amount decimal(12,2), discount double, is_gift boolean, ship_date date, token char(36),
        note text, attributes json, created_at datetime(6) not null, updated_at datetime(6) not null)
"""

_CHECKED = Table({name: ORDERS.columns[name] for name in ("id", "quantity", "total_amount", "note", "updated_at")})
_WIDE = [
    ("integer", "(n + {0}) % 1000"),
    ("text", "'value ' || (n * {0}::bigint) % 5000"),
    ("double precision", "n / {0}.0"),
]
_NOISE = "(select string_agg(md5(n || '.' || part), '') from generate_series(1, 3200) as part)"

# Each with its rows, as a share of the benchmark's.
SHAPES = {
    "text key": (replace(ORDERS.plus(code=("text", "md5('key' || n)")), key=("code",)), 1 / 4),
    "composite key": (replace(ORDERS, key=("customer_id", "order_number")), 1 / 4),
    "300 columns": (
        _CHECKED.plus(**{f"c{n}": (_WIDE[n % 3][0], _WIDE[n % 3][1].format(n)) for n in range(1, 296)}),
        1 / 40,
    ),
    "100 KB values": (_CHECKED.plus(note=("text", _NOISE)), 1 / 400),
    "types that travel as text": (
        _CHECKED.plus(
            rate=("numeric", "n / 7.0"),
            address=("inet", "'10.0.0.0'::inet + n"),
            wait=("interval", "n * interval '1 minute'"),
            tags=("text[]", "array['a', 'tag ' || n % 100]"),
            stay=("int4range", "int4range(n, n + 5)"),
        ),
        1 / 4,
    ),
}
