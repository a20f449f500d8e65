-- Three things that DuckDB and PostgreSQL spell alike and answer differently.
select
    ride_id,
    station_id,
    {{ euros('cents') }} as fare,
    round(km) as whole_km,
    row_number() over (partition by station_id order by rating desc, ride_id) as place
from {{ ref('priced_rides') }}
