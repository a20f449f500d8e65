{% macro fare_cents(minutes) -%}
    100 + 15 * greatest({{ minutes }} - {{ var('free_minutes') }}, 0)
{%- endmacro %}

{% test at_most(model, column_name, highest) %}
select * from {{ model }} where {{ column_name }} > {{ highest }}
{% endtest %}
