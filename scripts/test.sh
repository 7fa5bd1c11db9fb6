#!/usr/bin/env bash
# The one test command: format, lints, unit tests, and tests on real mounts.
# As root it installs what is missing and runs the tests as an ordinary user, and then those that need root.
#
# usage: scripts/test.sh [FILTER]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need_test_tools
need shellcheck:shellcheck pyflakes3:pyflakes3 mypy:mypy

cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
cargo clippy --locked --test root -- -D warnings
shellcheck -x scripts/*.sh scripts/workday/*.sh examples/*.sh tests/{support,programs}/*.sh .ci/run
pyflakes3 scripts/*.py scripts/agents tests/{support,programs}/*.py
mypy --strict --cache-dir "$target/mypy" scripts/*.py scripts/agents
python3 scripts/imports.py
for hook in hooks/*js; do node --check --input-type=module < "$hook"; done
for program in tests/programs/*.js; do node --check "$program"; done
cc -Wall -Werror -fsyntax-only tests/programs/*.c
mawk -W dump -f tests/programs/agent.awk > /dev/null

export PATHWARD_BIN=$target/debug/pathward
cargo build --locked
cargo test --locked --config "target.'cfg(unix)'.runner = ['$checkout/scripts/as-user.sh']" -- --test-threads 4 "$@"
if [[ $EUID -eq 0 ]]; then
  cargo test --locked --test root --config "target.'cfg(unix)'.runner = ['unshare', '--mount']" -- "$@"
else
  echo "NOT RUN: the tests in tests/root.rs need root. Run this script as root to include them." >&2
fi
