select o.id as order_id, o.customer_id, c.name as customer, o.total
from {{ source('raw', 'main__orders') }} as o
join {{ source('raw', 'main__customers') }} as c on c.id = o.customer_id
where o.status = 'paid'
