select ride_id
from {{ ref('stg_rides') }}
join {{ ref('stations') }} using (station_id)
where ride_date < opened_on
