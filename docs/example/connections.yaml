app: {type: postgres, url: {env: APP_URL}, max_connections: 2}
warehouse: {type: postgres, url: {env: WAREHOUSE_URL}}
stripe:
  type: stripe
  token: {env: STRIPE_KEY}
  base_url: {env: STRIPE_URL, default: "https://api.stripe.com"}
airtable:
  type: airtable
  token: {env: AIRTABLE_TOKEN}
  base: {env: AIRTABLE_BASE}
  base_url: {env: AIRTABLE_URL, default: "https://api.airtable.com"}
