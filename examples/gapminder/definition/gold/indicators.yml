table_name: indicators
description: >
  One row for each origem, country and year. The two publications measure different things and
  are of different vintage, so compare values only within one origem.
schema:
  - {name: value, type: double}
sources:
  - step: excerpt
    origem: [excerpt_life, excerpt_population, excerpt_gdp]
    sql_file: excerpt.sql
  - origem: population
    sql: |
      select d.geo, c.name as country, c.world_4region, d.time as year,
             d.total_population_with_projections as value
      from silver.population d left join silver.countries c on c.country = d.geo
  - origem: female_life
    sql: |
      select d.geo, c.name as country, c.world_4region, d.time as year,
             d.life_expectancy_female as value
      from silver.female_life d left join silver.countries c on c.country = d.geo
  - origem: gdp
    sql: |
      select d.geo, c.name as country, c.world_4region, d.time as year,
             d.gdppercapita_us_inflation_adjusted as value
      from silver.gdp d left join silver.countries c on c.country = d.geo
mappings:
  - file: regions.csv
    match: {world_4region: code}
    add: {region: Unknown}
enrichments:
  - step: world_rank
    sql: select *, rank() over (partition by origem, year order by value desc) as world_rank from this
