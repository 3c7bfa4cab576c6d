source:
  connection: app
  streams:
    main.customers: {sync: full_table}
    main.orders: {sync: incremental, cursor: updated_at}
destinations:
  warehouse:
    connection: warehouse
    normalise:
      main.customers:
        rename: {email: email_address}
        cast: {zip: text}
        exclude: [phone]
    models:
      customers: {table: analytics.customers}
      paid_orders: {table: analytics.paid_orders, upsert_keys: [order_id], deletes: delete}
      revenue:
        table: analytics.revenue
        deletes: delete
        checks: [{not_null: revenue}]
schedule: {every_hours: 6}
