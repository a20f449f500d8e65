{% snapshot station_history %}
{{ config(unique_key='station_id', strategy='check', check_cols=['docks']) }}
select station_id, docks from {{ ref('stations') }}
{% endsnapshot %}
