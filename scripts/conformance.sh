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
  cargo install --quiet --root "$tools" pjdfstest@0.2.2 fsx@0.3.2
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

results() {
  (cd "$1" && NO_COLOR=1 "$tools/bin/pjdfstest" -c "$top/pjdfstest.toml" -p "$1") 2>&1 || true
}
cases() {
  awk -v result="$1" '$NF == result { print $1 }' "$top/$2" | sort
}
HOME=$top/home "$PATHWARD_BIN" mount --bare --allow-other "$top/back" "$top/view"
results "$top/disk" > "$top/plain"
results "$top/view" > "$top/guarded"
echo "pjdfstest: $(cases ok plain | wc -l) cases pass on the plain disk, and $(cases ok guarded | wc -l) on the mount"
[[ -n $(cases ok plain) ]]
comm -12 <(cases ok plain) <(cases skipped guarded) | sed 's/^/the suite skips this only on the mount: /'
if comm -23 <(cases ok plain) <(sort <(cases ok guarded) <(cases skipped guarded)) | grep .; then
  grep -A 1 FAILED "$top/guarded" >&2
  echo "These fail only on the mount." >&2
  exit 1
fi

# fsx never unmaps what it maps for reading, and slows to a crawl in a long run. So it makes many short ones.
seq $((operations / 5000)) > "$top/seeds"
fsx="pathward run --read $top/seeds --read $top/fsx -- xargs -a $top/seeds -P 8 -I @ $top/fsx -N 5000 -S @ file@"
as_user_in_new_home "$fsx" | uniq -c | sed 's/^/fsx as a user: /' &
(cd "$top/home/work" && HOME=$top/home PATH=${PATHWARD_BIN%/*}:$PATH $fsx) | uniq -c | sed 's/^/fsx as root: /'
wait $!
