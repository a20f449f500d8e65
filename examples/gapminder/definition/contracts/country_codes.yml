table_name: country_codes
description: From the excerpt's country names to ISO 3166 codes.
source: {system: gapminder_r_package, table: country-codes.tsv}
primary_key: [country]
schema:
  - {name: country, type: string, nullable: false}
  - {name: iso_alpha, type: string}
