table_name: countries
description: Systema Globalis's countries. Bronze keeps all of the file's columns, and silver these.
source: {system: systema_globalis, table: ddf--entities--geo--country.csv}
primary_key: [country]
schema:
  - {name: country, type: string, nullable: false, description: "A code such as bra."}
  - {name: name, type: string}
  - {name: iso3166_1_alpha2, type: string, description: "Namibia's is the text NA."}
  - {name: world_4region, type: string}
