create extension citext;
create schema raw;
create type mood as enum ('sad', 'ok', 'happy');

create table raw.things (
    id int primary key, s smallint, i int, b bigint, n numeric(12,3), u numeric, r real, f float8, t text,
    v varchar(20), c char(4), ci citext, m mood, o bool, d date, ts timestamp, tz timestamptz, iv interval,
    j jsonb, ai int[], at text[], by bytea
);
insert into raw.things values
(1, 1, 7, 10000000000, 2.5, 0.10, 1.5, 2.5, 'Hello World', 'ab ', 'ab', 'Abc', 'sad', true, '2024-02-29',
 '2024-03-31 02:30:00.25', '2024-10-27 00:30+00', '1 mon 2 days 03:04:05.5',
 '{"a": 0.10, "b": {"c": [1, "x", null]}, "k": "v", "0": true}', '{1,2,3}', '{a,b}', '\x00ff5c41'),
(2, -3, -7, -3, -0.125, 12345.678901, -0.1, -0.5, ' a_b%c\ ', 'ab', 'ab  ', 'abc', 'happy', false, '1999-12-31',
 '2000-01-01', '1999-12-31 23:59:59.999999+00', '-1 day +02:00',
 '[1, 2.50, {"a": 12345678901234567890123.123456789012345678}, "k"]', '{}', '{"",NULL,"a,b"}', ''),
(3, 0, 0, 0, 0, 0, 0, 0, '', '', '', '', 'ok', null, '2023-01-31', '2023-01-31 12:00', '2023-06-15 12:00+05',
 '0', '"text"', '{NULL,2}', '{}', 'abc'),
(4, 32767, 2147483647, 9223372036854775807, 999999999.999, -7, 1e10, 1e15, 'Straße é́ 日本', '12', 'x', 'É', 'ok', true,
 '2021-01-03', '1987-07-04 23:59:59', '2021-03-28 01:00+00', '30 days', 'null', '{7}', '{b}', 'z'),
(5, 2, 3, 100, 1234.5, 3.000, 0.3, 0.1, E'12,b\nc,,', ' 1.50', '12', 'b', 'sad', false, '2024-12-30',
 '2024-12-30 00:00:01', '2024-02-29 23:00-03', '-1 year -5 mons -100:00:00.000001',
 '{"a": "5", "b": [], "k": null, "a.b": -3}', '{3,3,1}', '{Z,a}', '\x01');
insert into raw.things (id) values (6);

create table raw.people (id int primary key, name text collate "unicode", "Nick" text, boss int, born date, seen timestamp);
insert into raw.people values
(1, 'ada', 'A', null, '1990-05-31', '2024-01-01 10:00'), (2, 'Bob', null, 1, '1985-12-01', '2024-02-01'),
(3, 'cy', 'C', 1, null, null), (4, null, 'D', 2, '2000-02-29', '2024-01-01 10:00');

create table raw.orders (id int primary key, person int, total numeric, tax numeric(6,2), seen timestamp, status text, doc json);
insert into raw.orders values
(1, 1, 10.5, 1.05, '2024-01-01 10:00', 'paid', '{"n": 1.10, "tags": ["a", "b"]}'),
(2, 1, 9, 0.9, '2024-01-20 08:00', 'open', '{"n": 2, "tags": []}'),
(3, 2, 100.125, null, '2024-02-01', 'paid', null), (4, null, null, 0, null, null, '{}'),
(5, 9, 9, 2, '2024-03-05 23:00', 'paid', '{"n": "x"}');

-- Values that DuckDB has no type for.
create table raw.odd (id int primary key, n numeric, ts timestamp, ip inet, secret text);
insert into raw.odd values (1, 'NaN', '294276-12-31', '10.0.0.1', 'x'), (2, 1.5, '2024-01-01', null, 'y');
