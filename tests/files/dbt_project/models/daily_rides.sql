{{ config(materialized='incremental', unique_key='ride_date') }}
select ride_date, count(*) as rides, sum(cents) as cents
from {{ ref('priced_rides') }}
{% if is_incremental() %}
where ride_date >= (select max(ride_date) from {{ this }})
{% endif %}
group by ride_date
