{{ config(materialized='incremental', incremental_strategy='append', unique_key='ride_id') }}
select ride_id from {{ ref('rides') }}
