{{ config(materialized='table') }}
select count(*) from {{ ref('rides') }}
