#!/usr/bin/env bash
# Usage: dist.sh BINARY_DIR OUT_DIR
# Packs built binaries, the manual and the hotel example into an archive, and prints its path.
set -euo pipefail
bin=$1
out=$2
root=$(dirname "$0")/..
version=$("$bin/ticklake" --version)
name=ticklake-${version##* }-$(rustc -vV | sed -n 's/^host: //p')

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
top=$staging/$name
mkdir -p "$top/examples/hotel" "$out"
cp "$bin"/{ticklake,ticklake-cluster,hotel-ticks} "$root/LICENSE" "$root/README.md" "$root/CONTRIBUTING.md" "$top"
cp -R "$root/docs" "$top"
cp -R "$root/examples/hotel/README.md" "$root/examples/hotel/definition" "$top/examples/hotel"
"$bin/hotel-ticks" --out "$top/examples/hotel/ticks" >/dev/null

tar -czf "$staging/$name.tar.gz" -C "$staging" "$name"
mv "$staging/$name.tar.gz" "$out"
echo "$out/$name.tar.gz"
