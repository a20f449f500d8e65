select ride_id, '{{ run_started_at }}' as built_at from {{ ref('stg_rides') }}
