select ride_id, station_id, bike, cast(started_at as date) as ride_date, minutes, km, rating
from {{ ref('rides') }}
