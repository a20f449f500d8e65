select cast(avg(minutes) as integer) as minutes from {{ ref('rides') }}
