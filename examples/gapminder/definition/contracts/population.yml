table_name: population
description: People, by country code and year.
source: {system: systema_globalis, table: total_population_with_projections}
primary_key: [geo, time]
schema:
  - {name: geo, type: string, nullable: false}
  - {name: time, type: integer, nullable: false}
  - {name: total_population_with_projections, type: double}
quality:
  - {name: not_negative, check: "total_population_with_projections >= 0"}
