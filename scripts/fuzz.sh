#!/usr/bin/env bash
# Fuzzes each parser of pathward's own, side by side. What fails is left in fuzz/artifacts.
#
# usage: scripts/fuzz.sh [SECONDS]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need c++:g++ jq:jq
host=$(rustc --print host-tuple)
coverage=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=3,inline-8bit-counters,pc-table,trace-compares})
RUSTFLAGS="${coverage[*]}" cargo build --quiet --manifest-path fuzz/Cargo.toml --target "$host" --target-dir fuzz/target

mkdir -p fuzz/corpus/{pattern,policy,pi,git,shell,text} fuzz/artifacts
cp tests/data/policy-v1.toml policies/{system,pi,careful,strict}.toml fuzz/corpus/policy
sed 's/"config"/"permission"/' tests/data/pi.jsonl | split -l 1 - fuzz/corpus/pi/case
printf '[remote "a"]\n\turl = "b" \\\nc # d\n' > fuzz/corpus/git/remote
jq -r '.input.command // empty' tests/data/pi-tools.jsonl | split -l 2 - fuzz/corpus/shell/case
jobs=()
for parser in pattern policy pi git shell text; do
  PARSER=$parser "fuzz/target/$host/debug/parsers" "fuzz/corpus/$parser" -max_total_time="${1:-600}" -max_len=2048 \
    -timeout=20 -verbosity=0 -artifact_prefix="fuzz/artifacts/$parser-" 2>&1 | tail -n 12 | sed "s/^/$parser: /" &
  jobs+=($!)
done
for job in "${jobs[@]}"; do wait "$job"; done
