#!/usr/bin/env bash
# Fuzzes pathward's own parsers, one for each core at a time unless JOBS says otherwise.
# The inputs that were found, and any that fails, are left in target/fuzz.
#
# usage: scripts/fuzz.sh [SECONDS [PARSER...]]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need c++:g++ jq:jq
export seconds=${1:-600}
parsers=(pattern policy pi frontmatter git settings shell event dns opening host journal keys text)
work=$target/fuzz
host=$(rustc --print host-tuple)
coverage=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=3,inline-8bit-counters,pc-table,trace-compares})
RUSTFLAGS="${coverage[*]}" CARGO_PROFILE_DEV_OPT_LEVEL=1 CARGO_PROFILE_DEV_DEBUG=false \
  cargo build --quiet --locked --example fuzz --target "$host" --target-dir "$work"
export fuzzer=$work/$host/debug/examples/fuzz

mkdir -p "$work/corpus"
cd "$work/corpus"
mkdir -p "${parsers[@]}"
data=$checkout/tests/data
cp "$data/policy-v1.toml" "$checkout"/policies/{system,pi,careful,strict}.toml policy
sed 's/"config"/"permission"/' "$data/pi.jsonl" | split -l 1 - pi/case
printf -- '---\npermission:\n  *: ask # all\n  bash:\n    "git *": deny\n---\n' > frontmatter/agent
printf '[remote "a"]\n\turl = "b" \\\nc # d\n' > git/remote
printf '%s\n' '{"hooks": {"a": [1, "b"]}, /* c */ "env": {}}' '[a]' '//a.example/:_authToken=b' 'Include "a b" c/*' |
  split -l 1 - settings/case
jq -r '.input.command // empty' "$data/pi-tools.jsonl" | split -l 2 - shell/case
jq -c '{tool_name: .tool, tool_input: .input}' "$data/pi-tools.jsonl" | split -l 1 - event/case
printf '\0\1\1\0\0\1\0\0\0\0\0\0\1a\7example\0\0\1\0\1' > dns/query
printf 'POST http://a.example/b HTTP/1.1\r\nHost: a.example:81\r\nContent-Length: 1\r\n\r\nc' > opening/http
printf '\26\3\1\0\100\1\0\0\74\3\3%032d\0\0\2\23\1\1\0\0\21\0\0\0\6\0\4\0\0\1a\0\53\0\3\2\3\4' 0 > opening/tls
printf '%s\n' 'https://me@*.a.example:443/' '[2001:db8::/32]:22' 10.0.0.0/8 | split -l 1 - host/case
cp "$data/history-v1/journal" journal/stored
printf 'a\e[A\e[200~"/a b" file:///c%%20d\e[201~\e[97;5u' > keys/paste

# fuzz PARSER
fuzz() {
  local scratch status=0
  scratch=$(mktemp -d -p /dev/shm)
  if PARSER=$1 SCRATCH=$scratch "$fuzzer" "$1" -max_total_time="$seconds" -max_len=4096 -timeout=20 \
    -artifact_prefix="../$1-" > "../$1.log" 2>&1; then
    echo "$1: $(grep '^Done' "../$1.log")"
  else
    status=1
    grep -A 3 -e panicked -e ERROR -e 'Test unit' "../$1.log" | sed "s/^/$1: /"
  fi
  rm -rf "$scratch"
  return "$status"
}
export -f fuzz

(($# < 2)) || parsers=("${@:2}")
# shellcheck disable=SC2016
printf '%s\n' "${parsers[@]}" | xargs -P "${JOBS:-$(nproc)}" -n 1 bash -c 'fuzz "$0"'
