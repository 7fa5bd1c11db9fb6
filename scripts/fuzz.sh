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

mkdir -p fuzz/corpus/{pattern,policy,pi,git,shell,dns,opening,host,text} fuzz/artifacts
cp tests/data/policy-v1.toml policies/{system,pi,careful,strict}.toml fuzz/corpus/policy
sed 's/"config"/"permission"/' tests/data/pi.jsonl | split -l 1 - fuzz/corpus/pi/case
printf '[remote "a"]\n\turl = "b" \\\nc # d\n' > fuzz/corpus/git/remote
jq -r '.input.command // empty' tests/data/pi-tools.jsonl | split -l 2 - fuzz/corpus/shell/case
printf '\0\1\1\0\0\1\0\0\0\0\0\0\1a\7example\0\0\1\0\1' > fuzz/corpus/dns/query
printf 'POST http://a.example/b HTTP/1.1\r\nHost: a.example:81\r\nContent-Length: 1\r\n\r\nc' > fuzz/corpus/opening/http
printf '\26\3\1\0\100\1\0\0\74\3\3%032d\0\0\2\23\1\1\0\0\21\0\0\0\6\0\4\0\0\1a\0\53\0\3\2\3\4' 0 > fuzz/corpus/opening/tls
printf '%s\n' 'https://me@*.a.example:443/' '[2001:db8::/32]:22' 10.0.0.0/8 | split -l 1 - fuzz/corpus/host/case
jobs=()
for parser in pattern policy pi git shell dns opening host text; do
  PARSER=$parser "fuzz/target/$host/debug/parsers" "fuzz/corpus/$parser" -max_total_time="${1:-600}" -max_len=2048 \
    -timeout=20 -verbosity=0 -artifact_prefix="fuzz/artifacts/$parser-" 2>&1 | tail -n 12 | sed "s/^/$parser: /" &
  jobs+=($!)
done
for job in "${jobs[@]}"; do wait "$job"; done
