#!/bin/sh
# Packs the public Gapminder files into one full tick. README.md says where to get them.
set -eu

if [ $# -ne 2 ] || [ ! -d "$1" ]; then
    echo "usage: $0 DATA_FOLDER OUT.zip" >&2
    exit 2
fi
folder=$1

# Prints the path of the first file with this name, at any depth.
locate() {
    found=$(find -L "$folder" -type f -name "$1" | sort | head -n 1)
    if [ -z "$found" ]; then
        echo "error: there is no $1 under $folder: see examples/gapminder/README.md" >&2
        exit 1
    fi
    printf '%s\n' "$found"
}

excerpt=$(locate gapminder-unfiltered.tsv)
codes=$(locate country-codes.tsv)
countries=$(locate ddf--entities--geo--country.csv)
population=$(locate ddf--datapoints--total_population_with_projections--by--geo--time.csv)
life=$(locate ddf--datapoints--life_expectancy_female--by--geo--time.csv)
gdp=$(locate ddf--datapoints--gdppercapita_us_inflation_adjusted--by--geo--time.csv)

exec "${TICKLAKE:-ticklake}" pack --mode full -o "$2" \
    "excerpt=$excerpt" "country_codes=$codes" "countries=$countries" \
    "population=$population" "female_life=$life" "gdp=$gdp"
