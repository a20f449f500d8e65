select concat(rating > 3, bike) as label from {{ ref('rides') }}
