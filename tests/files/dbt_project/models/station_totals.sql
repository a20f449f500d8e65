with rides as (
    select station_id, count(*) as rides, sum(minutes) / count(*) as mean_minutes
    from {{ ref('stg_rides') }}
    group by 1
),

repairs as (
    select station_id, sum(cost) as repair_cost from {{ ref('stg_repairs') }} group by 1
)

select station_id, name, opened_on, has_roof, ifnull(rides, 0) as rides, mean_minutes, repair_cost
from {{ ref('stations') }}
left join rides using (station_id)
left join repairs using (station_id)
