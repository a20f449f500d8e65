#!/usr/bin/env bash
# Usage: check_install.sh ARCHIVE PROFILE
# Runs the hotel example outside the checkout: with the archive's ticklake, then with the one that
# `cargo install` makes of the commit that is checked out. Both must give the same gold.
set -euo pipefail
archive=$1
profile=$2
root=$(cd "$(dirname "$0")/.." && pwd)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/archive"
tar -xzf "$archive" -C "$scratch/archive" --strip-components=1
cd "$scratch"

fail() { echo "error: $1" >&2; exit 1; }

# Leaves gold in NAME.json. Nothing of the caller's environment can lead back to the checkout.
run_example() {
  local ticklake=(env -i "$2" --lake "$1-lake")
  "${ticklake[@]}" deploy archive/examples/hotel/definition
  "${ticklake[@]}" run archive/examples/hotel/ticks/*.zip
  "${ticklake[@]}" query --json "select * from gold.fato_receita order by origem, hotel, mes" >"$1.json"
  grep -q '"receita"' "$1.json" || fail "the ticklake from $1 left gold empty"
}

for file in LICENSE README.md; do
  [[ -s archive/$file ]] || fail "the archive has no $file"
done
run_example archive archive/ticklake

# Cargo takes its own clones for unchanging, so in a shared build folder it would reuse our crates as
# some other commit had them. A wrapper with a new path has those compiled afresh, and only those.
printf '#!/bin/sh\nexec "$@"\n' >afresh && chmod +x afresh
RUSTC_WORKSPACE_WRAPPER=$scratch/afresh cargo install --git "file://$root" \
  --rev "$(git -C "$root" rev-parse HEAD)" --locked --profile "$profile" --root cargo ticklake
run_example cargo cargo/bin/ticklake

cmp archive.json cargo.json || fail "the two give different gold: commit what the archive was built from"
echo "Both run the hotel example, and agree on its gold."
