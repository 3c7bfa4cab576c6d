select customer_id, name, revenue from {{ source('raw', 'analytics__revenue') }}
