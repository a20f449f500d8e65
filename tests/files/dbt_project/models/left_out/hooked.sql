{{ config(post_hook='delete from {{ this }} where minutes < 10') }}
select ride_id, minutes from {{ ref('stg_rides') }}
