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
