select max(built_at) as built_at from {{ ref('stamped') }}
