-- The excerpt is keyed by name and has three measures a row. Its own list of ISO codes bridges
-- the names to Systema Globalis's codes.
with coded as (
    select lower(k.iso_alpha) as geo, coalesce(c.name, e.country) as country, c.world_4region,
           e.year, e.lifeExp, e.pop, e.gdpPercap
    from silver.excerpt e
    left join silver.country_codes k on k.country = e.country
    left join silver.countries c on c.country = lower(k.iso_alpha)
)
select 'excerpt_life' as origem, geo, country, world_4region, year, lifeExp as value from coded
union all
select 'excerpt_population', geo, country, world_4region, year, pop from coded
union all
select 'excerpt_gdp', geo, country, world_4region, year, gdpPercap from coded
