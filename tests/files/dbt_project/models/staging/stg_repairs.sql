select repair_id, station_id, cost from {{ source('docks', 'repairs') }}
