#!/usr/bin/env bash
# Checks this checkout against the last release: what was written against the release still works, and what was
# stored with it still opens. Run it as root to include the release's tests that need root.
# Set PATHWARD_BIN to try another binary than this checkout's.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need_test_tools
need patch:patch
[[ -n ${PATHWARD_BIN:-} ]] || build_release
build_last_release
scratch=$(mktemp -d /var/tmp/pathward-promises.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"

echo "What the release has stored:"
install "$PATHWARD_RELEASED" "$scratch/pathward"
as_user_in_new_home "python3 \"\$CHECKOUT/scripts/stored_files.py\" $scratch/pathward"

echo "The release's own tests, with this checkout's binary:"
git archive "$last_release" tests | tar x -C "$released"
cd "$released"
patch --quiet -p1 < "$checkout/scripts/released-tests.patch"

# run_tests NAME RUNNER
run_tests() {
  cargo test --quiet --release --locked --target-dir target --test "$1" \
    --config "target.'cfg(unix)'.runner = $2" -- --test-threads 4
}

run_tests user "['$released/scripts/as-user.sh']"
if [[ $EUID -eq 0 ]]; then
  run_tests root "['unshare', '--mount']"
else
  echo "NOT RUN: the release's tests/root.rs needs root. Run this script as root to include it." >&2
fi
