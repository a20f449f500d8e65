{{ config(materialized='ephemeral') }}
select *, {{ fares.fare_cents('minutes') }} as cents from {{ ref('stg_rides') }}
