#!/usr/bin/env bash
# Usage: demo_cluster.sh BINARY_DIR SCRATCH_DIR
# Builds the hotel example on a scheduler and two executors, and fails unless a local run has its rows.
set -euo pipefail
bin=$1
scratch=$2
unset TICKLAKE_LAKE TICKLAKE_CLUSTER
export TICKLAKE_ORG=local TICKLAKE_PIPELINE=default

step() { printf '\n== %s\n' "$1"; }
ticklake() { "$bin/ticklake" "$@"; }
fail() {
  echo "error: $1" >&2
  exit 1
}

started=()
stop() {
  kill "${started[@]}" 2>/dev/null || true
  wait
}

# wait_for WHAT COMMAND...
wait_for() {
  for _ in $(seq 600); do
    if "${@:2}"; then return; fi
    sleep 0.1
  done
  fail "$1 did not start; see the logs in $scratch"
}

rm -rf "${scratch:?}"/{here,there,ticks} "$scratch"/*.log "$scratch/url"
mkdir -p "$scratch"/{here,there,ticks}

step "Start a scheduler and two executors on 127.0.0.1"
"$bin/ticklake-cluster" scheduler --lake "$scratch/there" --listen 127.0.0.1:0 \
  >"$scratch/url" 2>"$scratch/scheduler.log" &
started+=($!)
trap stop EXIT
wait_for "the scheduler" test -s "$scratch/url"
url=$(cat "$scratch/url")
for number in 1 2; do
  LOG_LEVEL=info "$bin/ticklake-cluster" executor --lake "$scratch/there" --scheduler "$url" \
    --cores 1 2>"$scratch/executor-$number.log" &
  started+=($!)
  wait_for "executor $number" grep -qs "the executor starts" "$scratch/executor-$number.log"
done
echo "The scheduler is at $url."

step "Take the hotel ticks to gold on this machine"
"$bin/hotel-ticks" --out "$scratch/ticks" >/dev/null
for lake in here there; do
  ticklake deploy examples/hotel/definition --lake "$scratch/$lake" >/dev/null
done
ticklake run "$scratch"/ticks/*.zip --lake "$scratch/here"

step "And in another lake on the cluster, which would otherwise leave such small work alone"
ticklake run "$scratch"/ticks/*.zip --lake "$scratch/there" --cluster "$url" --cluster-bytes 0
for number in 1 2; do
  jobs=$(grep -c "job taken up" "$scratch/executor-$number.log") || fail "executor $number had no work"
  echo "Executor $number worked on $jobs jobs."
done

step "Compare the two lakes"
for table in silver.{hoteis,quartos,hospedes,reservas,reservas_ota,consumos,faturas} gold.fato_receita; do
  for lake in here there; do
    ticklake query "select * from $table" --format csv --lake "$scratch/$lake" | sort >"$scratch/$lake.csv"
  done
  cmp -s "$scratch/here.csv" "$scratch/there.csv" || fail "$table differs: compare $scratch/{here,there}.csv"
  echo "$table: the same $(($(wc -l <"$scratch/here.csv") - 1)) rows"
done

step "Stop the cluster"
