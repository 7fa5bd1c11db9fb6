#!/usr/bin/env bash
# Drives the real Claude Code, Codex, opencode, Gemini CLI and pi through scripted conversations under the guard,
# and counts the questions. Normal work must ask nothing and have nothing blocked; the very first start may ask twice.
# Each scenario has a throwaway home, and only loopback. scripts/agents/scenarios/__init__.py lists them.
#
# usage: scripts/agents.sh [--verbose] [AGENT...] [SCENARIO...]
#
# The questions of a scenario are listed if it misses a target, and with --verbose in any case.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need tmux:tmux rg:ripgrep bwrap:bubblewrap socat:socat xdg-mime:xdg-utils git:git curl:curl ip:iproute2 /usr/sbin/nft:nftables \
  /usr/bin/python3:python3
[[ -n ${PATHWARD_BIN:-} ]] || build_release
need_node_tools
# The run is long, so it uses a copy of the binary, which no build can replace meanwhile.
as_user_in_new_home "install -D \"\$PATHWARD_BIN\" ~/bin/pathward
  cd \"\$CHECKOUT/scripts\"
  PATH=~/bin:${tools@Q}/node_modules/.bin:\$PATH /usr/bin/python3 -B -m agents ${*@Q}"
