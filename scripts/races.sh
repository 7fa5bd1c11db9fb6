#!/usr/bin/env bash
# The long form of the races between the host and a session, side by side: first on an idle machine, and then
# under `nice` beside a busy loop for each core. `git add` gets one round in fifty.
# Set PATHWARD_BIN to try another binary than this checkout's, and RACES or LOADS to run only some.
#
# usage: scripts/races.sh [ROUNDS [SEED]]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need git:git /usr/bin/python3:python3
[[ -n ${PATHWARD_BIN:-} ]] || build_release
rounds=${1:-100000} seed=${2:-1} status=0 loops=()
trap '((${#loops[@]} == 0)) || kill "${loops[@]}"' EXIT

for load in ${LOADS:-idle busy}; do
  wrapper=
  if [[ $load == busy ]]; then
    wrapper="nice"
    for _ in $(seq "$(nproc)"); do
      while :; do :; done &
      loops+=($!)
    done
  fi
  jobs=()
  for race in ${RACES:-locked_appends opens git_add own_appends cached_appends host_appends wal handovers moves}; do
    count=$rounds
    [[ $race != git_add ]] || count=$((rounds / 50))
    as_user_in_new_home "cp \$CHECKOUT/tests/support/races.py .; /usr/bin/python3 races.py $race $count $seed $wrapper" 2>&1 |
      sed "s/^/$load: /" &
    jobs+=($!)
    # An idle machine runs one race at a time.
    [[ $load == busy ]] || wait $! || status=1
  done
  for job in "${jobs[@]}"; do wait "$job" || status=1; done
done
exit "$status"
