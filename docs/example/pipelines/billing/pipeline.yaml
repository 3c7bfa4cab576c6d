source:
  connection: stripe
  streams:
    stripe.invoices: {sync: incremental}
schedule: {every_hours: 1}
active: {env: SCHEDULES_ACTIVE, default: false}
