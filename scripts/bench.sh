#!/usr/bin/env bash
# The benchmark. Run it as root for the column "root". See scripts/bench.py for the options.
# With `history` or `rules` as its first word, it runs scripts/history_bench.py or scripts/rules_bench.py instead.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need bindfs:bindfs bwrap:bubblewrap fusermount3:fuse3 rg:ripgrep cc:gcc git:git python3:python3 /usr/bin/time:time
compgen -G '/usr/share/go-1.*' > /dev/null || need /usr/share/go:golang-src
[[ -n ${PATHWARD_BIN:-} ]] || build_release
script=bench
if [[ ${1:-} =~ ^(history|rules)$ ]]; then
  need npm:npm
  script=$1_bench
  shift
fi
PATH=${PATHWARD_BIN%/*}:$PATH exec python3 -B "scripts/$script.py" "$@"
