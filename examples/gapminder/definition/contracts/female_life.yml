table_name: female_life
description: Women's life expectancy in years, by country code and year.
source: {system: systema_globalis, table: life_expectancy_female}
primary_key: [geo, time]
schema:
  - {name: geo, type: string, nullable: false}
  - {name: time, type: integer, nullable: false}
  - {name: life_expectancy_female, type: double}
quality:
  - {name: not_negative, check: "life_expectancy_female >= 0"}
