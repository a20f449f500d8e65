#!/usr/bin/env bash
# Runs a command, adds a line with its outcome and duration to a summary, and exits as it did.
#
#     scripts/timed.sh SUMMARY_FILE NAME COMMAND...
set -euo pipefail

summary=$1
name=$2
shift 2

echo "== $name"
status=0
"$@" || status=$?

outcome=passed
if ((status != 0)); then
  outcome=FAILED
fi
mkdir -p "$(dirname "$summary")"
printf '%-6s  %3d min %02d s  %s\n' "$outcome" $((SECONDS / 60)) $((SECONDS % 60)) "$name" |
  tee -a "$summary"
exit "$status"
