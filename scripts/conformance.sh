#!/usr/bin/env bash
# Runs pjdfstest on the plain disk and on a mount, and fsx under `run`. Needs root.
#
# usage: scripts/conformance.sh [FSX_OPERATIONS]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ $EUID -eq 0 ]] || { echo "pjdfstest changes between users; run this as root." >&2; exit 1; }
operations=${1:-1000000}
need cc:gcc
tools=${PATHWARD_TOOLS:-$target/tools}
if [[ ! -x $tools/bin/pjdfstest || ! -x $tools/bin/fsx ]]; then
  need /usr/include/sys/acl.h:libacl1-dev
  cargo install --quiet --root "$tools" pjdfstest@0.2.2 fsx
fi
build_release

top=$(mktemp -d /var/tmp/pathward-conformance.XXXXXX)
trap '"$PATHWARD_BIN" unmount "$top/view" 2> /dev/null || true; rm -rf "$top"' EXIT
chmod 755 "$top"
mkdir -p "$top"/{home/work,disk,back,view}
cp "$tools/bin/fsx" "$top"
cat > "$top/pjdfstest.toml" << 'END'
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}
[settings]
naptime = 0.02
[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"], ["bin", "bin"]]
END

passing() {
  (cd "$1" && NO_COLOR=1 "$tools/bin/pjdfstest" -c "$top/pjdfstest.toml" -p "$1" || true) 2>&1 | awk '$NF == "ok" { print $1 }' | sort
}
HOME=$top/home "$PATHWARD_BIN" mount --bare --allow-other "$top/back" "$top/view"
passing "$top/disk" > "$top/plain"
passing "$top/view" > "$top/guarded"
echo "pjdfstest: $(wc -l < "$top/plain") cases pass on the plain disk, and $(wc -l < "$top/guarded") on the mount"
[[ -s $top/plain ]]
if comm -23 "$top/plain" "$top/guarded" | grep .; then
  echo "These fail only on the mount." >&2
  exit 1
fi

fsx="pathward run -- $top/fsx -N $operations -S 1 file"
as_user_in_new_home "$fsx" | sed 's/^/fsx as a user: /' &
(cd "$top/home/work" && HOME=$top/home PATH=${PATHWARD_BIN%/*}:$PATH $fsx) | sed 's/^/fsx as root: /'
wait $!
