source:
  connection: warehouse
  streams:
    analytics.revenue: {deps: [app/warehouse/revenue]}
destinations:
  airtable:
    connection: airtable
    models:
      accounts:
        table: Accounts
        fields: {customer_id: Customer ID, name: Name, revenue: Lifetime revenue}
        upsert_keys: [customer_id]
schedule: {after: app/warehouse/revenue}
active: {env: SCHEDULES_ACTIVE, default: false}
