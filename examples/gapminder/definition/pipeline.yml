description: Life expectancy, population and GDP by country and year, from two Gapminder publications.
