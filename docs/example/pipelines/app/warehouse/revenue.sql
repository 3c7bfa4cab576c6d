select c.id as customer_id, any_value(c.name) as name, sum(i.amount_paid) * 0.01 as revenue
from {{ source('raw', 'public__customers') }} as c
join {{ source('billing', 'stripe__invoices') }} as i on i.customer = c.stripe_id
group by c.id
