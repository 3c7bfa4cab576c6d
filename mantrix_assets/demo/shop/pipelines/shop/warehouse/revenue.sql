select customer_id, count(*) as orders, sum(total) as revenue
from {{ ref('paid_orders') }}
group by customer_id
