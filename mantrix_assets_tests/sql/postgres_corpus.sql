select * from raw.people
select * from raw.orders join raw.people using (id, seen)
select * from raw.orders full join raw.people using (id, seen)
select * from (select id, seen from raw.orders) a natural right join (select id, born from raw.people) b
select p.*, o.total from raw.people p left join raw.orders o on o.person = p.id and o.total > 9.5
select P.ID, "Nick", Name as Label, 1 as "One" from raw.people P
select a.id, b.id as other from raw.people a, raw.people b join (raw.orders o cross join raw.things t) on o.id = b.id and t.id = 1 where a.boss = b.id
select id + 1 as id, id * 2 as twice from raw.orders where id > 2
select count(*), sum(total), avg(tax), min(seen), max(total), (sum(id))::text as ids from raw.orders
select person, avg(total) as a, avg(id) as b, sum(total) / count(*) as c from raw.orders group by 1 having count(*) > 0
select date_trunc('month', seen) as month, round(avg(total), 2) as mean from raw.orders group by month
select to_char(seen, 'YYYY-MM') as m, total / 4 as q, count(*) from raw.orders group by to_char(seen, 'YYYY-MM'), total / 4
select status, person, sum(tax), grouping(status, person) from raw.orders group by rollup (status, person)
select status, person, count(*) from raw.orders group by grouping sets ((status), (status, person), ())
select count(*) filter (where status = 'paid') * 100.0 / nullif(count(*), 0) as share, count(distinct total) from raw.orders
select round(sum(tax) / sum(total) * 100, 1) as a, round(avg(tax) / 60, 3) as b, avg(tax) / 7 as c from raw.orders
with m as (select person, avg(total) as mean from raw.orders group by 1) select person, round(mean / 3, 2) from m
select string_agg(status, ',' order by id desc), array_agg(total order by seen desc), bool_or(tax > 1) from raw.orders
select string_agg(distinct status, '/' order by status) as a, array_agg(distinct person order by person) as b from raw.orders
select string_agg(name, ',' order by name collate "C"), max(name collate "C") from raw.people
select percentile_cont(0.5) within group (order by total), percentile_disc(0.25) within group (order by seen desc) from raw.orders
select avg(iv), sum(iv), max(iv), min(d) from raw.things where id <> 4
select distinct on (person) person, id from raw.orders order by person, total desc
select distinct on (name) name, id from raw.people order by name, id
select distinct status, total from raw.orders
select id from raw.orders order by total desc, id limit 2
select id from raw.orders order by tax nulls first offset 1 fetch first 2 rows only
select name from raw.people order by name
select id, row_number() over (order by total desc, id), rank() over w, dense_rank() over w, ntile(2) over (order by id) from raw.orders window w as (partition by status order by tax)
select id, sum(total) over (order by id rows between 1 preceding and current row), avg(tax) over (partition by person) from raw.orders
select id, lag(total, 1, 0) over (order by id), lead(seen) over (order by id) - seen as gap, first_value(status) over (order by seen desc) from raw.orders
select id, count(*) over (order by seen range between interval '20 days' preceding and current row), total / sum(total) over () as share from raw.orders
select id, (select max(total) from raw.orders o where o.person = p.id), exists (select 1 from raw.orders where person = p.id) from raw.people p
select id, id in (select person from raw.orders) as a, id not in (select person from raw.orders) as b, id > all (select boss from raw.people where boss > 0) as c from raw.people
select p.id, last.total from raw.people p left join lateral (select total from raw.orders where person = p.id order by seen desc limit 1) last on true
select id, total from raw.orders union all select id, 0.00001 from raw.people union select 9, null order by 1 limit 20
select person from raw.orders except select boss from raw.people intersect select 1
select '2024-01-01' as d union all select born from raw.people
with recursive chain(id, depth, path) as (select id, 0, name from raw.people where boss is null union all select p.id, depth + 1, path || '>' || p.name from chain c join raw.people p on p.boss = c.id) select * from chain
select * from (values (1, 'a'), (2.5, null)) v(n, label)
select id, x, k from raw.things, unnest(ai) with ordinality u(x, k)
select id, tag from raw.things left join lateral unnest(at) tag on true
select id, unnest(at) from raw.things
select g::date as day, g from generate_series('2024-01-31'::date, '2024-04-30', interval '1 month') g
select n, n / 2 as half from generate_series(-3, 3, 2) n
select id, e ->> 'a' as a, e.value from raw.things, jsonb_array_elements(case when jsonb_typeof(j) = 'array' then j else '[]' end) e
select key, value from (select j from raw.things where id = 1) t, jsonb_each_text(j)
select id, json_array_elements_text(doc -> 'tags') as tag, doc ->> 'n' as n from raw.orders
select j ->> 'a' as a, j -> 'b' as b, j ->> 'b' as c, j #>> '{b,c,1}' as d, j -> 2 ->> 'a' as e, j ->> -1 as f, j ->> '0' as g, j ->> 0 as h, j ->> 'a.b' as i, j::text from raw.things
select j ? 'k' as a, j @> '{"k": "v", "b": {"c": [1.0]}}' as b, j @> '[2.5]' as c, (j ->> 'a')::numeric * 2 as d, coalesce(j ->> 'k', '-') as e from raw.things
select jsonb_build_object('id', id, 'n', n, 'j', j, 'at', at, 'tz', tz, 'f', f), to_jsonb(t), jsonb_build_array(u, d, null) from raw.things
select jsonb_agg(total order by id), jsonb_object_agg(id, status), json_agg(doc order by id) filter (where id > 9) from raw.orders
select ci = 'ABC' as a, ci like 'a%' as b, ci = t as c, lower(ci) as d, c = 'ab ' as e, c = v as f, c || '|' as g, length(c), m = 'ok' as h, m::text from raw.things
select t like '%\_%' as a, t like '%!%%' escape '!' as b, t not ilike 'HELLO%' as c, t like any (array['H%', '1%']) as d, t ~ '^\d+,b.c' as e, t !~* 'WORLD|日' as f from raw.things
select regexp_replace(t, '\s+', '_', 'g') as a, substring(t from '(\w+) ') as b, regexp_split_to_array(t, ',') as c, regexp_match(t, '(\w)(\w)') as d from raw.things
select 7 / 2 as a, -7 / 2 as b, -7 % 3 as c, 1 / 3.0 as d, 1e3 as e, 2.5::int as f, 2.5::float8::int as g, 100000 / 3::numeric as h, 0.00001 / 7 as i, 'abcdef'::varchar(3) as j
select 1::int, 'a'::text, 1.5::numeric(3,0), case when true then 1 end, array[1], trim(' a '), position('b' in 'ab'), extract(year from date '2024-01-01'), 1 + 1
select interval '1' day as a, interval '1.5 hours' * 3 as b, date '2024-01-31' + interval '1 month' as c, make_interval(days => 3, secs => 1.5) as d, to_date('2024-2-03', 'YYYY-MM-DD') as e, to_timestamp(1700000000.5) as f
select to_char(tz, 'FMDay, DD Mon YY HH12:MI:SS.MS am "Q"Q IYYY-IW MONTH'), tz at time zone 'America/New_York' as a, ts at time zone 'Europe/Oslo' as b, age(ts, d) from raw.things
select encode(by, 'hex') as a, encode(by, 'base64') as b, encode(by, 'escape') as c, md5(t), decode('00ff', 'hex'), E'a\nb' as d, $$it's$$ as e from raw.things
select array(select id from raw.orders order by total desc, id) as a, 2 = any (ai) as b, 'a' <> all (at) as c, ai[2:] as d, ai || 4 as e, id = any ('{1,2}') as f from raw.things
select sqrt(id), power(id, 2), round(f::numeric, 1), ln(id) from raw.things where id < 4
select - s::int, -2147483648 as a, - - 3 as b from raw.things
select 1 as one, count(*) from raw.orders group by 1
select 'x' as one, count(*) from raw.orders group by one order by 1
select status as person, count(*) from raw.orders group by person, status
select id, -id as total from raw.orders order by total limit 1
select id, -id as total from raw.orders order by total + 0, id limit 1
select p.id, p.name, count(o.id) from raw.people p left join raw.orders o on o.person = p.id group by p.id
select distinct date_trunc('month', seen)::date as m from raw.orders order by 1 desc limit 2
select coalesce(sum(total), 0) / 100 as a, coalesce(avg(tax), 0) as b, sum(tax) * 1.0 / count(*) as c from raw.orders
select avg(extract(epoch from seen - '2024-01-01')) / 3600 as h, round(avg(extract(epoch from seen - '2024-01-01') / 3600), 1) as i from raw.orders
select sum(total * (1 - tax / 100) * (1 + tax / 100)) as a, sum(tax / 100.0) as b, avg(id / 2.0) from raw.orders
select sum(tax) / sum(sum(tax)) over () as a, status from raw.orders group by status
select id, case status when 'paid' then 1 when 'open' then 2.5 end as a from raw.orders
select id from raw.orders where (id, person) in (select id, boss from raw.people)
select string_agg(id::text, ', ' order by seen desc, id) filter (where id > 1) as a from raw.orders
select id, array_agg(total) over (order by id) as a, string_agg(status, '|') over (order by id) as b, nth_value(id, 2) over (order by id), last_value(id) over (order by tax rows between current row and unbounded following) from raw.orders
select id, sum(id) over (order by total range between 1 preceding and 1 following) as a, sum(id) over (order by id groups 1 preceding exclude current row) as b, cume_dist() over (order by tax desc) from raw.orders
select count(*) from raw.orders having count(*) > 100
select id from raw.things where r in (0.3) or r = 1.5 or r = '-0.1'
select id, c in ('ab ', 'x') as a, ci in ('ABC', 'B') as b, m in ('ok') as d, case c when 'ab  ' then 1 end as e, coalesce(c, 'z ') = 'z' as f, nullif(ci, 'ABC')::text as g, v::text = c as h, c = any('{"ab "}') as i from raw.things
select a.id, b.id as o from raw.things a join raw.things b using (ci)
select a.id, count(*) over (partition by ci) from raw.things a
select ci ~ 'ABC' as a, ci::text ~ 'ABC' as b, ci || 'x' = 'abcX' as c, upper(ci) as d, ci ilike 'é' as e from raw.things
select m::text, count(*) from raw.things group by m
select e'a\\b' as a, 'a\b' as b, e'\x41\101\t\'' as c
select 'a\b' as b, e'it\'s\t' as c, 'it''s' as d, 'a' || null as e
select e'\x41\101\u00e9\q' as a
select e'\a\v\0601' as a
select 0x1F as a, 1_000 as b, .5 as c, 5. as d, 1.5e-3 as e, 99999999999999999999 as f
select ts::time as a, ts::time - '01:00'::time as b, d + '01:00'::time as c, extract(epoch from ts::time) as e, ts::time::text as f, tz::date as g from raw.things
select '2024-01-01T10:00:00Z'::timestamptz as a, '2024-01-01 10:00:00+0530'::timestamptz as b, '2024-01-01 23:00:00-05'::date as c, '2024-01-01 10:00+02'::timestamp as d, '2024-1-2'::date as e, 'infinity'::timestamp > '2024-01-01' as f
select interval '-1 day 2 hours' as a, interval '1 day -02:00' as b, interval '1d 2h' as c, '90 min'::interval as d, interval '1 m' as e, interval '-1:30' as f
select substring('abc' from 0 for 2) as a, substring('abc' for 2) as b, substring('abc', '2') as c, trim(leading 'xy' from 'xyz') as d, trim(both from ' a ') as e, trim('xa', 'x') as f, trim(trailing from ' a ') as g
select substr('abc', '2') as a, left('abc', '1') as b, round('1.5') as c, round(2.5::float8) as d, round(-0.5::float8) as e, 5 / '2' as f, '1' + 1.5 as g
select concat(null), concat(n, d, o) as b, concat_ws(null, 'a') as c from raw.things
select array[1, null] @> array[null::int] as a, '{}'::int[] && '{1}' as b, null = any('{}'::int[]) as c, array[1,null] = array[1,null] as d, array[]::text[] as e, array[1.5, 2] as f
select j['b']['c'][0] as a, j #> '{b}' as b, j[0] as c, j['0'] as d from raw.things
select k, n from jsonb_object_keys('{"b":1,"aa":2,"a":3}'::jsonb) with ordinality t(k, n)
select '"é\n"'::jsonb ->> 0 as a, '{"a":"x\u0001"}'::jsonb ->> 'a' as b, '{"a":1.0e2}'::jsonb -> 'a' as c, ' 1 '::json ->> 0 as d, jsonb_build_object('a', 1.50) ->> 'a' as e
select generate_series(1, id) as a, unnest(ai) as b from raw.things
select id, unnest(ai) + 1 as b, count(*) over () from raw.things
select id, unnest(ai) as b from raw.things order by id limit 2
select x, y from unnest(array[1,2], array['a']) t(x, y)
select * from generate_series(3, 1) g
select * from generate_series(timestamp '2024-03-31', timestamp '2024-01-01', '-1 month')
select id from raw.orders limit null
(select id from raw.orders order by id limit 1) union all (select 5) order by 1 desc limit 1
with a as (select 1 as x), a2 as (with a as (select 2 as x) select * from a) select * from a, a2 as b(y)
with recursive n as (select 1 as i union all select i + 1 from n where i < 4) select sum(i) from n
with recursive n(d) as (select date '2024-01-30' union select d + 1 from n where d < '2024-02-02') select * from n
select o.* from raw.orders o where exists (select * from raw.people p where p.id = o.person and p.seen = seen)
select id, p.name from raw.orders o full join raw.people p using (id) full join (select 9 as id) z using (id)
select o.id from raw.orders o left join raw.people p on p.id = o.person or p.boss = o.id and p.name like 'B%'
select to_char(d, 'YYYY-"W"IW') as a, to_char(ts, 'yyyymmdd hh24') as b, to_char(d, 'Day') as c, to_char(ts, 'FMHH FMMS') as e from raw.things
select to_timestamp('2024-02-03 04:05:06', 'YYYY-MM-DD HH24:MI:SS') as a, to_date('03/02/2024', 'DD/MM/YYYY') as b, date(timestamp '2024-01-01 10:00')
select bool_and(o), every(o) as e, count(o), max(v), min(c) = '' as z, sum(b), sum(s) as s, avg(b) filter (where id <> 4) as ab from raw.things
select sum(distinct total), avg(distinct total) as a, count(distinct (id, person)) from raw.orders
select sum(distinct total), avg(distinct total) as a, jsonb_agg(distinct status order by status) from raw.orders
select id from raw.things where o is unknown or t isnull or i notnull
select b::numeric / 3 as a from raw.things where id <> 4
select round(b::numeric / 3, 2) as a, round(n / 0.007 / 0.0003, 10) as b, round(u / (n / 7), 3) as c from raw.things where id <> 3
select 1 as "a""b", 2 as Été, 'x' as "select" /* ; */ -- ;
select left(t, -2) as a, right(t, -2) as b, strpos(t, '') as c, replace(t, '', 'x') as d, translate(t, 'llo', 'LM') as e, lpad(t, 5, '日x') as f, length(t), t like '_______________' as g from raw.things
select array_agg(id order by id) filter (where false) as a, (array_agg(total order by seen desc nulls last))[1] as b from raw.orders
select id, (id, person) in (select id, boss from raw.people) as a, (id, person) not in ((1, 1), (4, 2)) as b, (id, tax) = (3, 1) as c from raw.orders
select p.*, sum(o.total) from raw.people p join raw.orders o on o.person = p.id group by p.id order by p.name collate "C" limit 5
select t ~ E'\\d+' as a, e'\d\\' as b from raw.things
select key, value, n from jsonb_each('{"b":1,"aa":2.50,"a":[3]}'::jsonb) with ordinality t(key, value, n)
select o.status, p.name, count(*) from raw.orders o join raw.people p on p.id = o.person group by o.status, p.name
select -2 ^ 2::float8 as a, 2 * 3 % 4 as b, not true = false as c, 1 < 2 is true as d, 2 ^ 3 ^ 2 as e, 2 * 3 ^ 2 as f, 7 - 2 - 1 as g, 1 + 7 % 4 * 2 as h
select id, not o is null as a, not o and id > 2 or id = 1 as b, o = id in (1, 2) as c, id between 1 and 3 and o as d, id = 1 is not true as e from raw.things
select id, o is null = false as a, not id in (1) as b, not t like 'H%' as c, id is distinct from 1 + 1 as d, o is distinct from id = 2 as e from raw.things
select id, o = id between 1 and 2 as a, o = t like 'H%' as b, id between 1 and 2 = o as c, id in (1) is null as d, o = not o as e from raw.things
select id, 'n' || id + 1 as a, t || v like '%b' as b, j ->> 'k' || 'x' = 'vx' as c, j -> 'b' ? 'c' and o as d, -ai[1] as e, -n::int as f, j ->> 'a' is null as g from raw.things
select id, tz at time zone 'Asia/Tokyo' + interval '1 day' as a, tz at time zone 'Asia/Tokyo'::text as b, d - interval '1 day' * id as c, d + interval '1 day' - interval '1 hour' as e, interval '1 day' / 2 as f from raw.things
select id, o is not null is true as a, not not o as b, id > 1 is distinct from o as c, not o is distinct from true as d, t ~ 'H' = o as e, t like 'H%' is not false as f from raw.things
select 1 as x union select 2 intersect select 2 except select 3 union all select 1
