select * from {{ source('raw', 'main__customers') }}
