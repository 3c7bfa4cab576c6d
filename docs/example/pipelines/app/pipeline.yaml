source:
  connection: app
  streams:
    public.customers: {sync: incremental, cursor: updated_at, exclude: [password_hash], where: not is_test}

# One copy of every stream, and one model.
destinations:
  warehouse:
    connection: warehouse
    copy: {schema: app, deletes: delete}
    models:
      revenue: {table: analytics.revenue, deletes: delete}
schedule: {every_hours: 1}
active: {env: SCHEDULES_ACTIVE, default: false}
