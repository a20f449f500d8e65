table_name: excerpt
description: The gapminder R package's unfiltered excerpt, keyed by country name.
source: {system: gapminder_r_package, table: gapminder-unfiltered.tsv}
primary_key: [country, year]
schema:
  - {name: country, type: string, nullable: false}
  - {name: continent, type: string}
  - {name: year, type: integer, nullable: false}
  - {name: lifeExp, type: double}
  - {name: pop, type: double}
  - {name: gdpPercap, type: double}
quality:
  - {name: plausible_life, check: "lifeExp between 0 and 120"}
