#!/usr/bin/env bash
# Usage: demo.sh BINARY_DIR SCRATCH_DIR
# Takes generated hotel ticks to gold in a new lake, and fails if a replayed tick changes a count.
set -euo pipefail
bin=$1
scratch=$2
definition=examples/hotel/definition
export TICKLAKE_LAKE=$scratch/lake TICKLAKE_ORG=local TICKLAKE_PIPELINE=default

step() { printf '\n== %s\n' "$1"; }
ticklake() { "$bin/ticklake" "$@"; }

counts_sql() {
  local table union=
  for table in hoteis quartos hospedes reservas reservas_ota consumos faturas; do
    echo "$union select '$table' as \"table\",
      (select count(*) from bronze.$table) as bronze,
      (select count(*) from silver.$table) as silver,
      (select count(*) from quarantine.$table) as quarantine,
      cast(null as bigint) as gold"
    union="union all"
  done
  echo "union all select 'fato_receita', null, null, null, count(*) from gold.fato_receita"
  echo "order by gold nulls first, \"table\""
}

rm -rf "${scratch:?}/lake" "${scratch:?}/ticks"
mkdir -p "$scratch/ticks"

step "Generate a full tick and deltas"
"$bin/hotel-ticks" --out "$scratch/ticks"
ticks=("$scratch"/ticks/*.zip)

step "Deploy the definition"
ticklake deploy "$definition"

step "Run the ticks through bronze, silver and gold"
ticklake run "${ticks[@]}"

step "Rows in each layer"
before=$(ticklake query "$(counts_sql)")
echo "$before"

step "Send a tick again"
ticklake run "${ticks[1]}"
after=$(ticklake query "$(counts_sql)")
if [[ $after != "$before" ]]; then
  printf 'error: the replay changed the counts:\n%s\n' "$after" >&2
  exit 1
fi
echo "Every count is as it was."

step "The top of gold"
ticklake query "select * from gold.fato_receita order by posicao limit 10"

step "Where the top number comes from"
ticklake why gold.fato_receita --where "posicao = 1" --column receita

step "Write the report"
ticklake report -o "$scratch/report.html"

printf '\nExplore it: %s --lake %s query "select * from silver.reservas limit 5"\n' \
  "$bin/ticklake" "$TICKLAKE_LAKE"
