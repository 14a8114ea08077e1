#!/bin/sh
# Run CI's jobs, or those named, two at a time. Each job's output is shown whole when it ends.
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- newest lowest xarray bundle sanitize numpy install lint demo  # the longest first

LOGS=$(mktemp -d)
export LOGS
trap 'rm -rf "$LOGS"' EXIT

# shellcheck disable=SC2016
printf '%s\n' "$@" | xargs -n 1 -P 2 sh -c '
    start=$(date +%s)
    if ci/job.sh "$1" > "$LOGS/$1.log" 2>&1; then outcome=ok; else outcome=FAILED; fi
    verdict="$1: $outcome in $(($(date +%s) - start)) s"
    printf "%-26s %s\n" "$verdict" "$(tail -n 1 "$LOGS/$1.log")" >> "$LOGS/verdicts"
    printf "\n######## %s\n" "$verdict" | cat - "$LOGS/$1.log"
' job

printf '\n######## Summary\n'
cat "$LOGS/verdicts"
[ "$(grep -c '^[a-z]*: ok in' "$LOGS/verdicts")" -eq $# ]
