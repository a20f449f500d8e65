select ride_id from {{ ref('rides') }}
{% if adapter.get_relation(this.database, this.schema, this.identifier) %} where ride_id > 3 {% endif %}
