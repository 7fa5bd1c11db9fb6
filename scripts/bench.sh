#!/usr/bin/env bash
# The benchmark. Run it as root for the column "root". See scripts/bench.py for the options.
# With `history`, `rules` or `network` as its first word, it runs scripts/WORD_bench.py instead.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need bindfs:bindfs bwrap:bubblewrap fusermount3:fuse3 rg:ripgrep cc:gcc git:git python3:python3 /usr/bin/time:time \
  npm:npm /usr/share/doc/python3-venv:python3-venv
compgen -G '/usr/share/go-1.*' > /dev/null || need /usr/share/go:golang-src
[[ -n ${PATHWARD_BIN:-} ]] || build_release
if [[ ${1:-} == network ]]; then
  need /usr/sbin/nft:nftables ip:iproute2
  # shellcheck disable=SC2016
  as_user_in_new_home 'echo "127.0.0.1 localhost server.test" > ~/hosts
    unshare --map-current-user --keep-caps --net --mount sh -ec "ip link set lo up; mount --bind ~/hosts /etc/hosts
      exec setpriv --inh-caps=-all /usr/bin/python3 $CHECKOUT/scripts/network_bench.py"'
  exit
fi
script=bench
if [[ ${1:-} =~ ^(history|rules)$ ]]; then
  script=$1_bench
  shift
else
  [[ -n ${PATHWARD_RELEASED:-} ]] || build_last_release
  [[ -n ${PATHWARD_BARE:-} ]] || cargo build --quiet --release --locked --example bare
  export PATHWARD_BARE=${PATHWARD_BARE:-$target/release/examples/bare}
fi
PATH=${PATHWARD_BIN%/*}:$PATH exec python3 -B "scripts/$script.py" "$@"
