table_name: gdp
description: GDP per person in inflation-adjusted US dollars, by country code and year.
source: {system: systema_globalis, table: gdppercapita_us_inflation_adjusted}
primary_key: [geo, time]
schema:
  - {name: geo, type: string, nullable: false}
  - {name: time, type: integer, nullable: false}
  - {name: gdppercapita_us_inflation_adjusted, type: double}
quality:
  - {name: not_negative, check: "gdppercapita_us_inflation_adjusted >= 0"}
