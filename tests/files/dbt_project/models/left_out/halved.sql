select median(cost) as middle from {{ source('docks', 'repairs') }}
