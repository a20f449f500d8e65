select try_cast(bike as integer) as number from {{ ref('rides') }}
