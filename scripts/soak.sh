#!/usr/bin/env bash
# The soak test, as an ordinary user.
#
# usage: scripts/soak.sh [MINUTES]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need cc:gcc git:git python3:python3 /usr/sbin/nft:nftables
[[ -n ${PATHWARD_BIN:-} ]] || build_release
as_user_in_new_home "python3 \"\$CHECKOUT/scripts/soak.py\" $(printf %q "${1:-30}")"
