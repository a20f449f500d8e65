# A bicycle hire scheme, which test_dbt.py builds with dbt and imports. The docks upload `repairs`.
name: bikes
profile: bikes
flags: {send_anonymous_usage_stats: false}
vars: {free_minutes: 10}
models:
  bikes:
    +materialized: table
    staging: {+materialized: view}
