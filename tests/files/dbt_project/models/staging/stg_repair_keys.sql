select repair_id, md5(cast(repair_id as text)) as repair_key from {{ ref('stg_repairs') }}
